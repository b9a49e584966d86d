"""Images with label maps, in folders of their own or among them."""

import os
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._inspection.layouts.layout import Folder, Layout
from streamseg._inspection.layouts.splits import SPLITS, without_union
from streamseg._inspection.layouts.twins import Twins, are_labelled, is_binary, mostly, some, twins

IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages")
LABEL_FOLDERS = ("labels", "label", "masks", "mask", "segmentationclass", "annotations", "ann_dir", "gt")
_LABEL_ENDINGS = ("annot", "_labels", "_masks", "_mask", "_label", "_seg", "_gt")
_SHORT_SPLITS = {"tr": "train", "ts": "test"}
_BAND = re.compile(r"(?i)[_.-](sr_)?(b(and)?_?\d+a?|red|green|blue|nir|swir\d?|v[vh]|h[hv])\.(tiff?|jp2)")
MOST_FOLDERS_COMPARED = 12
_MOST_CLASS_FOLDERS = 255


def paired_folders(root: Folder) -> Iterator[Layout]:
    used: set[Folder] = set()
    for images, labels, split in _folder_pairs(root, used):
        used |= {images, labels}
        if splits := images.splits_with(labels):
            yield from (pair(*two, root, name) for name, two in splits.items())
            continue
        whole = pair(images, labels, root, split)
        yield from (() if split else _listed_splits(root, whole)) or [whole]


def _listed_splits(root: Folder, whole: Layout) -> list[Layout]:
    """By text files such as train.txt, in `root` or up to two folders down, that name some of its pairs."""
    names = [name for name in root.below((".txt",)) if name.count("/") <= 2]
    found: dict[str, Layout] = {}
    for name in sorted(names, key=lambda name: ("seg" not in name.lower(), name)):  # VOC has lists for each task
        split = os.path.basename(name)[:-4].lower()
        if split in SPLITS and split not in found:
            layout = whole.given(split=root.join(name))
            layout.split = split
            found |= {split: layout} if (pipe := layout.tried()) is not None and len(pipe) else {}
    return [found[split] for split in without_union(found)]


def _folder_pairs(root: Folder, used: set[Folder]) -> Iterator[tuple[Folder, Folder, str]]:
    """With their split. First come the usual names, and then any folders that hold such files."""
    images, labels = root.first(IMAGE_FOLDERS, IMAGE_SUFFIXES), root.first(LABEL_FOLDERS, IMAGE_SUFFIXES)
    if images and labels:
        yield images, labels, ""
    folders = [folder for folder in root.folders.values() if folder.pictures]
    for folder in folders:
        beside = root.first([folder.name.lower() + ending for ending in _LABEL_ENDINGS], IMAGE_SUFFIXES)
        if beside and folder not in used:
            yield folder, beside, folder.name.lower()
    few = root.folders.values() if len(root.folders) <= MOST_FOLDERS_COMPARED else []
    others = [(a, b) for a in folders for b in few if a is not b and b.label_maps]
    # Splits may repeat their file names, so train_x goes with train_y before it is tried with val_y.
    for images, labels in sorted(others, key=lambda two: -SequenceMatcher(None, two[0].name, two[1].name).ratio()):
        split, other = _split_in(images.name), _split_in(labels.name)
        if not {images, labels} & used and split == other:
            pairs = next(iter(twins(images.pictures, labels.label_maps).values()), [])
            if are_labelled(images.path, labels.path, pairs):
                yield images, labels, split or images.name.lower() * bool(used)


def _split_in(name: str) -> str:
    words = [_SHORT_SPLITS.get(word, word) for word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))]
    return next((word for word in words if word in SPLITS), "")


def pair(images: Folder, labels: Folder, root: Folder, split: str) -> Layout:
    found = twins(images.pictures, labels.label_maps)
    if masks := _class_masks(images, labels, found):
        layout = Layout("segmentation", root.path, split, images.path, labels.path)
        layout = layout.with_names_from(labels, masks.values())
        names = layout.options.get("class_names") or sorted(masks.values(), key=lambda n: (n != "background", n))
        names = ["background", *names] if names[0] in masks.values() and "background" not in names else names
        return layout.given(class_masks={path: names.index(name) for path, name in masks.items()}, class_names=names)
    (image_ending, label_ending), pairs = next(iter(found.items()), (("", ""), []))
    options = band_options(found) or ({"image_suffix": image_ending} if image_ending else {})
    options |= {"label_suffix": label_ending} if os.path.splitext(f"a{label_ending}")[0] != "a" else {}
    layout = Layout("segmentation", root.path, split, images.path, labels.path, **options)
    return layout.with_classes_from(labels, [labels.join(label) for _, label in some(pairs, 5)])


def band_options(found: Twins) -> dict[str, Any]:
    """`band_files`, if each label has several images whose names end in those of bands."""
    label_ending = next(iter(found), ("", ""))[1]
    named = {pairs[0][0][-len(own) :] for (own, its), pairs in found.items() if its == label_ending and own}
    bands = sorted(filter(_BAND.fullmatch, named), key=lambda own: re.sub(r"\d+", lambda n: n[0].zfill(3), own))
    return {"band_files": [f"*{own}" for own in bands]} if len(bands) > 1 else {}


def _class_masks(images: Folder, labels: Folder, found: Twins) -> dict[str, str]:
    """Each class's name by its pattern, where masks of two values have that name as their ending or their folder."""
    groups = {
        f"*{own}": (os.path.splitext(own)[0][1:], [labels.join(label) for _, label in pairs])
        for (ending, own), pairs in found.items()
        if not ending
    }
    for name, folder in labels.folders.items() if not found and len(labels.folders) <= _MOST_CLASS_FOLDERS else ():
        for (ending, own), pairs in islice(twins(images.pictures, folder.label_maps).items(), 1):
            groups |= {} if ending else {f"{name}/*{own}": (name, [folder.join(label) for _, label in pairs])}
    names = {pattern: name for pattern, (name, _) in sorted(groups.items())}
    are_classes = len(set(names.values())) == len(names) > 1 and all(map(_may_be_a_class, names.values()))
    return names if are_classes and all(mostly(is_binary, paths) for _, paths in groups.values()) else {}


def _may_be_a_class(name: str) -> bool:
    return bool(re.fullmatch(r"[^\d*]+", name)) and name.lower() not in (*SPLITS, *LABEL_FOLDERS, "seg")


def labels_among_images(folder: Folder, root: Folder, split: str) -> Layout | None:
    found = twins(folder.pictures, folder.pictures)
    fewest = min(len(folder.pictures), 200) / 10
    named = [key for key in found if not key[0] and os.path.splitext(key[1])[0] in _LABEL_ENDINGS]
    for key in (key for key in dict.fromkeys([*named, *found]) if len(found[key]) > fewest):
        if (key in named and key[1].endswith(".png")) or are_labelled(folder.path, folder.path, found[key]):
            endings = sorted({key[0] or os.path.splitext(image)[1].lower() for image, _ in found[key]})
            layout = Layout(
                "segmentation", root.path, split, folder.path, folder.path, image_suffix=endings, label_suffix=key[1]
            )
            return layout.with_classes_from(folder, [folder.join(label) for _, label in some(found[key], 5)])
    return None

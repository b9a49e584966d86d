"""Folders of images or clouds, alone or beside their labels."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from streamseg import _storage as storage
from streamseg._errors import DataError
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.points import POINT_SUFFIXES
from streamseg._formats.raw_points import evident_width
from streamseg._formats.text import read_class_list
from streamseg._inspection.layouts.layout import SPLITS, Folder, Layout

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages")
_LABEL_FOLDERS = ("labels", "label", "masks", "mask", "segmentationclass", "annotations", "ann_dir", "gt")
_LABEL_ENDINGS = ("annot", "_labels", "_masks", "_mask", "_label", "_seg", "_gt")
_CLASS_LISTS = ("class_names.txt", "classes.txt")


def paired_folders(root: Folder) -> Iterator[Layout]:
    images, labels = root.first(_IMAGE_FOLDERS, IMAGE_SUFFIXES), root.first(_LABEL_FOLDERS, IMAGE_SUFFIXES)
    if images and labels:
        splits = [name for name in images.folders if name.lower() in SPLITS and name in labels.folders]
        yield from (pair(images.folders[name], labels.folders[name], root, name.lower()) for name in splits)
        yield from () if splits else [pair(images, labels, root, "")]
        return
    for name, folder in root.folders.items():
        beside = root.first([name.lower() + ending for ending in _LABEL_ENDINGS], IMAGE_SUFFIXES)
        if beside and folder.sample(IMAGE_SUFFIXES, 1):
            yield pair(folder, beside, root, name.lower())


def pair(images: Folder, labels: Folder, root: Folder, split: str) -> Layout:
    stems = {os.path.splitext(name)[0] for name in images.below(IMAGE_SUFFIXES)}
    endings = Counter[str]()
    for name in labels.sample(IMAGE_SUFFIXES):
        cuts = (at for at in range(len(name) - 1, 0, -1) if name[at] in "._-" and name[:at] in stems)
        if (cut := next(cuts, None)) is not None:
            endings["" if name[:cut] == os.path.splitext(name)[0] else name[cut:].lower()] += 1
    ending = max(endings, key=endings.__getitem__, default="")
    options = {"label_suffix": ending} if ending else {}
    return Layout("segmentation", root.path, split, images.path, labels.path, **options, **listed_classes(root))


def listed_classes(root: Folder) -> dict[str, Any]:
    listed = next((name for name in root.files if name.lower() in _CLASS_LISTS), None)
    names = read_class_list(root.join(listed)) if listed else []
    # labelme's list gives __ignore__ the id −1.
    names = names[1:] if names[:1] == ["__ignore__"] else names
    return {"class_names": names} if names else {}


def labelled_clouds(root: Folder) -> Iterator[Layout]:
    points = root.first(("points", "velodyne", "clouds", "lidar", "scans"), POINT_SUFFIXES)
    if points and (labels := root.first(_LABEL_FOLDERS, (".npy", ".label"))):
        columns = raw_columns([points.join(name) for name in points.sample(POINT_SUFFIXES)])
        yield Layout("point_clouds", root.path, "", points.path, labels=labels.path, **columns)


def raw_columns(paths: list[str]) -> dict[str, Any]:
    """A raw file states no width. One is taken only if most of a few files plainly have it."""
    widths = Counter[int | None]()
    for path in [path for path in paths if path.lower().endswith(".bin")][:5]:
        with suppress(DataError):
            widths[evident_width(storage.read_bytes(path), 5 if path.lower().endswith(".pcd.bin") else 4)] += 1
    width = max(widths, key=widths.__getitem__, default=None)
    return {"columns": width} if width and 2 * widths[width] > widths.total() else {}


def unlabelled(root: Folder) -> Iterator[Layout]:
    """Or images with their labels among them."""
    images = root.sample(IMAGE_SUFFIXES)
    for ending in (f"{ending}.png" for ending in _LABEL_ENDINGS[1:]):
        stems = {name[: -len(ending)] for name in images if name.lower().endswith(ending)}
        suffixes = {suffix.lower() for stem, suffix in map(os.path.splitext, images) if stem in stems}
        if len(stems) > len(images) / 5 and suffixes:
            options = {"image_suffix": sorted(suffixes), "label_suffix": ending}
            yield Layout("segmentation", root.path, "", root.path, root.path, **options)
            return
    clouds = root.sample(tuple(suffix for suffix in POINT_SUFFIXES if not images or suffix not in (".txt", ".csv")))
    if len(clouds) > len(images):
        yield Layout("point_clouds", root.path, "", root.path, **raw_columns([root.join(name) for name in clouds]))
    elif images:
        yield Layout("images", root.path, "", root.path)


def class_folders(root: Folder) -> Iterator[Layout]:
    """Two or more folders of images, and no image beside them; perhaps once for each split."""
    splits = {name.lower(): folder for name, folder in root.folders.items() if name.lower() in SPLITS}
    found = {split: names for split, folder in (splits or {"": root}).items() if (names := _class_folders(folder))}
    names = sorted({name for own in found.values() for name in own})
    for split, folder in splits.items() if splits else [("", root)]:
        if split in found:
            options = {} if all(own == names for own in found.values()) else {"class_names": names}
            yield Layout("classification", root.path, split, folder.path, **options)
        elif found and folder.sample(IMAGE_SUFFIXES, 1):
            yield Layout("images", root.path, split, folder.path)


def _class_folders(root: Folder) -> list[str]:
    def has_images(folder: Folder) -> bool:
        return any(name.lower().endswith(IMAGE_SUFFIXES) for name in folder.files)

    names = sorted(name for name, folder in root.folders.items() if folder.sample(IMAGE_SUFFIXES, 1))
    is_plain = not any(name.lower() in (*_IMAGE_FOLDERS, *_LABEL_FOLDERS) for name in names)
    return names if len(names) > 1 and is_plain and not has_images(root) else []

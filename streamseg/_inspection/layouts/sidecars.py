"""Images with a file of objects each, of the same name: VOC's XML, labelme's JSON or YOLO's text."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from streamseg._errors import DataError
from streamseg._formats.labelme import BACKGROUND, IGNORED, parse_drawing
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES, read_annotation
from streamseg._inspection.layouts.layout import Folder, Layout, file_head
from streamseg._inspection.layouts.named import with_voc_classes
from streamseg._inspection.layouts.objects import yolo_masks
from streamseg._inspection.layouts.pairs import IMAGE_FOLDERS, MOST_FOLDERS_COMPARED
from streamseg._inspection.layouts.splits import SPLITS
from streamseg._inspection.layouts.twins import mostly, some

_SIGNS = {
    ".xml": re.compile(rb"<annotation[\s>]"),
    ".json": re.compile(rb'"shapes"\s*:'),
    ".txt": re.compile(rb"\A\W*\d+(?:[ \t]+-?(?:[01]?\.\d+|[01]|[\d.]+e-\d+)){4}(?!\S)"),
}
_HEAD_BYTES = 1 << 14


class _Place(NamedTuple):
    split: str
    suffix: str
    images: Folder
    labels: Folder


def find_sidecars(root: Folder) -> Iterator[Layout]:
    names = {name: re.sub(r"^obj_(.+)_data$", r"\1", name.lower()) for name in root.folders}  # as CVAT exports them
    parts = {split: root.folders[name] for name, split in names.items() if split in SPLITS} or root.splits or {"": root}
    places = [place for split, part in parts.items() for place in _places(split, part)]
    for split, suffix, images, labels in places:
        alike = [place.labels for place in places if place.suffix == suffix]  # all splits get the same class ids
        if suffix == ".txt":
            yield Layout("yolo", root.path, split or "train", root.path, split or "train", **yolo_masks(labels))
        elif suffix == ".xml":
            folders = {"images": images.path, "annotations": labels.path}
            yield with_voc_classes(Layout("voc_detection", root.path, split, root.path, None, **folders), alike)
        else:
            layout = Layout("labelme", root.path, split, labels.path)
            yield _with_shapes(layout.given(images=None if images is labels else images.path), alike)


def _places(split: str, part: Folder) -> list[_Place]:
    others = part.folders.values() if len(part.folders) <= MOST_FOLDERS_COMPARED else []
    for images in (found for found in (part.first(IMAGE_FOLDERS, ("",)), part) if found and found.pictures):
        for labels in dict.fromkeys((images, *others)):
            twos = images.splits_with(labels) or {split: (images, labels)}
            found = (_Place(name, _suffix(*two), *two) for name, two in twos.items())
            if places := [place for place in found if place.suffix]:
                return places
    return []


def _suffix(images: Folder, labels: Folder) -> str:
    """That of the files in `labels` which describe `images`, or ""."""
    for suffix, sign in _SIGNS.items():
        if suffix == ".txt" and not (labels is images and images.has_own_pictures):
            continue
        names = list(labels.below((suffix,)))
        stems = {os.path.splitext(name)[0] for name in images.pictures} if names else set()
        names = [name for name in names if name[: -len(suffix)] in stems]
        # Otherwise the set or its splits lie further down.
        is_here = images.has_own_pictures or 2 * len(names) > len(stems)
        if is_here and not any(part.lower() in SPLITS for name in some(names, 200) for part in name.split("/")[:-1]):
            heads = [file_head(labels.join(name), _HEAD_BYTES) for name in some(names, 20)]
            if mostly(sign.search, [head for head in heads if head.strip()]):
                return suffix
    return ""


def _with_shapes(layout: Layout, folders: list[Folder]) -> Layout:
    names, kinds = set[str](), set[str]()
    for path in (folder.join(name) for folder in folders for name in folder.below((".json",))):
        with suppress(DataError):  # the source will name it
            shapes = parse_drawing(read_annotation(path, MAX_IMAGE_ANNOTATION_BYTES), path).shapes or ()
            names.update(shape.name for shape in shapes if shape.has_area)
            kinds.update(shape.kind for shape in shapes if shape.has_area)
    names -= {BACKGROUND, IGNORED}
    options = {"masks": True} if kinds - {"rectangle"} else {}
    listed = {"class_names": [BACKGROUND, *sorted(names)]} if folders[1:] else {}
    return layout.given(**options, **listed).with_names_from(folders[0], names)

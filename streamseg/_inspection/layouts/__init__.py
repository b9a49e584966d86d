"""Recognising how a data set is laid out, from the names of its files and a look into a few."""

import os
from contextlib import suppress
from typing import Any

from streamseg import _storage as storage
from streamseg import sources
from streamseg._errors import DataError, some_of
from streamseg._formats.points import POINT_SUFFIXES
from streamseg._inspection.layouts.layout import SPLITS, Folder, Layout, file_head
from streamseg._inspection.layouts.named import find_ade20k, find_cityscapes, find_kitti, find_semantic_kitti, find_voc
from streamseg._inspection.layouts.objects import YAML_SUFFIXES, coco_file, find_coco, find_yolo, yolo_splits
from streamseg._inspection.layouts.packed import TABLE_SUFFIXES, find_tables, names_shards, shard_layout, table_layout
from streamseg._inspection.layouts.pairs import (
    class_folders,
    labelled_clouds,
    pair,
    paired_folders,
    raw_columns,
    unlabelled,
)

__all__ = ["Layout", "find_layouts", "recognise"]

_DEEPEST = 3


def recognise(path: str, labels: str | None = None, split: str | None = None, **options: Any) -> Layout:
    """The one layout of `path`: by default its training split. The arguments are those of `find_layouts`."""
    layouts = find_layouts(path, labels, split, **options)
    if len(homes := list(dict.fromkeys(layout.home for layout in layouts))) > 1:
        problem = f"expected one data set, found {len(homes)}: {some_of(homes)}"
        raise DataError(path, problem, kind="invalid", fix="give one of them")
    return layouts[0]


def find_layouts(path: str, labels: str | None = None, split: str | None = None, **options: Any) -> list[Layout]:
    """Every split of every data set at or just below `path`, with training splits first.

    Args:
        path: A folder, a COCO JSON file, a YOLO YAML file, a CSV table, a point file or shards; a path or a URL.
        labels: The folder of label maps, if `path` is the folder of their images.
        split: Only those whose split's name begins with this.
        options: For `sources.segmentation` or `sources.point_clouds`.
    """
    path = storage.absolute(path)
    if labels is None and names_shards(path):
        if split:
            raise ValueError("shards have no splits; leave --split out")
        return [shard_layout(path, options)]
    if labels is not None:
        images, masks = Folder.read(path), Folder.read(labels)
        layouts = [pair(images, masks, images, "")]
    elif path.lower().endswith((".json", *YAML_SUFFIXES, *TABLE_SUFFIXES, *POINT_SUFFIXES)) and not _is_folder(path):
        layouts = _of_file(path)
    else:
        root, is_recoded = Folder.read(path), bool(options.keys() - {"max_annotation_bytes"})
        layouts = _labelled(root, _DEEPEST, is_recoded) or _without_label_files(root)
        if not layouts:
            found = some_of([*root.folders, *root.files], 6) or "nothing"
            problem = f"expected images, point clouds or their labels, found {found}"
            raise DataError(root.path, problem, kind="invalid", fix="check the path")
    if options and not (layouts := [x.given(**options) for x in layouts if _takes(x.source, options)]):
        raise ValueError(f"{', '.join(options)} cannot be given for the layout of {path}")
    if split is not None:
        names = list(dict.fromkeys(layout.split for layout in layouts if layout.split))
        if not (
            layouts := [x for x in layouts if x.split == split] or [x for x in layouts if x.split.startswith(split)]
        ):
            problem = f"there is no split {split!r}; found {some_of(names, 6) or 'no splits'}"
            raise DataError(path, problem, kind="invalid", fix="name one of them")
    return sorted(layouts, key=lambda layout: (layout.home, "train" not in layout.split, "test" in layout.split))


def _without_label_files(root: Folder) -> list[Layout]:
    layouts = list(unlabelled(root))
    return (list(class_folders(root)) or layouts) if [x.source for x in layouts] == ["images"] else layouts


def _is_folder(path: str) -> bool:
    with suppress(DataError):
        return bool(storage.existing_folder(path))
    return False


def _takes(source: str, options: dict[str, Any]) -> bool:
    return options.keys() <= (getattr(sources, source).__kwdefaults__ or {}).keys()


def _of_file(path: str) -> list[Layout]:
    parent, name = storage.existing_folder(os.path.dirname(path) or "."), os.path.basename(path)
    path = os.path.join(parent, name)
    if name.lower().endswith(TABLE_SUFFIXES) and (table := table_layout(Folder.read(parent), name)[0]):
        return [table]
    if name.lower().endswith((*TABLE_SUFFIXES, *POINT_SUFFIXES)):
        return [Layout("point_clouds", path, "", path, **raw_columns([path]))]
    if name.lower().endswith(YAML_SUFFIXES):
        return list(yolo_splits(Folder.read(parent), path))
    root = Folder.read(os.path.dirname(parent) if os.path.basename(parent).lower() == "annotations" else parent)
    return [coco_file(root, path, file_head(path))]


def _labelled(folder: Folder, depth: int, is_recoded: bool) -> list[Layout]:
    """With `is_recoded`, the user describes the labels, so no named set's own coding applies."""
    named = (
        ()
        if is_recoded
        else (find_cityscapes, find_ade20k, find_voc, find_kitti, find_semantic_kitti, find_coco, find_yolo)
    )
    for finder in (*named, paired_folders, labelled_clouds, find_tables):
        if layouts := list(finder(folder)):
            return layouts
    layouts = []
    for name, inner in folder.folders.items() if depth else ():
        for layout in _labelled(inner, depth - 1, is_recoded):
            if name.lower() in SPLITS and layout.home == inner.path:
                layout.home, layout.split = folder.path, name.lower()
            layouts.append(layout)
    return layouts

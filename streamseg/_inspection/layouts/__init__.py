"""Recognising how a data set is laid out, from the names of its files and a look into a few."""

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

from streamseg import _storage as storage
from streamseg import sources
from streamseg._errors import DataError, some_of
from streamseg._formats.points import POINT_SUFFIXES
from streamseg._formats.volumes import NIFTI_SUFFIXES
from streamseg._inspection.layouts.layout import Folder, Layout, file_head
from streamseg._inspection.layouts.like import joined
from streamseg._inspection.layouts.named import find_ade20k, find_cityscapes, find_kitti, find_semantic_kitti, find_voc
from streamseg._inspection.layouts.nuscenes import find_nuscenes
from streamseg._inspection.layouts.objects import YAML_SUFFIXES, coco_file, find_coco, find_dota, find_yolo, yolo_splits
from streamseg._inspection.layouts.outlines import find_outlines
from streamseg._inspection.layouts.pairs import pair, paired_folders
from streamseg._inspection.layouts.parquet import find_parquet, parquet_layout
from streamseg._inspection.layouts.plain import (
    labelled_clouds,
    plain_layouts,
    raw_columns,
    sample_splits,
    without_label_folders,
)
from streamseg._inspection.layouts.rooms import find_rooms
from streamseg._inspection.layouts.shards import names_shards, shard_layout
from streamseg._inspection.layouts.sidecars import find_sidecars
from streamseg._inspection.layouts.tables import TABLE_SUFFIXES, find_split_tables, find_tables, read_table
from streamseg._inspection.layouts.volumes import find_volumes, in_folders, volume_file
from streamseg._listings.pairing import is_image_file
from streamseg._storage.globs import is_glob
from streamseg._storage.patterns import is_shard_name
from streamseg.sources._parquet import PARQUET_SUFFIXES

__all__ = ["Layout", "Survey", "find_layouts", "recognise", "survey"]

_DEEPEST = 3
# In each folder, the first finder that yields a layout is the one that counts.
_FORMAT_FINDERS = (
    find_cityscapes,
    find_ade20k,
    find_voc,
    find_kitti,
    find_semantic_kitti,
    find_nuscenes,
    find_coco,
    find_dota,
    find_yolo,
)
_GENERAL_FINDERS = (
    find_rooms,
    find_split_tables,
    find_volumes,
    paired_folders,
    labelled_clouds,
    find_tables,
    find_parquet,
)


class Survey(NamedTuple):
    """Attributes:
    layouts: Those that were asked for, with training splits first.
    others: Those of other splits.
    folders: Whose files they should load between them. There is none if a single file was named.
    """

    layouts: list[Layout]
    others: list[Layout]
    folders: list[Folder]


def recognise(path: str, labels: str | None = None, split: str | None = None, **options: Any) -> Layout:
    """The one layout of `path`: by default its training split. The arguments are those of `survey`."""
    layouts = find_layouts(path, labels, split, **options)
    if len(homes := list(dict.fromkeys(layout.home for layout in layouts))) > 1:
        problem = f"expected one data set, found {len(homes)}: {some_of(homes)}"
        raise DataError(path, problem, kind="invalid", fix="give one of them")
    return layouts[0]


def find_layouts(path: str, labels: str | None = None, split: str | None = None, **options: Any) -> list[Layout]:
    return survey(path, labels, split, **options).layouts


def survey(path: str, labels: str | None = None, split: str | None = None, **options: Any) -> Survey:
    """Every split of every data set at or just below `path`.

    Args:
        path: A folder, a COCO JSON file, a YOLO YAML file, a table, a point or NIfTI file, or shards; a path or a URL.
        labels: The folder of label maps, if `path` is the folder of their images.
        split: Only those whose split's name is this, or else begins with it, or else has it as a word.
        options: For `sources.segmentation` or `sources.point_clouds`.
    """
    path = storage.absolute(path)
    if labels is None and names_shards(path):
        if split:
            raise ValueError("shards have no splits; leave --split out")
        is_folder = not is_shard_name(path) and storage.can_list(path) and _is_folder(path)
        return Survey([shard_layout(path, options)], [], [Folder.read(path)] if is_folder else [])
    folders: list[Folder]
    if path.lower().endswith(NIFTI_SUFFIXES) and not _is_folder(path):
        folders, layouts = [], [volume_file(path, labels and storage.absolute(labels))]
    elif labels is not None and (is_glob(path) or is_glob(storage.absolute(labels)) or is_image_file(path)):
        source = "slices" if path.lower().endswith(NIFTI_SUFFIXES) else "segmentation"
        folders, layouts = [], [Layout(source, path, "", path, storage.absolute(labels))]
    elif labels is not None:
        folders = [Folder.read(path), Folder.read(labels)]
        layouts = [in_folders(folders[0], folders[1], folders[0], "") or pair(folders[0], folders[1], folders[0], "")]
    elif path.lower().endswith(PARQUET_SUFFIXES) and not _is_folder(path):
        folders, layouts = [], [parquet_layout(path)]
    elif path.lower().endswith((".json", *YAML_SUFFIXES, *TABLE_SUFFIXES, *POINT_SUFFIXES)) and not _is_folder(path):
        folders, layouts = [], _of_file(path)
    elif is_glob(path):
        raise ValueError(f"{path} is a glob; give its labels' glob as --labels, or give the folder above it")
    else:
        root, is_recoded = Folder.read(path), bool(options.keys() - {"max_annotation_bytes"})
        folders, layouts = [root], _labelled(root, _DEEPEST, is_recoded) or without_label_folders(root)
        if outlined := [] if is_recoded else find_outlines(root, _DEEPEST):
            labelled = [x for x in layouts if x.source not in ("images", "classification")]
            layouts = [*labelled, *outlined] if labelled else _with_test_split(root, outlined)
        if not layouts:
            found = some_of(list(root.below()), 6) or "nothing"
            problem = f"expected images, point clouds or their labels, found {found}"
            raise DataError(root.path, problem, kind="invalid", fix="check the path, or write a source for these files")
    layouts = layouts if "run_lengths" in options else [x.given(run_class=None) for x in layouts]
    others = []
    if not (taking := [_with_options(x, options) for x in layouts if _takes(x.source, options)]):
        raise ValueError(f"{', '.join(options)} cannot be given for the layout of {path}")
    # A test split without labels needs none of the options.
    layouts = taking + [x for x in layouts if x.source == "images" and not _takes(x.source, options)]
    if split is not None:
        tests = (split.__eq__, lambda name: name.startswith(split), lambda name: split in re.split(r"[\W_]", name))
        chosen = next(filter(None, ([x for x in layouts if fits(x.split)] for fits in tests)), [])
        if not chosen:
            names = list(dict.fromkeys(layout.split for layout in layouts if layout.split))
            problem = f"there is no split {split!r}; found {some_of(names, 6) or 'no splits'}"
            raise DataError(path, problem, kind="invalid", fix="name one of them")
        layouts, others = chosen, [x for x in layouts if x.split not in {one.split for one in chosen}]
    return Survey(sorted(layouts, key=lambda x: (x.home, "train" not in x.split, "test" in x.split)), others, folders)


def _with_options(layout: Layout, options: dict[str, Any]) -> Layout:
    """The user's word on the classes goes before a class list that it contradicts."""
    names = layout.options.get("class_names", ())
    # A list with gaps or colours describes the stored values, and not the recoded ones.
    is_stored = "" in names or layout.options.keys() & {"palette", "label_map"}
    is_recoded = options.keys() & {"label_map", "reduce_zero_label", "palette"}
    if layout.class_list and (options.get("num_classes", len(names)) != len(names) or (is_stored and is_recoded)):
        layout = layout.given(class_names=None)
    if "class_masks" in layout.options and (is_recoded or "label_suffix" in options):
        layout = layout.given(class_masks=None, class_names=None)
    return layout.given(**options)


def _is_folder(path: str) -> bool:
    with suppress(DataError):
        return bool(storage.existing_folder(path))
    return False


def _takes(source: str, options: dict[str, Any]) -> bool:
    return options.keys() <= (getattr(sources, source).__kwdefaults__ or {}).keys()


def _of_file(path: str) -> list[Layout]:
    parent, name = storage.existing_folder(os.path.dirname(path) or "."), os.path.basename(path)
    path = os.path.join(parent, name)
    if name.lower().endswith(TABLE_SUFFIXES) and (table := read_table(Folder.read(parent), name)):
        return [table.layout]
    if name.lower().endswith((*TABLE_SUFFIXES, *POINT_SUFFIXES)):
        return [Layout("point_clouds", path, "", path, **raw_columns([path]))]
    if name.lower().endswith(YAML_SUFFIXES):
        return list(yolo_splits(Folder.read(parent), path))
    root = Folder.read(os.path.dirname(parent) if os.path.basename(parent).lower() == "annotations" else parent)
    return [coco_file(root, path, file_head(path))]


def _labelled(folder: Folder, depth: int, is_recoded: bool) -> list[Layout]:
    """With `is_recoded`, the user describes the labels, so only a source that takes such options will do."""
    for finder in _GENERAL_FINDERS if is_recoded else (*_FORMAT_FINDERS, *_GENERAL_FINDERS, find_sidecars):
        if layouts := list(finder(folder)):
            return _with_test_split(folder, layouts)
    found = {name: _labelled(inner, depth - 1, is_recoded) for name, inner in folder.folders.items() if depth}
    for name, layouts in found.items():
        for layout in layouts if name.lower() in folder.splits else ():
            if layout.home == folder.join(name):
                layout.home, layout.split = folder.path, name.lower()
    return _with_test_split(folder, joined(folder.path, found))


def _with_test_split(folder: Folder, layouts: list[Layout]) -> list[Layout]:
    """Its labels are often withheld, so it needs none."""
    splits = {layout.split for layout in layouts if layout.home == folder.path}
    if not any(splits) or any("test" in split for split in splits):
        return layouts
    places = filter(None, (folder, folder.get("images")))
    tests = [(name, test) for place in places for name, test in sample_splits(place).items() if "test" in name]
    return [*layouts, *(layout for name, test in tests[:1] for layout in plain_layouts(test, folder, name))]

"""Folders of clouds, of classes, or of images alone."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from streamseg import _storage as storage
from streamseg._errors import DataError
from streamseg._formats.points import POINT_SUFFIXES
from streamseg._formats.raw_points import evident_width
from streamseg._inspection.layouts.layout import DOCUMENT_NAME, Folder, Layout
from streamseg._inspection.layouts.like import joined
from streamseg._inspection.layouts.pairs import IMAGE_FOLDERS, LABEL_FOLDERS, labels_among_images
from streamseg._inspection.layouts.twins import is_named_as_labels, looks_like_labels, mostly
from streamseg._inspection.layouts.volumes import unlabelled

TEXT_SUFFIXES = (".txt", ".csv")
"""Such a file is a cloud only in a set that has no other clouds."""


def labelled_clouds(root: Folder) -> Iterator[Layout]:
    points = root.first(("points", "velodyne", "clouds", "lidar", "scans"), POINT_SUFFIXES)
    if points and (labels := root.first(LABEL_FOLDERS, (".npy", ".label"))):
        columns = raw_columns([points.join(name) for name in points.sample(POINT_SUFFIXES)])
        for split, (clouds, ids) in (points.splits_with(labels) or {"": (points, labels)}).items():
            layout = Layout("point_clouds", root.path, split, clouds.path, labels=ids.path, **columns)
            yield layout.with_classes_from(ids, [])


def raw_columns(paths: list[str]) -> dict[str, Any]:
    """A raw file states no width. One is taken only if most of a few files plainly have it."""
    widths = Counter[int | None]()
    for path in [path for path in paths if path.lower().endswith(".bin")][:5]:
        with suppress(DataError):
            widths[evident_width(storage.read_bytes(path), 5 if path.lower().endswith(".pcd.bin") else 4)] += 1
    width = max(widths, key=widths.__getitem__, default=None)
    return {"columns": width} if width and 2 * widths[width] > widths.total() else {}


def without_label_folders(root: Folder) -> list[Layout]:
    """For a folder in which no other layout was found."""
    top = root
    while len(top.folders) == 1 and not top.splits and not top.has_own_pictures:
        (top,) = top.folders.values()
    splits = sample_splits(top)
    layouts = [x for split, folder in splits.items() for x in plain_layouts(folder, top, split)]
    if all(x.source == "images" for x in layouts) and (classes := list(_classes(top, splits))):
        return classes
    if layouts and (len(splits) > 1 or len(top.folders) == 1) and not top.has_own_pictures:
        return layouts
    layouts = list(plain_layouts(root, root, ""))
    return (list(_classes(root, {"": root})) or layouts) if all(x.source == "images" for x in layouts) else layouts


def sample_splits(root: Folder) -> dict[str, Folder]:
    """Its splits, without such as train_labels. An unpacked archive may repeat its folder, as in train/train."""
    return {
        name: folder.folders.get(folder.name, folder) if len(folder.folders) == 1 and not folder.files else folder
        for name, folder in root.splits.items()
        if not is_named_as_labels(name) or (folder.pictures and not _holds_label_maps(folder))
    }


def plain_layouts(folder: Folder, root: Folder, split: str) -> Iterator[Layout]:
    """Volumes; images with their labels among them; or else clouds or images, without the folders of labels."""
    if layout := unlabelled(folder, root, split) or labels_among_images(folder, root, split):
        yield layout
        return
    scans = [name for name in folder.below(POINT_SUFFIXES) if not DOCUMENT_NAME.fullmatch(os.path.basename(name))]
    clouds = [name for name in scans if not name.lower().endswith(TEXT_SUFFIXES)] or ([] if folder.pictures else scans)
    if len(clouds) > len(folder.pictures):
        clouds = [name for name in clouds if not is_named_as_labels(os.path.dirname(name))] or clouds
        layouts = _around("point_clouds", folder, split, dict.fromkeys(scans, False) | dict.fromkeys(clouds, True))
    else:
        labels = {name for name, inner in folder.folders.items() if _holds_label_maps(inner)}
        labels = set() if {name.partition("/")[0] for name in folder.pictures} == labels else labels
        layouts = _around("images", folder, split, {n: n.partition("/")[0] not in labels for n in folder.pictures})
    for layout in layouts:
        layout.home = root.path if layout.home == folder.path else layout.home
        yield layout


def _around(source: str, folder: Folder, split: str, is_sample: dict[str, bool]) -> list[Layout]:
    """Calls on the largest folders that hold samples, and none of the other files that the source would take."""
    if not (samples := [name for name, wanted in is_sample.items() if wanted]):
        return []
    if len(samples) == len(is_sample) or any("/" not in name for name in samples):
        return [Layout(source, folder.path, split, folder.path, **raw_columns(list(map(folder.join, samples[:200]))))]
    inner: dict[str, dict[str, bool]] = defaultdict(dict)
    for name, wanted in is_sample.items():
        part, _, rest = name.partition("/")
        inner[part][rest] = wanted
    found = {n: _around(source, folder.folders[n], split, own) for n, own in inner.items() if n in folder.folders}
    layouts = joined(folder.path, found)
    if len(layouts) == 1:
        layouts[0].home = folder.path
    return layouts


def _holds_label_maps(folder: Folder) -> bool:
    return is_named_as_labels(folder.name) and mostly(
        lambda name: looks_like_labels(folder.join(name)), folder.pictures
    )


def _classes(root: Folder, splits: dict[str, Folder]) -> Iterator[Layout]:
    """Two or more folders of images, and no image beside them; perhaps once for each split."""
    found = {split: names for split, folder in splits.items() if (names := _class_folders(folder))}
    names = sorted({name for own in found.values() for name in own})
    for split, folder in splits.items():
        if split in found:
            options = {} if all(own == names for own in found.values()) else {"class_names": names}
            yield Layout("classification", root.path, split, folder.path, **options).with_names_from(folder, names)
        elif found:
            yield from plain_layouts(folder, root, split)


def _class_folders(root: Folder) -> list[str]:
    folders = {name: folder for name, folder in root.folders.items() if folder.pictures}
    is_plain = not any(
        name.lower() in (*IMAGE_FOLDERS, *LABEL_FOLDERS) or _holds_label_maps(folder)
        for name, folder in folders.items()
    )
    return sorted(folders) if len(folders) > 1 and is_plain and not root.has_own_pictures else []

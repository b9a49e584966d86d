"""Sets in COCO's, YOLO's and DOTA's formats."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.dota import LABEL_FOLDERS, VERSIONS, hyphenated, read_dota
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.text import read_lines
from streamseg._formats.yolo import read_settings
from streamseg._inspection.layouts.layout import Folder, Layout, file_head
from streamseg._inspection.layouts.splits import SPLITS
from streamseg._listings.pairing import fold

YAML_SUFFIXES = (".yaml", ".yml")
_MOST_JSON_FILES = 64
_COCO_NAME = re.compile(rb'"(file_name|coco_url)"')
_DOTA_ROW = re.compile(rb"(?m)^[^\w\n]{0,9}(?:[-+.e\d]{1,30},?[ \t]{1,9}){8}\S")


def find_coco(root: Folder) -> Iterator[Layout]:
    layouts = []
    for folder in filter(None, (root, root.first(["annotations"], (".json",)))):
        names = [name for name in folder.files if name.lower().endswith(".json")]
        for path in map(folder.join, names if len(names) <= _MOST_JSON_FILES else []):
            head = file_head(path)
            if b'"images"' in head and _COCO_NAME.search(head) and not re.search(rb'"caption"\s*:', head):
                layouts.append(coco_file(root, path, head))
    # COCO's one download of annotations covers splits whose images the user may not have.
    placed = [x for x in layouts if not re.search(r"\d{4}$", x.split) or x.arguments[0].endswith(x.split)]
    return iter((placed or layouts) if root.sample(IMAGE_SUFFIXES, 1) else [])


def coco_file(root: Folder, path: str, head: bytes) -> Layout:
    words = re.split(r"[_.]", os.path.basename(path))[:-1]
    split = next((word for word in reversed(words) if word.lower().startswith(SPLITS)), "")
    images = (root.get(split) or root.get("images", split) or root.get("images") or root).path
    if b'"segments_info"' in head:
        return Layout("coco_panoptic", root.path, split, images, path)
    patterns = {"masks": rb'"segmentation"\s*:\s*(\[[\s\[]*["\d-]|\{)', "keypoints": rb'"keypoints"\s*:\s*\[\s*[\d-]'}
    options = {name: True for name, pattern in patterns.items() if re.search(pattern, head)}
    return Layout("coco", root.path, split, images, path, **options)


def find_yolo(root: Folder) -> Iterator[Layout]:
    if not (root.sample((".txt",), 1) and root.sample(IMAGE_SUFFIXES, 1)):
        return
    configs = [root.join(name) for name in root.files if name.lower().endswith(YAML_SUFFIXES)]
    configs = [path for path in configs if re.search(rb"(?mi)^\W*(names|nc)\W*:", file_head(path))]
    for config in configs:
        yield from yolo_splits(root, config)
    for split in () if configs else SPLITS:
        labels = root.get("labels", split) or root.get(split, "labels")
        if labels and labels.sample((".txt",), 1):
            yield Layout("yolo", root.path, split, root.path, split, **yolo_masks(labels))
    labels = root.first(["labels"], (".txt",))
    is_flat = labels and not labels.folders.keys() & set(SPLITS) and not labels.sample(IMAGE_SUFFIXES, 1)
    if labels and is_flat and not configs and root.get("images"):
        yield Layout("yolo", root.path, "train", root.path, **yolo_masks(labels))


def yolo_splits(root: Folder, config: str) -> Iterator[Layout]:
    try:
        settings = read_settings(config)
    except DataError:  # the source will name the fault
        yield Layout("yolo", root.path, "train", config)
        return
    options = {} if settings.keypoint_shape else yolo_masks(root)
    for split in [split for split in SPLITS if settings.paths.get(split)] or ["train"]:
        yield Layout("yolo", root.path, split, config, split, **options)


def yolo_masks(folder: Folder) -> dict[str, Any]:
    rows = []
    for name in folder.sample((".txt",)):
        with suppress(DataError):
            rows += [line.split() for _, line in read_lines(folder.join(name)) if line[0].isdecimal()]
    return {"masks": True} if 2 * sum(len(row) > 6 for row in rows) > len(rows) and not _are_oriented(rows) else {}


def _are_oriented(rows: list[list[str]]) -> bool:
    """In fractions of the image's sides, a turned rectangle is a parallelogram."""
    if {*map(len, rows)} != {9}:
        return False
    try:
        corners = np.array(rows, np.float64)[:, 1:].reshape(-1, 4, 2).clip(-2, 2)
    except ValueError:  # the source will name it
        return False
    are_even = (np.abs(corners[:, 0] + corners[:, 2] - corners[:, 1] - corners[:, 3]) < 0.01).all(1)
    return bool(are_even.mean() > 0.5 and any(len({*xs}) > 2 for xs in corners[..., 0].tolist()))


def find_dota(root: Folder) -> Iterator[Layout]:
    parts = {"": root} if _dota_labels(root) else {folder.name: folder for folder in root.splits.values()}
    labels = {name: found for name, part in parts.items() if (found := _dota_labels(part))}
    names = Counter[str]()
    for path in (folder.join(name) for folder in labels.values() for name in folder.below((".txt",))):
        with suppress(DataError):  # the source will name it
            names.update(map(fold, read_dota(path).names))
    # Of a set with DOTA's classes, the few others are typing errors.
    is_own = sum(count for name, count in names.items() if hyphenated(name) in VERSIONS[-1]) < 0.9 * names.total()
    for name, folder in labels.items():
        layout = Layout("dota", root.path, name.lower(), root.path, *filter(None, [name]))
        yield layout.given(class_names=sorted(names)).with_names_from(folder, names, fold) if is_own else layout


def _dota_labels(part: Folder) -> Folder | None:
    labels = next(filter(None, (part.get(*name.split("/")) for name in LABEL_FOLDERS)), None)
    if labels is None or not (part.get("images") or part).sample(IMAGE_SUFFIXES, 1):
        return None
    heads = (file_head(labels.join(name), 4096) for name in labels.sample((".txt",), 20))
    return labels if any(map(_DOTA_ROW.search, heads)) else None

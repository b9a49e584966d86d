"""Sets in COCO's and YOLO's formats."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from streamseg._errors import DataError
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.text import read_lines
from streamseg._formats.yolo import read_settings
from streamseg._inspection.layouts.layout import Folder, Layout, file_head
from streamseg._inspection.layouts.splits import SPLITS

YAML_SUFFIXES = (".yaml", ".yml")
_MOST_JSON_FILES = 64


def find_coco(root: Folder) -> Iterator[Layout]:
    layouts = []
    for folder in filter(None, (root, root.first(["annotations"], (".json",)))):
        names = [name for name in folder.files if name.lower().endswith(".json")]
        for path in map(folder.join, names if len(names) <= _MOST_JSON_FILES else []):
            head = file_head(path)
            if b'"images"' in head and b'"file_name"' in head and not re.search(rb'"caption"\s*:', head):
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
    is_polygon = []
    for name in folder.sample((".txt",)):
        with suppress(DataError):
            is_polygon += [len(line.split()) > 6 for _, line in read_lines(folder.join(name)) if line[0].isdecimal()]
    return {"masks": True} if 2 * sum(is_polygon) > len(is_polygon) else {}

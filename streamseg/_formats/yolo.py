"""YOLO's data set YAML and label text."""

import math
from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import yaml

from streamseg._errors import DataError, some_of, warn
from streamseg._formats.annotations import Annotations, Outlines, OutlinesBuilder, all_corners
from streamseg._formats.limits import LONGEST_RING_SIDES, MAX_IMAGE_ANNOTATION_BYTES
from streamseg._formats.text import read_lines, read_text
from streamseg._formats.witness import refuse
from streamseg._storage import DIRECT, Reads

_LOWEST, _HIGHEST = -0.5, 1.5
_NULLS = ("", "~", "null", "Null", "NULL")
_POSE_FIX = "add kpt_shape: [{}, 3] to the data set's YAML"
_CHUNK = 4096
_ORIENTED = 9
"""How many numbers a row with four corners has."""
_MOST_KEYPOINTS = 100_000
_Line = tuple[float, ...]


class Settings(NamedTuple):
    """Attributes:
    paths: The file's `path` and its splits, as they are written.
    keypoint_shape: How many keypoints a line has, and how many numbers each.
    """

    paths: dict[str, Any]
    names: dict[int, str] | None
    keypoint_shape: tuple[int, int] | None = None
    mirror_order: tuple[int, ...] | None = None


class _BadLine(ValueError):
    def __init__(self, problem: str, kind: str, fix: str = "correct or remove it") -> None:
        super().__init__(problem)
        self.kind, self.fix = kind, fix


def read_settings(path: str, max_bytes: int = MAX_IMAGE_ANNOTATION_BYTES) -> Settings:
    try:
        # The base loader builds only strings, lists and dicts, so a class named "no" or "007" keeps its name.
        document = yaml.load(read_text(path, max_bytes), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = f"the YAML is broken: {' '.join(str(error).split())}"
        raise DataError(path, problem, kind="unreadable", fix="correct it") from error
    if not isinstance(document, dict):
        problem = "expected YAML with names and train, found something else"
        raise DataError(path, problem, kind="invalid", fix="correct it")
    document = {key.lower(): value for key, value in document.items() if value not in _NULLS}
    try:
        listed = document.get("names") or [str(number) for number in range(min(_whole(document.get("nc", "0")), 10**6))]
        pairs = listed.items() if isinstance(listed, dict) else ((str(i), name) for i, name in enumerate(listed))
        names = {_whole(number): name for number, name in pairs}
        if isinstance(listed, str) or not all(isinstance(name, str) for name in names.values()):
            raise ValueError("names must list the classes")
        if "nc" in document and _whole(document["nc"]) not in (len(names), max(names, default=0) + 1):
            raise ValueError(f"nc is {document['nc']}, but names has {len(names)} classes")
        count, numbers = map(_whole, document.get("kpt_shape", ("0", "3")))
        order = tuple(map(_whole, document.get("flip_idx", ()))) or None
        if numbers not in (2, 3) or count > _MOST_KEYPOINTS or (order and sorted(order) != list(range(count))):
            raise ValueError("kpt_shape must be [keypoints, 2 or 3], and flip_idx must reorder them")
    except (TypeError, ValueError) as error:
        raise DataError(path, f"{error}", kind="invalid", fix="correct names, nc, kpt_shape or flip_idx") from error
    # Aliases let a few lines stand for a vast nest, which a message would spell out.
    paths = {key: value if _is_flat(value) else {"a nest": ...} for key, value in document.items()}
    return Settings(paths, names or None, (count, numbers) if count else None, order)


def _is_flat(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(item, str) for item in value))


def _whole(text: str) -> int:
    value = float(text)
    if not (value.is_integer() and 0 <= value < 2**31 - 1):
        raise ValueError(f"expected a whole number from 0, found {text!r}")
    return int(value)


def read_labels(
    paths: Sequence[str | None],
    settings: Settings,
    masks: bool,
    max_bytes: int = MAX_IMAGE_ANNOTATION_BYTES,
    reads: Reads = DIRECT,
    rotated: bool | None = False,
) -> Annotations:
    """One image for each of `paths`; None is an image without objects. Coordinates stay fractions of its size."""
    owners: list[int] = []
    chunks, outlines, repeating = [], OutlinesBuilder(), []
    widths: set[int] = set()
    corners, are_poses = [], True
    may_be_rotated = rotated is None and not masks and settings.keypoint_shape is None
    for first in range(0, len(paths), _CHUNK):
        lines = []
        for owner, path in enumerate(paths[first : first + _CHUNK], first):
            found = [] if path is None else _read_file(path, settings, max_bytes, reads, bool(rotated))
            if len(unique := dict.fromkeys(found)) < len(found):
                found = list(unique)
                repeating.append(path)
            owners += [owner] * len(found)
            lines += found
        widths.update(map(len, lines))
        are_poses = are_poses and all(map(_may_be_pose, lines))
        may_be_rotated = may_be_rotated and widths <= {_ORIENTED}
        fields, shapes = _to_arrays(lines, settings.keypoint_shape)
        chunks.append(fields)
        if rotated or may_be_rotated:
            are_oriented = (settings.keypoint_shape is None and len(line) == _ORIENTED for line in lines)
            turned = {row: np.array(line[1:]) for row, line in compress(enumerate(lines), are_oriented)}
            corners.append(all_corners(fields["boxes"], turned))
        if masks:
            outlines.add(shapes)
    if repeating:
        warn(f"rows that a label file repeats are used once: {some_of(repeating)}", kind="duplicate_box")
    if settings.keypoint_shape is None and len(widths) == 1 and not masks and are_poses:
        problem = "every row could be a box with keypoints of x, y and visibility, or a polygon"
        fix = f"{_POSE_FIX.format((min(widths) - 5) // 3)}, or pass masks=True for polygons"
        raise DataError(str(paths[owners[0]]), problem, kind="annotation", fix=fix)
    fields = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    if rotated or (may_be_rotated and widths):
        fields["corners"] = np.concatenate(corners)
    return Annotations(len(paths), np.array(owners, np.int64), fields, outlines.build())


def _may_be_pose(line: _Line) -> bool:
    return len(line) > 5 and len(line) % 3 == 2 and {*line[7::3]} <= {0, 1, 2}


def _read_file(path: str, settings: Settings, max_bytes: int, reads: Reads, is_rotated: bool) -> list[_Line]:
    try:
        numbered = read_lines(path, max_bytes, reads)
    except DataError as error:
        refuse(error)
        return []
    lines = []
    for number, line in numbered:
        if not line.startswith("#"):
            try:
                values = _parse_line(line, settings.names, settings.keypoint_shape)
                if is_rotated and settings.keypoint_shape is None and len(values) not in (5, _ORIENTED):
                    problem = f"rotated=True expects a box or four corners, found {len(values) // 2} corners"
                    raise _BadLine(problem, "annotation", "correct it, or leave rotated= out")
                lines.append(values)
            except ValueError as error:
                problem, kind = f"line {number} ({line[:60]!r}): {error}", getattr(error, "kind", "annotation")
                refuse(DataError(path, problem, kind=kind, fix=getattr(error, "fix", "correct or remove it")))
    return lines


def _parse_line(line: str, classes: Collection[int] | None, keypoint_shape: tuple[int, int] | None) -> _Line:
    words = line.split()
    try:
        values = tuple(map(float, words))
    except ValueError:
        raise ValueError("expected numbers with decimal points, apart by spaces") from None
    if _whole(words[0]) not in (classes or range(2**31)):
        raise _BadLine(f"class {words[0]} is not among the {len(classes or ())} names", "label_range")
    if keypoint_shape is None and _may_be_pose(values) and (len(values) % 2 == 0 or 2 in values[7::3]):
        raise _BadLine("it seems to be a box with keypoints", "annotation", _POSE_FIX.format((len(values) - 5) // 3))
    if keypoint_shape is not None and len(values) != 5 + math.prod(keypoint_shape):
        raise ValueError(f"expected a class, a box and {keypoint_shape[0]} keypoints, found {len(values)} numbers")
    if keypoint_shape is None and (len(values) < 5 or len(values) % 2 == 0):
        raise ValueError(f"expected a class with a box or with x y pairs, found {len(values)} numbers")
    fractions = values[1:]
    if keypoint_shape is not None:
        places = values[5 :: keypoint_shape[1]] + values[6 :: keypoint_shape[1]]
        fractions = (*values[1:5], *(0.0 if value == -1 else value for value in places))  # −1 marks an unlabelled one
    if not (math.isfinite(sum(values)) and min(fractions) >= _LOWEST and max(fractions) <= _HIGHEST):
        raise ValueError("expected fractions of the image's size, from 0 to 1")
    may_be_long = keypoint_shape is None and len(fractions) > LONGEST_RING_SIDES / 2
    if may_be_long and Outlines.of([[fractions]]).perimeters()[0] > LONGEST_RING_SIDES:
        raise _BadLine(
            f"the polygon's perimeter is past the limit of {LONGEST_RING_SIDES:,} times the image's side", "limit"
        )
    return values


def _to_arrays(lines: list[_Line], keypoint_shape: tuple[int, int] | None) -> tuple[dict[str, Any], Outlines]:
    is_polygon = np.array([keypoint_shape is None and len(line) > 5 for line in lines], np.bool_)
    outlines = Outlines.of([[line[1:]] if polygon else [] for line, polygon in zip(lines, is_polygon, strict=True)])
    heads = np.array([line[:5] for line in lines], np.float64).reshape(-1, 5)
    centres, halves = heads[:, 1:3], heads[:, 3:] / 2
    boxes = np.where(is_polygon[:, None], outlines.extents(), np.hstack([centres - halves, centres + halves]))
    fields = {"boxes": boxes, "labels": heads[:, 0].astype(np.int64)}
    if keypoint_shape is not None:
        points = np.array([line[5:] for line in lines], np.float32).reshape(-1, *keypoint_shape)
        if keypoint_shape[1] == 2:
            is_labelled: Any = (points >= 0).all(2) & (points > 0).any(2)
            points = np.dstack([points * is_labelled[..., None], 2 * is_labelled]).astype(np.float32)
        fields["keypoints"] = points
    return fields, outlines

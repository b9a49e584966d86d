"""labelme's JSON: the shapes that were drawn on one image."""

import base64
import math
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from streamseg._errors import DataError
from streamseg._formats.images import decode_picture
from streamseg._formats.limits import LONGEST_RING_PIXELS
from streamseg._formats.rle import polygon_runs, united_runs, value_runs
from streamseg._formats.text import decode_text
from streamseg._typing import Array, Shape

IGNORED, BACKGROUND = "__ignore__", "_background_"
_POLYGONS = ("polygon", "oriented_rectangle", "rotation")
_POINT_COUNTS = {"rectangle": (2, 4), "circle": (2,), "mask": (2,)}
_CIRCLE = np.exp(2j * np.pi * np.arange(128) / 128)
_Coordinate = Annotated[float, Meta(ge=-1e6, le=1e6)]
_Side = Annotated[int, Meta(ge=0, le=2**20)]


class Figure(Struct, omit_defaults=True):
    """One of labelme's `shapes`. A mask is a PNG in base64, whose top left corner lies at the first point."""

    label: str | int
    points: list[tuple[_Coordinate, _Coordinate]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None

    @property
    def name(self) -> str:
        return " ".join(str(self.label).split())

    @property
    def kind(self) -> str:
        return (self.shape_type or "polygon").strip().lower()

    @property
    def has_area(self) -> bool:
        return self.kind in _POLYGONS or self.kind in _POINT_COUNTS


class Drawing(Struct, omit_defaults=True, rename="camel"):
    shapes: list[Figure] | None = None
    image_path: str | None = None
    image_data: str | None = None
    image_height: _Side | None = None
    image_width: _Side | None = None

    @property
    def stated_shape(self) -> Shape:
        return (self.image_height, self.image_width) if self.image_height and self.image_width else (0, 0)


class Region(NamedTuple):
    """Attributes:
    box: (4,) xyxy in pixels.
    form: Polygon rings, or runs.
    """

    box: Array
    form: list[Array] | Array

    def runs(self, shape: Shape) -> Array:
        return polygon_runs(self.form, shape) if isinstance(self.form, list) else self.form


def parse_drawing(data: bytes, path: str) -> Drawing:
    """JSON of another kind has no `shapes`."""
    try:
        document = msgspec.json.decode(decode_text(data, path))
        drawing = msgspec.convert(document, Drawing, strict=False) if isinstance(document, dict) else Drawing()
    except msgspec.ValidationError as error:
        raise DataError(path, f"expected labelme's shapes: {error}", kind="annotation", fix="correct it") from error
    except (msgspec.DecodeError, RecursionError) as error:
        problem = f"the JSON is broken or cut short ({error})"
        raise DataError(path, problem, kind="unreadable", fix="save it again") from error
    require_sound(drawing, path)
    return drawing


def require_sound(drawing: Drawing, path: str) -> None:
    for number, figure in enumerate(drawing.shapes or ()):
        count, problem = len(figure.points), ""
        if not figure.name:
            problem = "has no label"
        elif not count or count not in _POINT_COUNTS.get(figure.kind, (count,)):
            problem = f"is a {figure.kind} of {count} points"
        elif figure.kind == "mask" and not figure.mask:
            problem = "is a mask without pixels"
        elif figure.has_area and np.abs(np.diff(_corners(figure), axis=0)).sum() > LONGEST_RING_PIXELS / 2:
            problem = f"has a perimeter past the limit of {LONGEST_RING_PIXELS // 2:,} pixels"
        if problem:
            raise DataError(path, f"shapes[{number}] {problem}", kind="annotation", fix="correct or remove it")


def embedded_file(text: str | None, path: str) -> bytes:
    try:
        return base64.b64decode(text or "")
    except ValueError as error:
        problem = f"a picture in it is not base64 ({error})"
        raise DataError(path, problem, kind="unreadable", fix="save it again") from error


def region_of(figure: Figure, shape: Shape, path: str, max_pixels: int) -> Region:
    """A polygon of under three points has no ring."""
    if figure.kind == "mask":
        patch = decode_picture(embedded_file(figure.mask, path), path, max_pixels).pixels[..., 0] > 0
        return _placed(patch, int(figure.points[0][0]), int(figure.points[0][1]), shape)
    corners = _corners(figure)
    return Region(np.concatenate([corners.min(0), corners.max(0)]), [corners.ravel()] if len(corners) > 2 else [])


def united(parts: list[Region], shape: Shape) -> Region:
    boxes = np.array([part.box for part in parts if (part.box[2:] > part.box[:2]).all()] or [parts[0].box])
    box = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
    if all(isinstance(part.form, list) for part in parts):
        return Region(box, [ring for part in parts for ring in part.form])
    return Region(box, united_runs(np.concatenate([part.runs(shape) for part in parts])))


def _corners(figure: Figure) -> Array:
    """(N, 2) x and y."""
    points = np.array(figure.points, np.float64)
    if figure.kind == "circle":
        rim = complex(*points[0]) + math.dist(*figure.points) * _CIRCLE
        return np.stack([rim.real, rim.imag], axis=1)
    if figure.kind == "rectangle" and len(points) == 2:
        (left, top), (right, bottom) = points
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    return points


def _placed(patch: Array, left: int, top: int, shape: Shape) -> Region:
    patch = patch[max(-top, 0) : max(shape[0] - top, 0), max(-left, 0) : max(shape[1] - left, 0)]
    if not patch.any():
        return Region(np.zeros(4), np.empty((0, 2), np.int64))
    left, top = max(left, 0), max(top, 0)
    columns = np.zeros((shape[0], patch.shape[1]), np.bool_)
    columns[top : top + len(patch)] = patch
    runs, is_inside = value_runs(columns)
    xs, ys = np.flatnonzero(patch.any(0)) + left, np.flatnonzero(patch.any(1)) + top
    return Region(np.array([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1], np.float64), runs[is_inside] + left * shape[0])

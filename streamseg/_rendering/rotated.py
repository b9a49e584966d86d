"""Rotated boxes: (N, 5) of the centre's x and y, the width, the height and the angle.

The angle is that of the width, in radians from +x towards +y, which is clockwise on the screen.
"""

from collections.abc import Callable

import numpy as np

from streamseg._kernels.rotated import enclose_outlines, outline_boxes
from streamseg._rendering.coordinates import clip_boxes
from streamseg._typing import Array, Shape

NO_BOUNDS = np.empty((0, 4))
_UNBOUNDED = (-np.inf, -np.inf, np.inf, np.inf)
_CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
_PAIRS = [0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]
_SQUARE = 1000.0
_ALONG = np.arange(16)[:, None] / 16


def corners_of(rotated: Array) -> Array:
    """(N, 4, 2) float64 of x and y, clockwise on the screen."""
    x, y, width, height, angle = rotated.astype(np.float64).T[..., None]
    corners = (width * _CORNERS.real + 1j * height * _CORNERS.imag) * np.exp(1j * angle) + x + 1j * y
    return np.stack([corners.real, corners.imag], 2)


def upright_around(rotated: Array) -> Array:
    """(N, 4) float32 xyxy."""
    corners = corners_of(rotated)
    return np.hstack([corners.min(1), corners.max(1)]).astype(np.float32)


def _around_corners(corners: Array) -> Array:
    """(N, 5) float64: the least rectangle around each (4, 2) of x and y, in any order. Its width is the longer side."""
    points = corners[..., 0] + 1j * corners[..., 1]
    # It lies on a side of their hull, and that is a side or a diagonal of the four.
    turns = np.exp(1j * np.angle(points[:, _PAIRS[1]] - points[:, _PAIRS[0]]))
    turned = points[:, None] / turns[..., None]
    flat = np.stack([turned.real, turned.imag])
    low, high, rows = flat.min(3), flat.max(3), np.arange(len(points))
    best = (high - low).prod(0).argmin(1)
    (width, height), (x, y), turn = (high - low)[:, rows, best], (high + low)[:, rows, best] / 2, turns[rows, best]
    centre, angle = (x + 1j * y) * turn, np.angle(turn) + np.pi / 2 * (width < height)
    sides = np.maximum(width, height), np.minimum(width, height)
    return np.column_stack([centre.real, centre.imag, *sides, _half_turn(angle)])


def _half_turn(angles: Array) -> Array:
    """From −π/2 up to π/2."""
    wrapped: Array = np.maximum(angles - np.pi * np.floor(angles / np.pi + 0.5 + 1e-7), -np.pi / 2)
    return wrapped


def mapped(
    rotated: Array,
    boxes: Array | None,
    points: Callable[[Array], Array],
    bends: bool = False,
    bounds: Array = NO_BOUNDS,
    canvas: tuple[float, float] = (np.inf, np.inf),
) -> tuple[Array, Array, Array]:
    """The rotated and the upright boxes after the map `points`, and the share of each object that `canvas` shows.

    An object is what lies in both of its boxes. So the corner of a rotated box that stuck out of an earlier crop
    never comes back as a part of it.
    """
    upright = np.tile(_UNBOUNDED, (len(rotated), 1)) if boxes is None else boxes.astype(np.float64, order="C")
    outlines = outline_boxes(rotated.astype(np.float64, order="C"), upright)
    if bends:
        ring = outlines[:, 4:, None]
        dense = ring + (np.roll(ring, -1, 1) - ring) * _ALONG
        outlines = np.concatenate([outlines[:, :4], dense.reshape(len(ring), 8 * len(_ALONG), 2)], 1)
    return enclose_outlines(np.ascontiguousarray(points(outlines)), bounds, float(canvas[0]), float(canvas[1]))


def on_canvas(corners: Array, boxes: Array, shape: Shape) -> tuple[Array, Array]:
    """The float32 rotated and upright boxes of annotated objects, cut to the canvas. Zeros for one that is off it."""
    turned, cut, shares = mapped(_around_corners(corners.clip(-1e12, 1e12)), boxes, np.asarray, canvas=shape)
    upright = np.where(shares[:, None] == 1, clip_boxes(boxes, shape), cut).astype(np.float32)
    is_shown = (shares > 0) & (upright[:, 2:] > upright[:, :2]).all(1) & (turned[:, 2:4] > 1e-6).all(1)
    return turned * is_shown[:, None], upright * is_shown[:, None]


def before_affine(rotated: Array, matrix: Array) -> Array:
    """(N, 5) float64: the boxes that `mapped` takes to these under a (3, 3) matrix.

    A stretch makes a parallelogram of a box, and the box around that is longer. Enclosing it once more on the way back
    would lengthen it again, so the overhang is taken off.
    """
    x, y, width, height, angle = rotated.astype(np.float64).T
    is_tall, back = width < height, np.linalg.inv(matrix)

    def through(linear: Array, vectors: Array) -> Array:
        moved: Array = vectors.real * complex(*linear[:2, 0]) + vectors.imag * complex(*linear[:2, 1])
        return moved

    along = np.exp(1j * (angle + np.pi / 2 * is_tall))
    old_along = through(back, along)
    across = through(matrix, 1j * old_along / np.abs(old_along)) / along
    long, short = np.maximum(width, height), np.minimum(width, height) / np.abs(across.imag)
    long = np.maximum(long - short * np.abs(across.real), np.minimum(short * np.abs(across), long)) * np.abs(old_along)
    centre = through(back, x + 1j * y) + complex(*back[:2, 2])
    sides = np.where(is_tall, (short, long), (long, short))
    return np.column_stack([centre.real, centre.imag, *sides, _half_turn(np.angle(old_along) - np.pi / 2 * is_tall)])


def shared_areas(some: Array, others: Array) -> Array:
    """(N,) float64: the area that each box has in common with the one in the same row of `others`."""
    x, y, width, height, angle = others.astype(np.float64).T[..., None]

    def onto_square(points: Array) -> Array:
        own = (points[..., 0] - x + 1j * (points[..., 1] - y)) * np.exp(-1j * angle)
        fractions: Array = np.stack([own.real / width.clip(1e-9), own.imag / height.clip(1e-9)], 2)
        return (fractions + 0.5) * _SQUARE

    areas: Array = mapped(some, None, onto_square, canvas=(_SQUARE, _SQUARE))[2] * some[:, 2] * some[:, 3]
    return areas


def around_all(rotated: Array, boxes: Array, guide: Array) -> Array:
    """(5,) float32: the box around several objects, in the direction of the box `guide`."""
    axes = outline_boxes(guide[None].astype(np.float64), np.array([_UNBOUNDED]))[0, :4]
    points = outline_boxes(rotated.astype(np.float64), boxes.astype(np.float64))[:, 4:].reshape(-1, 2)
    around: Array = enclose_outlines(np.concatenate([axes, points])[None], NO_BOUNDS, np.inf, np.inf)[0][0]
    return around


def in_own_axes(box: Array, xs: Array, ys: Array) -> Array:
    """(2, …): how far the centres of pixels lie from that of one rotated box, along its width and along its height."""
    places = (xs + 0.5 - box[0] + 1j * (ys + 0.5 - box[1])) * np.exp(-1j * float(box[4]))
    return np.stack([places.real, places.imag])


def shrunk_to(box: Array, xs: Array, ys: Array) -> Array:
    """(5,): the part of one rotated box that holds some pixels, in the same direction."""
    places, turn = in_own_axes(box, xs, ys), np.exp(1j * float(box[4]))
    reach, half = (abs(turn.real) + abs(turn.imag)) / 2, box[2:4] / 2
    low, high = np.clip([places.min(1) - reach, places.max(1) + reach], -half, half)
    centre = complex(*(low + high) / 2) * turn + complex(*box[:2])
    return np.array([centre.real, centre.imag, *(high - low), box[4]])

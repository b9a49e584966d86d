"""The history of a sample's canvas: enough to tell padding from pixels, and to undo it all."""

from typing import NamedTuple

import numpy as np

from streamseg._kernels.labels import mark_outside
from streamseg._rendering.moves import Mirror, Move, Warp, Window, matrix_of, trace
from streamseg._rendering.nearest import NearestRaster
from streamseg._typing import Array, Shape


class Box(NamedTuple):
    """Rows top..bottom − 1 and columns left..right − 1."""

    top: int
    left: int
    bottom: int
    right: int


_NOTHING = Box(0, 0, 0, 0)


def covering_box(matrix: Array, box: Box, margin: int, shape: Shape) -> Box:
    """Where an affine matrix takes `box`, widened by `margin`, and within `shape`. It is never empty."""
    corners = np.array([(x, y, 1) for x in (box.left, box.right) for y in (box.top, box.bottom)]) @ matrix[:2].T
    left, top = np.clip(np.floor(corners.min(0)) - margin, 0, np.subtract(shape[::-1], 1)).astype(int).tolist()
    right, bottom = np.clip(np.ceil(corners.max(0)) + margin, (left + 1, top + 1), shape[::-1]).astype(int).tolist()
    return Box(top, left, bottom, right)


class Geometry(NamedTuple):
    """Attributes:
    original: The shape when the sample was decoded or built.
    shape: The canvas now, padding included.
    real: The part of the canvas that is not padding; None after a Warp, when it is no box.
    moves: What led here.
    is_restorable: False once a user replaced the fields with ones of another size.
    first_padding: (H, W) bool, if there was padding before the first of `moves`.
    """

    original: Shape
    shape: Shape
    real: Box | None
    moves: tuple[Move, ...] = ()
    is_restorable: bool = True
    first_padding: Array | None = None

    @staticmethod
    def of(shape: Shape) -> "Geometry":
        return Geometry(shape, shape, Box(0, 0, *shape))

    @property
    def is_padded(self) -> bool:
        """After a Warp it is taken to be."""
        return self.real != (0, 0, *self.shape)

    def restarted(self, shape: Shape, padding: Array | None = None) -> "Geometry":
        """After a change that we could not follow. `padding` is (H, W) bool, if it is known."""
        if padding is None or not padding.any():
            return Geometry(self.original, shape, Box(0, 0, *shape), (), is_restorable=False)
        top, left, bottom, right = box = _box_around(~padding)
        return Geometry(
            self.original, shape, None if padding[top:bottom, left:right].any() else box, (), False, padding
        )

    def moved(self, move: Move) -> "Geometry":
        real, moves = _moved_box(self.real, move), (*self.moves, move)
        return Geometry(self.original, move.after, real, moves, self.is_restorable, self.first_padding)

    def matrix(self) -> Array:
        """(3, 3) float64: takes the original's (x, y, 1) to the canvas."""
        return matrix_of(self.moves)

    def real_box(self) -> Box:
        """The bounding box of the real pixels."""
        return _box_around(~self._traced_padding()) if self.real is None else self.real

    def padding(self) -> Array:
        """(H, W) bool, true on all but the real pixels."""
        out = np.empty(self.shape, np.bool_)
        self.write_padding(out)
        return out

    def write_padding(self, out: Array) -> None:
        """Set `out`, a boolean (H, W) at least as large as the canvas, to True on all but the real pixels."""
        mark_outside(out, *(self.real or _NOTHING))
        if self.real is None:
            out[: self.shape[0], : self.shape[1]] = self._traced_padding()

    def _traced_padding(self) -> Array:
        if self.first_padding is None:
            return trace(self.moves, self.shape)[0] < 0
        return NearestRaster(self.first_padding.view(np.uint8), 1, self.moves).array().view(np.bool_)


def _box_around(is_real: Array) -> Box:
    rows, columns = np.flatnonzero(is_real.any(1)).tolist(), np.flatnonzero(is_real.any(0)).tolist()
    return Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1) if rows else _NOTHING


def _moved_box(box: Box | None, move: Move) -> Box | None:
    if box is None or isinstance(move, Warp):
        return None
    top, left, bottom, right = box
    height, width = move.after
    if box == _NOTHING:
        return box
    if isinstance(move, Window):
        top, bottom = max(top - move.top, 0), min(bottom - move.top, height)
        left, right = max(left - move.left, 0), min(right - move.left, width)
    elif isinstance(move, Mirror):
        top, bottom = (height - bottom, height - top) if move.vertical else (top, bottom)
        left, right = (width - right, width - left) if move.horizontal else (left, right)
    elif box == (0, 0, *move.before):
        bottom, right = height, width
    else:  # by the label's own rule, so that the mask and the label's padding agree
        rows, columns = trace((move,), move.after)
        top, bottom = np.searchsorted(rows, (top, bottom)).tolist()
        left, right = np.searchsorted(columns, (left, right)).tolist()
    return Box(top, left, bottom, right) if top < bottom and left < right else _NOTHING

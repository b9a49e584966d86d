"""The history of a sample's canvas: enough to tell padding from pixels, and to undo it all."""

from typing import NamedTuple

import numpy as np

from streamseg._kernels.labels import mark_outside
from streamseg._rendering.moves import Mirror, Move, Warp, Window, matrix_of, trace
from streamseg._typing import Array, Shape


class Box(NamedTuple):
    """Rows top..bottom − 1 and columns left..right − 1."""

    top: int
    left: int
    bottom: int
    right: int


_NOTHING = Box(0, 0, 0, 0)


class Geometry(NamedTuple):
    """Attributes:
    original: The shape when the sample was decoded or built.
    shape: The canvas now, padding included.
    real: The part of the canvas that is not padding; None after a Warp, when it is no box.
    moves: What led here.
    is_restorable: False once a user replaced the fields with ones of another size.
    """

    original: Shape
    shape: Shape
    real: Box | None
    moves: tuple[Move, ...] = ()
    is_restorable: bool = True

    @staticmethod
    def of(shape: Shape) -> "Geometry":
        return Geometry(shape, shape, Box(0, 0, *shape))

    def restarted(self, shape: Shape) -> "Geometry":
        """After a change that we could not follow."""
        return Geometry(self.original, shape, Box(0, 0, *shape), (), is_restorable=False)

    def moved(self, move: Move) -> "Geometry":
        return Geometry(self.original, move.after, _moved_box(self.real, move), (*self.moves, move), self.is_restorable)

    def matrix(self) -> Array:
        """(3, 3) float64: takes the original's (x, y, 1) to the canvas."""
        return matrix_of(self.moves)

    def real_box(self) -> Box:
        """The bounding box of the real pixels."""
        if self.real is not None:
            return self.real
        is_real = trace(self.moves, self.shape)[0] >= 0
        rows, columns = np.flatnonzero(is_real.any(1)).tolist(), np.flatnonzero(is_real.any(0)).tolist()
        return Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1) if rows else _NOTHING

    def padding(self) -> Array:
        """(H, W) bool, true on all but the real pixels."""
        out = np.empty(self.shape, np.bool_)
        self.write_padding(out)
        return out

    def write_padding(self, out: Array) -> None:
        """Set `out`, a boolean (H, W) at least as large as the canvas, to True on all but the real pixels."""
        mark_outside(out, *(self.real or _NOTHING))
        if self.real is None:
            out[: self.shape[0], : self.shape[1]] = trace(self.moves, self.shape)[0] < 0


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

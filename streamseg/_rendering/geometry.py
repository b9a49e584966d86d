"""The history of a sample's canvas: enough to tell padding from pixels, and to undo it all."""

from typing import NamedTuple

import numpy as np

from streamseg._kernels.labels import mark_outside
from streamseg._rendering.moves import Mirror, Move, Window, trace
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
    real: The part of the canvas that is not padding.
    moves: What led here.
    is_restorable: False once a user replaced the fields with ones of another size.
    """

    original: Shape
    shape: Shape
    real: Box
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
        matrix = np.eye(3)
        for move in self.moves:
            matrix = np.array([*move.affine(), (0, 0, 1)]) @ matrix
        return matrix

    def write_padding(self, out: Array) -> None:
        """Set `out`, a boolean (H, W) at least as large as the canvas, to True on all but the real pixels."""
        mark_outside(out, *self.real)


def _moved_box(box: Box, move: Move) -> Box:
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

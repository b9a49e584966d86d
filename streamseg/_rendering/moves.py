"""The moves that geometry is made of. Each takes a canvas of shape `before` to one of shape `after`."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from streamseg._kernels import labels
from streamseg._kernels.warp import trace_back
from streamseg._typing import Array, Shape

LabelRule: TypeAlias = Literal["center", "opencv", "torch"]
LABEL_RULES = {"center": labels.CENTER, "opencv": labels.OPENCV, "torch": labels.TORCH}

Affine: TypeAlias = tuple[tuple[float, float, float], tuple[float, float, float]]
"""Rows of the matrix that takes (x, y, 1) to (x', y'). Pixel i spans i to i + 1."""


class Scale(NamedTuple):
    before: Shape
    after: Shape
    antialias: bool
    label_rule: LabelRule
    is_cubic: bool = False

    def instruction(self) -> tuple[int, ...]:
        return LABEL_RULES[self.label_rule], self.before[0], self.after[0], 0, self.before[1], self.after[1], 0

    def affine(self) -> Affine:
        return (self.after[1] / self.before[1], 0, 0), (0, self.after[0] / self.before[0], 0)


class Window(NamedTuple):
    """A crop where the window lies inside the canvas, and padding where it sticks out."""

    before: Shape
    after: Shape
    top: int
    left: int

    @property
    def adds_padding(self) -> bool:
        (height, width), top, left = self.after, self.top, self.left
        return top < 0 or left < 0 or top + height > self.before[0] or left + width > self.before[1]

    def instruction(self) -> tuple[int, ...]:
        return labels.SHIFT, self.before[0], self.top, 1, self.before[1], self.left, 1

    def affine(self) -> Affine:
        return (1, 0, -self.left), (0, 1, -self.top)


class Mirror(NamedTuple):
    before: Shape
    vertical: bool
    horizontal: bool

    @property
    def after(self) -> Shape:
        return self.before

    def instruction(self) -> tuple[int, ...]:
        height, width = self.before
        rows = (height - 1, -1) if self.vertical else (0, 1)
        columns = (width - 1, -1) if self.horizontal else (0, 1)
        return labels.SHIFT, height, *rows, width, *columns

    def affine(self) -> Affine:
        height, width = self.before
        return (-1, 0, width) if self.horizontal else (1, 0, 0), (0, -1, height) if self.vertical else (0, 1, 0)


class Warp(NamedTuple):
    """Any affine map. It is the one move that does not treat rows and columns apart."""

    before: Shape
    after: Shape
    matrix: Affine

    def affine(self) -> Affine:
        return self.matrix

    def inverse(self) -> Array:
        """(2, 3) float64."""
        (a, b, c), (d, e, f) = self.matrix
        inverse: Array = np.array([(e, -b, b * f - e * c), (-d, a, d * c - a * f)]) / (a * e - b * d)
        return inverse


Move: TypeAlias = Scale | Window | Mirror | Warp


def matrix_of(moves: tuple[Move, ...]) -> Array:
    """(3, 3) float64: all of `moves` in one."""
    matrix = np.eye(3)
    for move in moves:
        matrix = np.array([*move.affine(), (0, 0, 1)]) @ matrix
    return matrix


def trace(moves: tuple[Move, ...], shape: Shape) -> tuple[Array, Array]:
    """The source row and column of each pixel after `moves`, which end at `shape`. Padding is −1.

    They are (H,) and (W,), or both (H, W) if there is a Warp.
    """
    warps: list[Warp] = []
    programs: list[list[tuple[int, ...]]] = [[]]
    for move in moves:
        if isinstance(move, Warp):
            warps.append(move)
            programs.append([])
        else:
            programs[-1].append(move.instruction())
    rows, columns = _trace_axes(programs.pop(), shape)
    if warps:
        columns, rows = np.meshgrid(columns.astype(np.int32), rows.astype(np.int32))
    for warp in reversed(warps):
        trace_back(rows, columns, warp.inverse(), *_trace_axes(programs.pop(), warp.before))
    return rows, columns


def _trace_axes(program: list[tuple[int, ...]], shape: Shape) -> tuple[Array, Array]:
    return labels.trace(np.array(program, np.int64).reshape(-1, 7), *shape)

"""Affine and perspective maps, and the turns that swap rows and columns."""

import numpy as np

from streamseg._rendering.box import Box
from streamseg._rendering.moves.general import GeneralMove
from streamseg._rendering.moves.move import IDENTITY, Affine, Matrix, determinant, inverted, projected
from streamseg._typing import Array


class Warp(GeneralMove, frozen=True, tag="warp"):
    matrix: Affine

    def inverse(self) -> "Warp":
        return Warp(self.after, self.before, (self.backwards() or IDENTITY)[:2])

    def affine(self) -> Affine:
        return self.matrix


class Turn(GeneralMove, frozen=True, tag="turn"):
    """A transposition, and then flips."""

    vertical: bool
    horizontal: bool

    is_exact = True
    can_cut = False

    def inverse(self) -> "Turn":
        return Turn(self.after, self.before, self.horizontal, self.vertical)

    def affine(self) -> Affine:
        height, width = self.after
        return (0, -1, width) if self.horizontal else (0, 1, 0), (-1, 0, height) if self.vertical else (1, 0, 0)

    def moved_box(self, box: Box) -> Box:
        (left, top, right, bottom), (height, width) = box, self.after
        top, bottom = (height - bottom, height - top) if self.vertical else (top, bottom)
        left, right = (width - right, width - left) if self.horizontal else (left, right)
        return Box(top, left, bottom, right)


class Projection(GeneralMove, frozen=True, tag="projection"):
    """`matrix` takes (x, y, 1) to a multiple of (x', y', 1), which is positive on this side of the horizon."""

    matrix: Matrix

    def inverse(self) -> "Projection":
        return Projection(self.after, self.before, self.backwards())

    def backwards(self) -> Matrix:
        return inverted(self.matrix)

    def _forwards(self, xy: Array) -> Array:
        return projected(np.array(self.matrix), xy)

    @property
    def mirrors(self) -> bool:
        return determinant(self.matrix) < 0

    def moved_box(self, box: Box) -> Box | None:
        (height, width), (a, b, c) = self.after, self.backwards()[2]
        return super().moved_box(box) if min(a * width, 0) + min(b * height, 0) + c > 0 else None

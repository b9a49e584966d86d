"""A flip."""

from typing import TYPE_CHECKING

from torch import Tensor

from streamseg._kernels import labels
from streamseg._rendering.box import Box, box_of
from streamseg._rendering.moves.move import Affine, Move

if TYPE_CHECKING:
    from streamseg._rendering.smooth import SmoothRaster


class Mirror(Move, frozen=True, tag="mirror"):
    vertical: bool
    horizontal: bool

    is_exact = True

    def inverse(self) -> "Mirror":
        return self

    def affine(self) -> Affine:
        height, width = self.before
        return (-1, 0, width) if self.horizontal else (1, 0, 0), (0, -1, height) if self.vertical else (0, 1, 0)

    @property
    def flips(self) -> tuple[bool, bool]:
        return self.horizontal, self.vertical

    def instruction(self) -> tuple[int, ...]:
        height, width = self.before
        rows = (height - 1, -1) if self.vertical else (0, 1)
        columns = (width - 1, -1) if self.horizontal else (0, 1)
        return labels.SHIFT, height, *rows, width, *columns

    def moved_box(self, box: Box) -> Box:
        (top, left, bottom, right), (height, width) = box, self.after
        top, bottom = (height - bottom, height - top) if self.vertical else (top, bottom)
        left, right = (width - right, width - left) if self.horizontal else (left, right)
        return box_of((top, left, bottom, right))

    def pending_on(self, raster: "SmoothRaster", fill: tuple[float, ...], may_overshoot: bool) -> "SmoothRaster":
        return raster.mirrored(self.vertical, self.horizontal)

    def undone(self, planes: Tensor, fill: float, align_corners: bool) -> Tensor:
        return planes.flip([dim for dim, on in ((-2, self.vertical), (-1, self.horizontal)) if on])

"""A resize."""

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamseg._kernels import labels
from streamseg._rendering.box import Box, box_of
from streamseg._rendering.moves.move import Affine, Move
from streamseg._rendering.moves.tracing import trace
from streamseg._typing import Shape

if TYPE_CHECKING:
    from streamseg._rendering.smooth import SmoothRaster

LabelRule: TypeAlias = Literal["center", "opencv", "torch"]
LABEL_RULES = {"center": labels.CENTER, "opencv": labels.OPENCV, "torch": labels.TORCH}


class Scale(Move, frozen=True, tag="scale"):
    antialias: bool
    label_rule: LabelRule
    is_cubic: bool = False
    is_drawn: bool = False
    """As in `GeneralMove`."""

    def inverse(self) -> "Scale":
        return Scale(self.after, self.before, self.antialias, "center")

    def affine(self) -> Affine:
        return (self.after[1] / self.before[1], 0, 0), (0, self.after[0] / self.before[0], 0)

    def instruction(self) -> tuple[int, ...]:
        return LABEL_RULES[self.label_rule], self.before[0], self.after[0], 0, self.before[1], self.after[1], 0

    def moved_box(self, box: Box) -> Box:
        if box == (0, 0, *self.before):
            return box_of((0, 0, *self.after))
        rows, columns = trace((self,), self.after)  # by the label's own rule, so that the mask and the label agree
        top, bottom = np.searchsorted(rows, (box.top, box.bottom)).tolist()
        left, right = np.searchsorted(columns, (box.left, box.right)).tolist()
        return Box(top, left, bottom, right)

    def pending_on(self, raster: "SmoothRaster", fill: tuple[float, ...], may_overshoot: bool) -> "SmoothRaster":
        is_cubic = self.is_cubic and may_overshoot
        merged = raster.warp and raster.warp_resized(self, "bicubic" if is_cubic else "bilinear", self.antialias)
        return merged or raster.resized(self.after, self.antialias, is_cubic, self.is_drawn)

    def undone(self, planes: Tensor, fill: float, align_corners: bool) -> Tensor:
        return resized_planes(planes, self.before, align_corners)


def resized_planes(planes: Tensor, shape: Shape, align_corners: bool) -> Tensor:
    """(K, h, w) to (K, *shape): floats bilinearly, and whole numbers by the nearest pixel."""
    if planes.shape[-2:] == shape:
        return planes
    if planes.is_floating_point():
        return functional.interpolate(planes[None], shape, mode="bilinear", align_corners=align_corners)[0]
    for dim, size in zip((-2, -1), shape, strict=True):
        centres = 2 * torch.arange(size, device=planes.device) + 1
        planes = planes.index_select(dim, centres * planes.shape[dim] // (2 * size))
    return planes

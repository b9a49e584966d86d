"""What the moves share that mix rows and columns."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamseg._rendering.box import Box
from streamseg._rendering.moves.move import Move
from streamseg._rendering.moves.tracing import trace
from streamseg._typing import Array

if TYPE_CHECKING:
    from streamseg._rendering.smooth import SmoothRaster

Border: TypeAlias = Literal["pad", "reflect", "symmetric"]
WarpFilter: TypeAlias = Literal["nearest", "bilinear", "bicubic"]
_INSETS = {"pad": -1.0, "reflect": 0.5, "symmetric": 0.0}
_NUDGE = 1e-3


class GeneralMove(Move, frozen=True, kw_only=True):
    """Attributes:
    is_drawn: A random step made it. No cache can follow it then, so later resamplings may merge with it.
    """

    fill: tuple[float, ...] = (0.0,)
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True
    is_drawn: bool = False

    is_separable = False
    can_cut = True

    @property
    def inset(self) -> float:
        return _INSETS[self.border]

    def without_copies(self) -> "GeneralMove":
        return msgspec.structs.replace(self, border="pad") if self.makes_copies else self

    def moved_box(self, box: Box) -> Box | None:
        return Box(0, 0, *self.after) if self.makes_copies and box == (0, 0, *self.before) else None

    def jacobians(self) -> Array:
        if not self.makes_copies and self.affine() is not None:
            return super().jacobians()
        centres = pixel_centres(self.after)
        nudged = [self.sources(centres + step) - self.sources(centres - step) for step in np.eye(2) * _NUDGE]
        backwards = np.stack(nudged, -1) / (2 * _NUDGE)
        if self.makes_copies:
            spans = np.maximum(np.array(self.before[::-1]) - 2 * self.inset, 1)
            backwards *= np.where((self.sources(centres) - self.inset) // spans % 2, -1, 1)[..., None]
        (a, b), (c, d) = np.moveaxis(backwards, (2, 3), (0, 1))
        area = a * d - b * c
        adjugate = np.moveaxis(np.array([[d, -b], [-c, a]]), (0, 1), (2, 3))
        jacobians: Array = adjugate / np.where(np.abs(area) < 1e-12, 1e-12, area)[..., None, None]
        return jacobians

    def pending_on(self, raster: "SmoothRaster", fill: tuple[float, ...], may_overshoot: bool) -> "SmoothRaster":
        is_barred = self.interpolation == "bicubic" and not may_overshoot
        return raster.warped(msgspec.structs.replace(self, interpolation="bilinear") if is_barred else self, fill)

    def undone(self, planes: Tensor, fill: float, align_corners: bool) -> Tensor:
        rows, columns = (torch.from_numpy(own).to(planes.device) for own in trace((self.inverse(),), self.before))
        if planes.is_floating_point() and not self.is_exact:
            points = self.without_copies().points(pixel_centres(self.before))
            grid = torch.from_numpy((2 * points / self.after[::-1] - 1).astype(np.float32))
            restored = sampled_planes(planes, grid.to(planes.device))
        else:
            restored = planes[:, rows, columns]
        return restored.masked_fill(rows < 0, fill)


def pixel_centres(shape: Any) -> Array:
    """(H, W, 2) float64 of x and y."""
    centres: Array = np.indices(shape)[::-1].transpose(1, 2, 0) + 0.5
    return centres


def sampled_planes(planes: Tensor, grid: Tensor) -> Tensor:
    """`grid` is (H, W, 2) float32 of x and y, from −1 to 1 across `planes`, which are (K, h, w) floats."""
    sampled = functional.grid_sample(planes[None].float(), grid[None], "bilinear", "border", align_corners=False)
    return sampled[0].to(planes.dtype)

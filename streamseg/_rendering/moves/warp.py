"""Any affine map."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamseg._kernels.warp import trace_back
from streamseg._rendering.moves.move import Affine, Move, trace
from streamseg._typing import Array

if TYPE_CHECKING:
    from streamseg._rendering.smooth import SmoothRaster


class Warp(Move, frozen=True, tag="warp"):
    matrix: Affine
    fill: tuple[float, ...] = (0.0,)

    is_separable = False
    can_cut = True

    def inverse(self) -> "Warp":
        (a, b, c), (d, e, f) = self._backwards().tolist()
        return Warp(self.after, self.before, ((a, b, c), (d, e, f)))

    def affine(self) -> Affine:
        return self.matrix

    def _backwards(self) -> Array:
        """(2, 3) float64."""
        (a, b, c), (d, e, f) = self.matrix
        inverse: Array = np.array([(e, -b, b * f - e * c), (-d, a, d * c - a * f)]) / (a * e - b * d)
        return inverse

    def trace_back(self, ys: Array, xs: Array, rows: Array, columns: Array) -> None:
        trace_back(ys, xs, self._backwards(), rows, columns)

    def pending_on(self, raster: "SmoothRaster", fill: tuple[float, ...], may_overshoot: bool) -> "SmoothRaster":
        return raster.warped(self._backwards(), self.after, fill)

    def undone(self, planes: Tensor, fill: float, align_corners: bool) -> Tensor:
        rows, columns = (torch.from_numpy(own).to(planes.device) for own in trace((self.inverse(),), self.before))
        if planes.is_floating_point():
            points = self.points(np.indices(self.before)[::-1].transpose(1, 2, 0) + 0.5)
            grid = torch.from_numpy((2 * points / self.after[::-1] - 1).astype(np.float32))
            restored = sampled_planes(planes, grid.to(planes.device))
        else:
            restored = planes[:, rows, columns]
        return restored.masked_fill(rows < 0, fill)


def sampled_planes(planes: Tensor, grid: Tensor) -> Tensor:
    """`grid` is (H, W, 2) float32 of x and y, from −1 to 1 across `planes`, which are (K, h, w) floats."""
    sampled = functional.grid_sample(planes[None].float(), grid[None], "bilinear", "border", align_corners=False)
    return sampled[0].to(planes.dtype)

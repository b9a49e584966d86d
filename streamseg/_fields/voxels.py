"""A batch's voxels."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from streamseg._fields.points import Points
from streamseg._rendering.grid import Grid


@dataclass(eq=False)  # not frozen, since Lightning could then not cast it
class Voxels:
    """All samples' voxels, each sample's in the order of their first points.

    Attributes:
        coords: (M, 4) int32: sample, z, y, x.
        counts: (M,) int32: the points that each holds.
        point_voxels: (N,) int32: the row of each of `batch.points`' voxels, also if that was full; −1 for none.
        dropped: Points that are in no voxel, by cause: "out_of_range", "too_many_voxels" and "voxel_full".
    """

    coords: Tensor
    counts: Tensor
    point_voxels: Tensor
    dropped: Mapping[str, int]
    _features: Tensor
    _points: Points
    grid: Grid

    @property
    def features(self) -> Tensor:
        """(M, max_num_points, F) float32: each voxel's first points, then zeros."""
        if self.is_dynamic:
            raise AttributeError("dynamic voxels store no points; use mean(), max(), or point_voxels with batch.points")
        return self._features

    @property
    def is_dynamic(self) -> bool:
        """Whether a cap was −1, so that there are no `features`."""
        return self.grid.is_dynamic

    @property
    def grid_shape(self) -> tuple[int, int, int]:
        """Cells along z, y and x, as `coords` has them."""
        x, y, z = self.grid.cells
        return z, y, x

    def __len__(self) -> int:
        return len(self.counts)

    def centers(self) -> Tensor:
        """(M, 3) float32 x, y, z."""
        size, low = (self.coords.new_tensor(values, dtype=torch.float32) for values in (self.grid.size, self.grid.low))
        return (self.coords[:, 1:].flip(1) + 0.5) * size + low

    def mean(self) -> Tensor:
        """(M, F): over the points that each voxel holds."""
        return self._reduced("mean") if self.is_dynamic else self._features.sum(1) / self.counts[:, None]

    def max(self) -> Tensor:
        """(M, F): over the points that each voxel holds, without its zeros."""
        if self.is_dynamic:
            return self._reduced("amax")
        is_empty = torch.arange(self._features.shape[1], device=self.counts.device) >= self.counts[:, None]
        return self._features.masked_fill(is_empty[..., None], -torch.inf).amax(1)

    def majority_labels(self) -> Tensor:
        """(M,) int64: the commonest label among all points in each voxel's cell, and the lowest at a tie.

        Ignored points have no vote, so a voxel is ignored only if all its points are.
        """
        labels, ignore_index = self._points.labels, self._points.ignore_index
        if labels is None:
            raise AttributeError("these points have no labels; give the source labels= or label_column=")
        votes = (self.point_voxels >= 0) & (labels != ignore_index)
        classes, numbers = labels[votes].unique(return_inverse=True)  # type: ignore[no-untyped-call]
        span = max(len(classes), 1)
        pairs, tallies = (self.point_voxels[votes].long() * span + numbers).unique(return_counts=True)
        best = labels.new_zeros(len(self)).scatter_reduce(
            0, pairs // span, tallies * span + span - 1 - pairs % span, "amax"
        )
        choices = torch.cat([classes, labels.new_tensor([ignore_index])])
        return choices[torch.where(best > 0, span - 1 - best % span, -1)]

    def _reduced(self, how: str) -> Tensor:
        is_inside = self.point_voxels >= 0
        values = self._points.features[is_inside]
        rows = self.point_voxels[is_inside].long()[:, None].expand_as(values)
        return values.new_zeros((len(self), values.shape[1])).scatter_reduce(0, rows, values, how, include_self=False)

"""A batch's point clouds."""

from dataclasses import dataclass

import torch
from torch import Tensor

from streamseg._arguments import integer


@dataclass(unsafe_hash=True)  # not frozen, since Lightning could then not cast it
class Points:
    """All samples' points, one cloud after another.

    Attributes:
        features: (N, F) float32, beginning with x, y, z.
        offsets: (B + 1,) int64: sample i has rows offsets[i] to offsets[i + 1] − 1.
        columns: The F names.
        labels, instance_ids: (N,) int64, or None.
        ignore_index: The label of padding, and of points without a class.
        cells: After grid sampling, (N, 3) int32: the x, y and z of the cell in which each point was kept, counted from
            its cloud's lowest. Otherwise None.
    """

    features: Tensor
    offsets: Tensor
    columns: tuple[str, ...]
    labels: Tensor | None
    instance_ids: Tensor | None
    ignore_index: int
    cells: Tensor | None = None

    def split(self, values: Tensor | None = None) -> list[Tensor]:
        """Each sample's rows of `features`, or of any `values` with a row for each point."""
        return list((self.features if values is None else values).split(self.offsets.diff().tolist()))  # type: ignore[no-untyped-call]

    def padded(self, length: int | None = None) -> tuple[Tensor, Tensor, Tensor | None]:
        """`features` (B, L, F) padded with 0, a mask (B, L) that is true on padding, and `labels` (B, L) or None.

        L is `length`, or the most points in a sample. A sample with more raises a ValueError.
        """
        counts = self.offsets.diff()
        length = int(counts.max()) if length is None else integer("length", length, 0)
        if int(counts.max()) > length:
            raise ValueError(f"a sample has {int(counts.max())} points, past length={length}; use subsample_points")
        is_real = torch.arange(length, device=counts.device) < counts[:, None]
        features = self.features.new_zeros((*is_real.shape, self.features.shape[1]))
        features[is_real] = self.features
        if self.labels is None:
            return features, ~is_real, None
        return (
            features,
            ~is_real,
            self.labels.new_full(is_real.shape, self.ignore_index).masked_scatter(is_real, self.labels),
        )

"""The part of a Batch that is about point clouds."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from streamseg._arguments import option
from streamseg._rendering.boxes3d import transform_boxes
from streamseg._structures.cloud import Frame
from streamseg._structures.instances import Instances3d
from streamseg._structures.meta import History
from streamseg._structures.points import Points
from streamseg._structures.restore import with_fill
from streamseg._structures.voxels import Voxels


class PointFields:
    _fields: dict[str, Any]
    _histories: list[History]

    def _field(self, name: str) -> Any:
        raise NotImplementedError

    @property
    def points(self) -> Points:
        """All clouds in one: `features` (N, F), `offsets` and `labels`. `split` and `padded` give other forms."""
        points: Points = self._field("points")
        return points

    @property
    def voxels(self) -> Voxels:
        """`features` (M, P, F), `coords` (M, 4) as sample, z, y, x, `counts` (M,), and more."""
        voxels: Voxels = self._field("voxels")
        return voxels

    @property
    def instances3d(self) -> list[Instances3d]:
        """Each sample's 3D boxes."""
        instances: list[Instances3d] = self._field("instances3d")
        return instances

    @property
    def lidar_to_image(self) -> Tensor:
        """(B, 3, 4) float32: takes a point (x, y, z, 1) as it is now to (u, v, 1) × depth in the batch's pixels."""
        matrices: Tensor = self._field("lidar_to_image")
        return matrices

    @property
    def original_point_labels(self) -> list[Tensor]:
        """Each sample's (N,) int64 labels for all points of its file, for scoring what `restore_points` returns."""
        labels = [frame.original_labels for frame in self._frames()]
        if any(own is None for own in labels):
            raise AttributeError("this batch has no original_point_labels: its source has none, or a map replaced them")
        return [torch.tensor(own, device=self.points.features.device) for own in labels]

    def restore_points(
        self, prediction: Tensor, *, per: Literal["voxel", "point"] | None = None, fill: float | None = None
    ) -> list[Tensor]:
        """Give every point of each original file its prediction, in the file's order.

        Args:
            prediction: (M, …) for the batch's voxels, or (N, …) for its points.
            per: Which of the two it is. By default, "voxel" if the batch has voxels.
            fill: For points that were dropped or got no voxel: by default 0, or `ignore_index` for integers.
        """
        points = self.points
        per = option("per", per or ("voxel" if "voxels" in self._fields else "point"), ("voxel", "point"))
        rows = len(self.voxels) if per == "voxel" else len(points.features)
        if len(prediction) != rows:
            raise ValueError(f"expected a row for each of {rows} {per}s, got {tuple(prediction.shape)}; see per=")
        prediction, fill = with_fill(prediction, fill, points.ignore_index)
        sources = self.voxels.point_voxels if per == "voxel" else torch.arange(rows)
        restored = []
        for frame, own in zip(self._frames(), points.split(sources.to(prediction.device)), strict=True):
            if frame.indices is None:
                raise ValueError("cannot restore: a map changed the number of points; use sample.select_points there")
            targets = torch.tensor(frame.indices, device=prediction.device)
            is_known = (targets >= 0) & (own >= 0)
            restored.append(prediction.new_full((frame.original_count, *prediction.shape[1:]), fill))
            restored[-1][targets[is_known]] = prediction[own[is_known]]
        return restored

    def restore_boxes3d(self, boxes: Tensor | Sequence[Tensor]) -> list[Tensor]:
        """Undo flips, turns, scaling and shifts on each sample's (N, 7 or 9) boxes. They stay about `meta.origin`."""
        if len(boxes) != len(self._histories) or any(one.shape[1:] not in ((7,), (9,)) for one in boxes):
            raise ValueError(f"expected a tensor (N, 7 or 9) for each of {len(self._histories)} samples")
        return [
            torch.from_numpy(transform_boxes(one.float().numpy(force=True), np.linalg.inv(frame.matrix))).to(one.device)
            for one, frame in zip(boxes, self._frames(), strict=True)
        ]

    def _frames(self) -> list[Frame]:
        self._field("points")
        return [history.frame for history in self._histories if history.frame is not None]

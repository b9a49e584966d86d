"""Steps that choose among a cloud's points, and the request to voxelize them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamseg._arguments import integer
from streamseg._rendering.grid import Grid, checked_range
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.step import FixedStep, Step
from streamseg._structures.sample import Sample


@dataclass(frozen=True)
class FilterRange(FixedStep):
    """Keep the points strictly inside (x_min, y_min, z_min, x_max, y_max, z_max); boxes go by centre x and y."""

    point_cloud_range: Sequence[float]

    def __post_init__(self) -> None:
        self._set(point_cloud_range=checked_range(self.point_cloud_range))

    def apply(self, sample: Sample) -> Sample:
        cloud, (low, high) = sample._movable_cloud(), np.array(self.point_cloud_range, np.float32).reshape(2, 3)
        x, y, z = ((cloud.points[:, axis] > low[axis]) & (cloud.points[:, axis] < high[axis]) for axis in range(3))
        kept = cloud.selected(np.flatnonzero(x & y & z))
        dropped = {"out_of_range": len(cloud.points) - len(kept.points)}
        if cloud.instances is not None:
            centres = cloud.instances.boxes[:, :2]
            is_inside = ((centres > low[:2]) & (centres < high[:2])).all(1)
            kept = kept._replace(instances=cloud.instances[is_inside])
            dropped["boxes_out_of_range"] = int((~is_inside).sum())
        return sample._with_cloud(kept, **dropped)


@dataclass(frozen=True)
class FilterCameraView(FixedStep):
    """Keep the points that the camera sees: in the sample's image as it is now, or else in the original one."""

    def apply(self, sample: Sample) -> Sample:
        cloud, matrix, geometry = sample._movable_cloud(), sample.lidar_to_image, sample._geometry
        shape = geometry.shape if geometry else cloud.frame.camera and cloud.frame.camera.image_shape
        if matrix is None or shape is None:
            raise sample._error("filter_camera_view needs a calibration and an image's size; is the image missing?")
        x, y, z = cloud.points[:, :3].T.astype(np.float64, order="C")
        u, v, depth = (a * x + b * y + c * z + d for a, b, c, d in matrix.tolist())
        rows = np.flatnonzero((depth > 0) & (u >= 0) & (v >= 0) & (u < shape[1] * depth) & (v < shape[0] * depth))
        if geometry is not None and geometry.is_padded:
            pixels = [
                np.minimum((w[rows] / depth[rows]).astype(np.int64), n - 1) for w, n in zip((v, u), shape, strict=True)
            ]
            rows = rows[~geometry.padding()[pixels[0], pixels[1]]]
        return sample._with_cloud(cloud.selected(rows), out_of_view=len(depth) - len(rows))


@dataclass(frozen=True)
class ShufflePoints(Step):
    """Put the points in random order, so that voxelization's caps favour none."""

    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        cloud = sample._movable_cloud()
        return sample._with_cloud(cloud.selected(Draws(occasion.sample).generator().permutation(len(cloud.points))))


@dataclass(frozen=True)
class SubsamplePoints(Step):
    """Keep at most `n` points, chosen uniformly, in their order. None is repeated."""

    n: int

    is_random = True

    def __post_init__(self) -> None:
        integer("n", self.n, 1)

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        cloud = sample._movable_cloud()
        if len(cloud.points) <= self.n:
            return sample
        rows = np.sort(Draws(occasion.sample).generator().choice(len(cloud.points), self.n, replace=False))
        return sample._with_cloud(cloud.selected(rows), subsampled=len(cloud.points) - self.n)


@dataclass(frozen=True)
class Voxelize(FixedStep):
    """Give the batch `voxels`, as `ss.Voxelization` makes them. It comes after all other point steps.

    Args:
        voxel_size: (x, y, z).
        point_cloud_range: (x_min, y_min, z_min, x_max, y_max, z_max).
        max_num_points, max_voxels: Caps for each voxel and each cloud. With either at −1, neither holds.
    """

    voxel_size: Sequence[float]
    point_cloud_range: Sequence[float]
    max_num_points: int
    max_voxels: int
    _grid: Grid = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        grid = Grid.of(self.voxel_size, self.point_cloud_range, self.max_num_points, self.max_voxels)
        self._set(_grid=grid, voxel_size=grid.size, point_cloud_range=checked_range(self.point_cloud_range))

    def apply(self, sample: Sample) -> Sample:
        return sample._with_cloud(sample._movable_cloud()._replace(grid=self._grid))

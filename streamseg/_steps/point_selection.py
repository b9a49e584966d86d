"""Steps that choose among a cloud's points, and the request to voxelize them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamseg._arguments import integer
from streamseg._rendering.grid import Grid, checked_range
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.step import FixedStep, Need, Step
from streamseg._structures.sample import Sample


@dataclass(frozen=True)
class FilterRange(FixedStep):
    """Keep the points strictly inside (x_min, y_min, z_min, x_max, y_max, z_max); boxes go by centre x and y."""

    point_cloud_range: Sequence[float]

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(point_cloud_range=checked_range(self.point_cloud_range))

    def apply(self, sample: Sample) -> Sample:
        cloud, (low, high) = sample.movable_cloud(), np.array(self.point_cloud_range, np.float32).reshape(2, 3)
        x, y, z = ((cloud.points[:, axis] > low[axis]) & (cloud.points[:, axis] < high[axis]) for axis in range(3))
        if (instances := cloud.instances) is not None:
            is_inside = ((instances.boxes[:, :2] > low[:2]) & (instances.boxes[:, :2] < high[:2])).all(1)
            sample = sample.with_field("cloud", replace(cloud, instances=instances[is_inside]))
            sample = sample.with_dropped(boxes_out_of_range=int((~is_inside).sum()))
        return sample.chosen_points(np.flatnonzero(x & y & z), "out_of_range")


@dataclass(frozen=True)
class FilterCameraView(FixedStep):
    """Keep the points that the camera sees: in the sample's image as it is now, or else in the original one."""

    needs = Need.MOVABLE_CLOUD

    def apply(self, sample: Sample) -> Sample:
        cloud, matrix, geometry = sample.movable_cloud(), sample.lidar_to_image, sample.geometry
        shape = geometry.shape if geometry else cloud.provenance.camera and cloud.provenance.camera.image_shape
        if matrix is None or shape is None:
            raise sample.error("filter_camera_view needs a calibration and an image's size; is the image missing?")
        x, y, z = cloud.points[:, :3].T.astype(np.float64, order="C")
        u, v, depth = (a * x + b * y + c * z + d for a, b, c, d in matrix.tolist())
        rows = np.flatnonzero((depth > 0) & (u >= 0) & (v >= 0) & (u < shape[1] * depth) & (v < shape[0] * depth))
        if geometry is not None and geometry.is_padded:
            pixels = [
                np.minimum((w[rows] / depth[rows]).astype(np.int64), n - 1) for w, n in zip((v, u), shape, strict=True)
            ]
            rows = rows[~geometry.padding()[pixels[0], pixels[1]]]
        return sample.chosen_points(rows, "out_of_view")


@dataclass(frozen=True)
class ShufflePoints(Step):
    """Put the points in random order, so that voxelization's caps favour none."""

    needs = Need.MOVABLE_CLOUD
    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        cloud = sample.movable_cloud()
        return sample.chosen_points(Draws(occasion.sample).generator().permutation(len(cloud.points)))


@dataclass(frozen=True)
class SubsamplePoints(Step):
    """Keep at most `n` points, chosen uniformly, in their order. None is repeated."""

    n: int

    needs = Need.MOVABLE_CLOUD
    is_random = True

    def __post_init__(self) -> None:
        integer("n", self.n, 1)

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        cloud = sample.movable_cloud()
        if len(cloud.points) <= self.n:
            return sample
        rows = np.sort(Draws(occasion.sample).generator().choice(len(cloud.points), self.n, replace=False))
        return sample.chosen_points(rows, "subsampled")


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

    needs = bars = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        grid = Grid.of(self.voxel_size, self.point_cloud_range, self.max_num_points, self.max_voxels)
        self._set(_grid=grid, voxel_size=grid.size, point_cloud_range=checked_range(self.point_cloud_range))

    def apply(self, sample: Sample) -> Sample:
        return sample.with_field("cloud", replace(sample.movable_cloud(), grid=self._grid))

"""Steps that choose among a cloud's points, and the request to voxelize them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamseg._arguments import integer, probability
from streamseg._rendering.grid import Grid, checked_range
from streamseg._rendering.points import shuffled_rows
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.step import FixedStep, Need, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Array


@dataclass(frozen=True)
class FilterRange(FixedStep):
    """Keep the points strictly inside (x_min, y_min, z_min, x_max, y_max, z_max); boxes go by centre x and y."""

    point_cloud_range: Sequence[float]

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(point_cloud_range=checked_range(self.point_cloud_range))

    def apply(self, sample: Sample) -> Sample:
        cloud, bounds = sample.movable_cloud(), np.array(self.point_cloud_range, np.float32)
        if (instances := cloud.instances) is not None:
            (left, front, _, right, back, _), centres = bounds.tolist(), instances.boxes[:, :2].tolist()
            rows = [row for row, (x, y) in enumerate(centres) if left < x < right and front < y < back]
            if lost := len(centres) - len(rows):
                sample = sample.with_field("cloud", cloud.having(instances=instances[np.array(rows, np.intp)]))
                sample = sample.with_dropped(boxes_out_of_range=lost)
        return sample.chosen_points(cloud.work.within(bounds), "out_of_range")


@dataclass(frozen=True)
class FilterCameraView(FixedStep):
    """Keep the points that the camera sees: in the sample's image as it is now, or else in the original one."""

    needs = Need.MOVABLE_CLOUD

    def apply(self, sample: Sample) -> Sample:
        cloud, matrix, geometry = sample.movable_cloud(), sample.lidar_to_image, sample.geometry
        shape = geometry.shape if geometry else cloud.provenance.camera and cloud.provenance.camera.image_shape
        if matrix is None or shape is None:
            raise sample.error("filter_camera_view needs a calibration and an image's size; is the image missing?")
        rows = cloud.work.seen(matrix, shape)
        if geometry is not None and geometry.is_padded:
            x, y, z = cloud.work.chosen(rows).rendered()[:, :3].T.astype(np.float64)
            u, v, depth = (a * x + b * y + c * z + d for a, b, c, d in matrix.tolist())
            pixels = [np.minimum((w / depth).astype(np.int64), n - 1) for w, n in zip((v, u), shape, strict=True)]
            rows = rows[~geometry.padding()[pixels[0], pixels[1]]]
        return sample.chosen_points(rows, "out_of_view")


def _shuffled(count: int, occasion: Occasion) -> Array:
    """The permutation that `Draws.generator` would give."""
    draws, top = Draws(occasion.sample), (1 << 64) - 1
    return shuffled_rows(count, draws.integer(0, top) << 64 | draws.integer(0, top))


@dataclass(frozen=True)
class ShufflePoints(Step):
    """Put the points in random order, so that voxelization's caps favour none."""

    needs = Need.MOVABLE_CLOUD
    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        count = sample.movable_cloud().point_count
        return sample.chosen_points(_shuffled(count, occasion))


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
        if cloud.point_count <= self.n:
            return sample
        rows = np.sort(Draws(occasion.sample).generator().choice(cloud.point_count, self.n, replace=False))
        return sample.chosen_points(rows, "subsampled")


@dataclass(frozen=True)
class DropPoints(Step):
    """Leave out this share of the points, chosen uniformly. The others keep their order."""

    share: float

    needs = Need.MOVABLE_CLOUD
    is_random = True

    def __post_init__(self) -> None:
        probability("share", self.share)

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        count = sample.movable_cloud().point_count
        order = _shuffled(count, occasion)
        return sample.chosen_points(np.flatnonzero(order < int(count * (1 - self.share))), "subsampled")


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
        return sample.with_field("cloud", sample.movable_cloud().having(grid=self._grid))

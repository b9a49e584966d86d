"""mmdetection3d's pipelines. They end in `voxelize`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike


class Grid(NamedTuple):
    """A model's voxels, and the steps that end its recipes."""

    voxel_size: tuple[float, float, float]
    bounds: tuple[float, ...]
    max_points: int
    train_voxels: int
    test_voxels: int

    def for_training(self, pipe: Pipe[Sample]) -> Pipe[Sample]:
        pipe = pipe.filter_range(self.bounds).shuffle_points()
        return pipe.voxelize(self.voxel_size, self.bounds, self.max_points, self.train_voxels)

    def for_testing(self, pipe: Pipe[Sample]) -> Pipe[Sample]:
        return pipe.filter_range(self.bounds).voxelize(self.voxel_size, self.bounds, self.max_points, self.test_voxels)


_PILLARS = Grid((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 32, 16000, 40000)
_SECOND = Grid((0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5, 16000, 40000)
CENTERPOINT = Grid((0.1, 0.1, 0.2), (-51.2, -51.2, -5, 51.2, 51.2, 3), 10, 90000, 120000)
# For each class: how many a scene should have, and the fewest points of a pasted one.
_PILLARS_PASTES = {"Car": (15, 0), "Pedestrian": (15, 0), "Cyclist": (15, 0)}
_SECOND_PASTES = {"Car": (12, 5), "Pedestrian": (6, 10), "Cyclist": (6, 10)}


def pointpillars_train(pipe: Pipe[Sample], *, store: PathLike | None = None) -> Pipe[Sample]:
    """KITTI: cut to the camera's view, paste up to 15 a class from `store`, flip, turn, scale, filter, shuffle."""
    pipe = _pasted(pipe.decode().filter_camera_view(), store, _PILLARS_PASTES)
    return _PILLARS.for_training(pipe.random_flip_points().random_rotate_points().random_scale_points())


def second_train(pipe: Pipe[Sample], *, store: PathLike | None = None) -> Pipe[Sample]:
    """As `pointpillars_train` on SECOND's grid, with 12 cars, 6 pedestrians and 6 cyclists, each then perturbed.

    A pasted car has at least 5 points, and a pedestrian or a cyclist 10.
    """
    pipe = _pasted(pipe.decode().filter_camera_view(), store, _SECOND_PASTES).perturb_objects()
    return _SECOND.for_training(pipe.random_flip_points().random_rotate_points().random_scale_points())


def centerpoint_train(
    pipe: Pipe[Sample], *, store: PathLike | None = None, counts: Mapping[str, int] | None = None
) -> Pipe[Sample]:
    """nuScenes: paste `counts` from `store`, turn, scale, flip y and x, filter, shuffle.

    A fifth column of ring numbers becomes the key frame's time lag, 0. It merges no earlier sweeps, but keeps the
    lags in a file that has them.
    """
    if (store is None) != (counts is None):
        raise ValueError("pasting takes both store= and counts=")
    pipe = pipe.decode() if store is None or counts is None else pipe.decode().paste_objects(store, counts)
    pipe = pipe.map(_ring_to_time).random_rotate_points((-0.3925, 0.3925)).random_scale_points()
    return CENTERPOINT.for_training(pipe.random_flip_points(axis="y").random_flip_points(axis="x"))


def pointpillars_test(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """KITTI: cut to the camera's view and to the range."""
    return _PILLARS.for_testing(pipe.decode().filter_camera_view())


def second_test(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """As `pointpillars_test`, on SECOND's grid."""
    return _SECOND.for_testing(pipe.decode().filter_camera_view())


def centerpoint_test(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """nuScenes: cut to the range. The fifth column is as in `centerpoint_train`."""
    return CENTERPOINT.for_testing(pipe.decode().map(_ring_to_time))


def _pasted(pipe: Pipe[Sample], store: PathLike | None, pastes: dict[str, tuple[int, int]]) -> Pipe[Sample]:
    if store is None:
        return pipe
    names = [name for name in pastes if name.lower() in map(str.lower, pipe.class_names or pastes)]
    counts, min_points = ({name: pastes[name][column] for name in names} for column in (0, 1))
    return pipe.paste_objects(store, counts, min_points=min_points)


def _ring_to_time(sample: Sample) -> Sample:
    cloud = sample.movable_cloud()
    if cloud.provenance.columns[4:] != ("ring",):
        return sample
    # A .pcd.bin does not say what its fifth column is. Rings are whole numbers, and lags are fractions of a second.
    last = cloud.points[:, 4]
    if last.any() and not (last != np.rint(last)).any():
        cloud = replace(cloud, points=cloud.points * np.array([1, 1, 1, 1, 0], np.float32))
    return sample.with_field("cloud", cloud.with_provenance(columns=(*cloud.provenance.columns[:4], "time")))

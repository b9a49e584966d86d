"""mmdetection3d's pipelines. They end in `voxelize`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike

_PILLARS = (0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 32
_SECOND = (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5
_CENTERPOINT = (0.1, 0.1, 0.2), (-51.2, -51.2, -5, 51.2, 51.2, 3), 10
# For each class: how many a scene should have, and the fewest points of a pasted one.
_PILLARS_PASTES = {"Car": (15, 0), "Pedestrian": (15, 0), "Cyclist": (15, 0)}
_SECOND_PASTES = {"Car": (12, 5), "Pedestrian": (6, 10), "Cyclist": (6, 10)}
_Setting = tuple[tuple[float, ...], tuple[float, ...], int]


def pointpillars_train(pipe: Pipe[Sample], *, store: PathLike | None = None) -> Pipe[Sample]:
    """KITTI: cut to the camera's view, paste up to 15 a class from `store`, flip, turn, scale, filter, shuffle."""
    pipe = _pasted(pipe.decode().filter_camera_view(), store, _PILLARS_PASTES)
    return _for_training(pipe.random_flip_points().random_rotate_points().random_scale_points(), _PILLARS, 16000)


def second_train(pipe: Pipe[Sample], *, store: PathLike | None = None) -> Pipe[Sample]:
    """As `pointpillars_train` on SECOND's grid, with 12 cars, 6 pedestrians and 6 cyclists, each then perturbed.

    A pasted car has at least 5 points, and a pedestrian or a cyclist 10.
    """
    pipe = _pasted(pipe.decode().filter_camera_view(), store, _SECOND_PASTES).perturb_objects()
    return _for_training(pipe.random_flip_points().random_rotate_points().random_scale_points(), _SECOND, 16000)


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
    return _for_training(pipe.random_flip_points(axis="y").random_flip_points(axis="x"), _CENTERPOINT, 90000)


def pointpillars_test(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """KITTI: cut to the camera's view and to the range."""
    return pipe.decode().filter_camera_view().filter_range(_PILLARS[1]).voxelize(*_PILLARS, 40000)


def second_test(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """As `pointpillars_test`, on SECOND's grid."""
    return pipe.decode().filter_camera_view().filter_range(_SECOND[1]).voxelize(*_SECOND, 40000)


def centerpoint_test(pipe: Pipe[Sample]) -> Pipe[Sample]:
    """nuScenes: cut to the range. The fifth column is as in `centerpoint_train`."""
    return pipe.decode().map(_ring_to_time).filter_range(_CENTERPOINT[1]).voxelize(*_CENTERPOINT, 120000)


def _pasted(pipe: Pipe[Sample], store: PathLike | None, pastes: dict[str, tuple[int, int]]) -> Pipe[Sample]:
    if store is None:
        return pipe
    names = [name for name in pastes if name.lower() in map(str.lower, pipe.class_names or pastes)]
    counts, min_points = ({name: pastes[name][column] for name in names} for column in (0, 1))
    return pipe.paste_objects(store, counts, min_points=min_points)


def _for_training(pipe: Pipe[Sample], setting: _Setting, max_voxels: int) -> Pipe[Sample]:
    return pipe.filter_range(setting[1]).shuffle_points().voxelize(*setting, max_voxels)


def _ring_to_time(sample: Sample) -> Sample:
    cloud = sample.movable_cloud()
    if cloud.provenance.columns[4:] != ("ring",):
        return sample
    # A .pcd.bin does not say what its fifth column is. Rings are whole numbers, and lags are fractions of a second.
    last = cloud.points[:, 4]
    if last.any() and not (last != np.rint(last)).any():
        cloud = replace(cloud, points=cloud.points * np.array([1, 1, 1, 1, 0], np.float32))
    return sample.with_field("cloud", cloud.with_provenance(columns=(*cloud.provenance.columns[:4], "time")))

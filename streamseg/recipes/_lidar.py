"""mmdetection3d's pipelines. They end in `voxelize`."""

from collections.abc import Mapping

import numpy as np

from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike

_PILLARS = (0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 32
_SECOND = (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), 5
_CENTERPOINT = (0.1, 0.1, 0.2), (-51.2, -51.2, -5, 51.2, 51.2, 3), 10
_Setting = tuple[tuple[float, ...], tuple[float, ...], int]


def pointpillars_train(pipe: Pipe[Sample], *, store: PathLike | None = None) -> Pipe[Sample]:
    """KITTI: cut to the camera's view, paste up to 15 a class from `store`, flip, turn, scale, filter, shuffle."""
    pipe = _pasted(pipe.decode().filter_camera_view(), store, {"Car": 15, "Pedestrian": 15, "Cyclist": 15})
    return _for_training(pipe.random_flip_points().random_rotate_points().random_scale_points(), _PILLARS, 16000)


def second_train(pipe: Pipe[Sample], *, store: PathLike | None = None) -> Pipe[Sample]:
    """As `pointpillars_train` on SECOND's grid, with 12 cars, 6 pedestrians and 6 cyclists, each then perturbed."""
    pipe = _pasted(
        pipe.decode().filter_camera_view(), store, {"Car": 12, "Pedestrian": 6, "Cyclist": 6}
    ).perturb_objects()
    return _for_training(pipe.random_flip_points().random_rotate_points().random_scale_points(), _SECOND, 16000)


def centerpoint_train(
    pipe: Pipe[Sample], *, store: PathLike | None = None, counts: Mapping[str, int] | None = None
) -> Pipe[Sample]:
    """nuScenes: paste `counts` from `store`, turn, scale, flip y and x, filter, shuffle.

    A fifth column named "ring" becomes the key frame's time lag, 0. Earlier sweeps are not merged in.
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


def _pasted(pipe: Pipe[Sample], store: PathLike | None, counts: dict[str, int]) -> Pipe[Sample]:
    own = {name: count for name, count in counts.items() if name.lower() in map(str.lower, pipe.class_names or counts)}
    return pipe if store is None else pipe.paste_objects(store, own)


def _for_training(pipe: Pipe[Sample], setting: _Setting, max_voxels: int) -> Pipe[Sample]:
    return pipe.filter_range(setting[1]).shuffle_points().voxelize(*setting, max_voxels)


def _ring_to_time(sample: Sample) -> Sample:
    cloud = sample._movable_cloud()
    if cloud.frame.columns[4:] != ("ring",):
        return sample
    points = cloud.points * np.array([1, 1, 1, 1, 0], np.float32)
    return sample._with_cloud(
        cloud._replace(points=points, frame=cloud.frame._replace(columns=(*cloud.frame.columns[:4], "time")))
    )

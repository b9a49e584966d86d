"""mmdetection3d's pipelines for nuScenes. They end in `voxelize`."""

from typing import Literal, NamedTuple

import numpy as np

from streamseg._arguments import option
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike

Model = Literal["centerpoint", "centerpoint_fine", "centerpoint_pillars", "pointpillars"]


class _Setting(NamedTuple):
    voxel_size: tuple[float, float, float]
    reach: float
    max_points: int
    train_voxels: int
    test_voxels: int

    @property
    def bounds(self) -> tuple[float, ...]:
        return -self.reach, -self.reach, -5, self.reach, self.reach, 3


_SETTINGS = {
    "centerpoint": _Setting((0.1, 0.1, 0.2), 51.2, 10, 90000, 120000),
    "centerpoint_fine": _Setting((0.075, 0.075, 0.2), 54, 10, 90000, 120000),
    "centerpoint_pillars": _Setting((0.2, 0.2, 8), 51.2, 20, 30000, 40000),
    "pointpillars": _Setting((0.25, 0.25, 8), 50, 64, 30000, 40000),
}
# How many of each class a scene should have, in the order in which they are pasted.
_PASTES = {"car": 2, "truck": 3, "construction_vehicle": 7, "bus": 4, "trailer": 6, "barrier": 2}
_PASTES |= {"motorcycle": 6, "bicycle": 6, "pedestrian": 2, "traffic_cone": 2}


def nuscenes_train(pipe: Pipe[Sample], model: Model = "centerpoint", *, store: PathLike | None = None) -> Pipe[Sample]:
    """For `sources.nuscenes`: paste from `store`, turn, scale, flip, filter, shuffle.

    CenterPoint flips y and x. PointPillars flips only y, takes no intensity, and learns no box without a LiDAR point.
    """
    setting, pipe = _SETTINGS[option("model", model, _SETTINGS)], pipe.decode()
    if model == "pointpillars":
        pipe = pipe.map(_without_unseen_boxes)
    if store is not None:
        counts = {name: count for name, count in _PASTES.items() if name in (pipe.class_names or _PASTES)}
        pipe = pipe.paste_objects(store, counts, min_points=dict.fromkeys(counts, 5))
    pipe = pipe.random_rotate_points((-0.3925, 0.3925)).random_scale_points().random_flip_points(axis="y")
    pipe = pipe.select_columns(["time"]) if model == "pointpillars" else pipe.random_flip_points(axis="x")
    pipe = pipe.filter_range(setting.bounds).shuffle_points()
    return pipe.voxelize(setting.voxel_size, setting.bounds, setting.max_points, setting.train_voxels)


def nuscenes_test(pipe: Pipe[Sample], model: Model = "centerpoint") -> Pipe[Sample]:
    """For `sources.nuscenes`: cut to the model's range, with its columns and its larger cap on voxels."""
    setting, pipe = _SETTINGS[option("model", model, _SETTINGS)], pipe.decode()
    pipe = (pipe.select_columns(["time"]) if model == "pointpillars" else pipe).filter_range(setting.bounds)
    return pipe.voxelize(setting.voxel_size, setting.bounds, setting.max_points, setting.test_voxels)


def _without_unseen_boxes(sample: Sample) -> Sample:
    cloud = sample.movable_cloud()
    if (found := cloud.instances) is None or "num_lidar_pts" not in found.fields:
        return sample
    is_unseen = found.num_lidar_pts == 0
    cloud = cloud.having(
        instances=found[~is_unseen], obstacles=np.vstack([cloud.other_boxes, found.boxes[is_unseen, :7]])
    )
    return sample.with_field("cloud", cloud).with_dropped(empty_boxes=int(is_unseen.sum()))

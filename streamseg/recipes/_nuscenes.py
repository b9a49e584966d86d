"""mmdetection3d's pipelines for nuScenes. They end in `voxelize`."""

from typing import Literal

import numpy as np

from streamseg._arguments import option
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.recipes._lidar import CENTERPOINT, Grid

Model = Literal["centerpoint", "centerpoint_fine", "centerpoint_pillars", "pointpillars"]

_GRIDS = {
    "centerpoint": CENTERPOINT,
    "centerpoint_fine": Grid((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 10, 90000, 120000),
    "centerpoint_pillars": Grid((0.2, 0.2, 8), CENTERPOINT.bounds, 20, 30000, 40000),
    "pointpillars": Grid((0.25, 0.25, 8), (-50, -50, -5, 50, 50, 3), 64, 30000, 40000),
}
# How many of each class a scene should have, in the order in which they are pasted.
_PASTES = {"car": 2, "truck": 3, "construction_vehicle": 7, "bus": 4, "trailer": 6, "barrier": 2}
_PASTES |= {"motorcycle": 6, "bicycle": 6, "pedestrian": 2, "traffic_cone": 2}


def nuscenes_train(pipe: Pipe[Sample], model: Model = "centerpoint", *, store: PathLike | None = None) -> Pipe[Sample]:
    """For `sources.nuscenes`: paste from `store`, turn, scale, flip, filter, shuffle.

    CenterPoint flips y and x. PointPillars flips only y, takes no intensity, and learns no box without a LiDAR point.
    """
    grid, pipe = _GRIDS[option("model", model, _GRIDS)], pipe.decode()
    if model == "pointpillars":
        pipe = pipe.map(_without_unseen_boxes)
    if store is not None:
        counts = {name: count for name, count in _PASTES.items() if name in (pipe.class_names or _PASTES)}
        pipe = pipe.paste_objects(store, counts, min_points=dict.fromkeys(counts, 5))
    pipe = pipe.random_rotate_points((-0.3925, 0.3925)).random_scale_points().random_flip_points(axis="y")
    pipe = pipe.select_columns(["time"]) if model == "pointpillars" else pipe.random_flip_points(axis="x")
    return grid.for_training(pipe)


def nuscenes_test(pipe: Pipe[Sample], model: Model = "centerpoint") -> Pipe[Sample]:
    """For `sources.nuscenes`: cut to the model's range, with its columns and its larger cap on voxels."""
    grid, pipe = _GRIDS[option("model", model, _GRIDS)], pipe.decode()
    return grid.for_testing(pipe.select_columns(["time"]) if model == "pointpillars" else pipe)


def _without_unseen_boxes(sample: Sample) -> Sample:
    cloud = sample.movable_cloud()
    if (found := cloud.instances) is None or "num_lidar_pts" not in found.fields:
        return sample
    is_unseen = found.num_lidar_pts == 0
    cloud = cloud.having(
        instances=found[~is_unseen], obstacles=np.vstack([cloud.other_boxes, found.boxes[is_unseen, :7]])
    )
    return sample.with_field("cloud", cloud).with_dropped(empty_boxes=int(is_unseen.sum()))

"""A sample's points, and all that moves with them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamseg._formats.points import MILLIMETRE_RANGE, Origin, default_columns
from streamseg._kernels.points import transform_points
from streamseg._rendering.boxes3d import transform_boxes
from streamseg._rendering.grid import Grid
from streamseg._structures.instances import Instances3d
from streamseg._typing import Array, Shape


class Camera(NamedTuple):
    """In the original frames. `projection`, (3, 4), takes the camera's frame to pixels times depth."""

    lidar_to_camera: Array
    projection: Array
    image_shape: Shape | None


class Frame(NamedTuple):
    """Where a cloud came from, which is all that a batch needs to restore predictions.

    Attributes:
        matrix: (4, 4) float64, from the original points to the present ones.
        indices: (N,) each point's row in the file, or −1 if it was pasted. None once a map has lost track.
        original_count, original_labels: Of the file, with the points that were dropped since.
    """

    columns: tuple[str, ...]
    origin: Origin
    matrix: Array
    indices: Array | None
    original_count: int
    original_labels: Array | None
    camera: Camera | None = None
    class_names: tuple[str, ...] | None = None

    def lidar_to_image(self, image_matrix: Array) -> Array | None:
        if self.camera is None:
            return None
        moved: Array = image_matrix @ self.camera.projection @ self.camera.lidar_to_camera @ np.linalg.inv(self.matrix)
        return moved


class Cloud(NamedTuple):
    """Attributes:
    points: (N, F) float32, finite.
    per_point: `labels` and `instance_ids`, (N,) each, where it has them.
    obstacles: (K, 7) boxes of classes that were left out. Nothing is pasted into them.
    grid: What `voxelize` asked for. The work is done when it is batched.
    """

    points: Array
    per_point: dict[str, Array]
    frame: Frame
    instances: Instances3d | None = None
    obstacles: Array = np.empty((0, 7), np.float32)
    grid: Grid | None = None

    @staticmethod
    def of(points: Array, per_point: dict[str, Array], columns: tuple[str, ...], origin: Origin) -> "Cloud":
        indices = np.arange(len(points), dtype=np.int32)
        return Cloud(
            points, per_point, Frame(columns, origin, np.eye(4), indices, len(points), per_point.get("labels"))
        )

    def frozen(self) -> "Cloud":
        for array in (self.points, *self.per_point.values()):
            array.flags.writeable = False
        return self

    def finite(self) -> "Cloud":
        is_finite = np.isfinite(self.points)
        return self if is_finite.all() else self.selected(np.flatnonzero(is_finite.all(1)))

    def selected(self, rows: Array) -> "Cloud":
        indices = None if self.frame.indices is None else self.frame.indices.take(rows)
        per_point = {name: values.take(rows) for name, values in self.per_point.items()}
        return self._replace(
            points=self.points.take(rows, 0), per_point=per_point, frame=self.frame._replace(indices=indices)
        )

    def transformed(self, matrix: Array) -> "Cloud":
        instances = self.instances
        return self._replace(
            points=transform_points(self.points, matrix),
            frame=self.frame._replace(matrix=matrix @ self.frame.matrix),
            instances=None if instances is None else instances.replace(boxes=transform_boxes(instances.boxes, matrix)),
            obstacles=transform_boxes(self.obstacles, matrix),
        )


def replaced_cloud(cloud: Cloud | None, fields: Mapping[str, Any]) -> Cloud | None:
    """`cloud` after `Sample.replace(**fields)`. It may still hold points that are not finite."""
    if "points" in fields and fields["points"] is None:
        cloud = None
    elif "points" in fields:
        cloud = _with_points(cloud, _checked_points(fields["points"]), "point_labels" in fields)
    if cloud is None:
        if any(fields.get(name) is not None for name in ("point_labels", "instances3d", "lidar_to_image")):
            raise ValueError("point_labels, instances3d and lidar_to_image need points")
        return None
    if "point_labels" in fields:
        cloud = _with_labels(cloud, fields["point_labels"])
    if "instances3d" in fields:
        instances = fields["instances3d"]
        if instances is not None and not (
            isinstance(instances, Instances3d) and isinstance(instances.boxes, np.ndarray)
        ):
            raise TypeError(f"instances3d must be ss.Instances3d(boxes, labels, ...) of arrays, got {instances!r:.60}")
        cloud = cloud._replace(instances=instances)
    return cloud


def _checked_points(value: Any) -> Array:
    points = np.asarray(value)
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "uif":
        raise ValueError(
            f"points must be (N, 3 or more) numbers that begin with x, y, z, got {points.shape} {points.dtype}"
        )
    xyz = points[:, :3]
    if points.dtype != np.float32 and np.abs(xyz[np.isfinite(xyz)]).max(initial=0) > MILLIMETRE_RANGE:
        raise ValueError("float32 would lose these coordinates' millimetres; subtract an origin from them first")
    return np.array(points, np.float32, order="C")


def _with_points(cloud: Cloud | None, points: Array, replaces_labels: bool) -> Cloud:
    if cloud is None:
        return Cloud.of(points, {}, default_columns(points.shape[1]), (0.0, 0.0, 0.0))
    frame, width = cloud.frame, points.shape[1]
    frame = frame._replace(columns=(*frame.columns, *(f"column_{n}" for n in range(len(frame.columns), width)))[:width])
    if len(points) == len(cloud.points):
        return cloud._replace(points=points, frame=frame)
    if "labels" in cloud.per_point and not replaces_labels:
        raise ValueError("another number of points needs new point_labels; sample.select_points keeps them aligned")
    return cloud._replace(points=points, per_point={}, frame=frame._replace(indices=None))


def _with_labels(cloud: Cloud, value: Any) -> Cloud:
    per_point = {name: values for name, values in cloud.per_point.items() if name != "labels"}
    if value is not None:
        labels = np.asarray(value)
        if labels.shape != (len(cloud.points),) or (labels.size and labels.dtype.kind not in "bui"):
            raise ValueError(f"point_labels must be ({len(cloud.points)},) integers, got {labels.shape} {labels.dtype}")
        per_point["labels"] = labels.astype(np.int64)
    frame = cloud.frame
    is_whole = frame.indices is not None and np.array_equal(frame.indices, np.arange(frame.original_count))
    return cloud._replace(
        per_point=per_point, frame=frame._replace(original_labels=per_point.get("labels") if is_whole else None)
    )

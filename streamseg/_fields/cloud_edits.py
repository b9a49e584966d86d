"""A cloud after a user's `Sample.replace`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamseg._fields.arrays import to_numpy
from streamseg._fields.cloud import Cloud
from streamseg._fields.instances import Instances3d
from streamseg._fields.provenance import Camera
from streamseg._formats.points import MILLIMETRE_RANGE, XYZ, default_columns
from streamseg._typing import Array

CLOUD_PARTS = frozenset({"points", "point_labels", "instances3d", "lidar_to_image"})


def checked_points(value: Any) -> Array:
    points = np.asarray(value)
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "uif":
        raise ValueError(
            f"points must be (N, 3 or more) numbers that begin with x, y, z, got {points.shape} {points.dtype}"
        )
    xyz = points[:, :3]
    if points.dtype != np.float32 and np.abs(xyz[np.isfinite(xyz)]).max(initial=0) > MILLIMETRE_RANGE:
        raise ValueError("float32 would lose these coordinates' millimetres; subtract an origin from them first")
    return np.array(points, np.float32, order="C")


def rows_chosen(old: Array, new: Array) -> Array | None:
    """For each new point its row in `old`, if the new ones are as many of the old ones at other places."""
    if len(old) != len(new) or not (changed := np.flatnonzero((old[:, :3] != new[:, :3]).any(1))).size:
        return None
    if not (old[:, :3] == new[changed[len(changed) // 2], :3]).all(1).any():  # so that a plain move costs no sort
        return None
    before, after = (np.ascontiguousarray(points[:, :3] + np.float32(0)).view("V12")[:, 0] for points in (old, new))
    order, new_order = np.argsort(before, kind="stable"), np.argsort(after, kind="stable")
    rows = np.empty(len(new), np.intp)
    is_permutation = np.array_equal(before[order], after[new_order])  # then twins keep a row each
    rows[new_order] = order if is_permutation else order[np.searchsorted(before[order], after[new_order]) % len(old)]
    return rows if np.array_equal(before[rows], after) else None


def edited(cloud: Cloud | None, parts: Mapping[str, Any], image_matrix: Array | None) -> Cloud | None:
    """`parts["points"]` is checked already. The result may still hold points that are not finite."""
    if "points" in parts:
        cloud = None if parts["points"] is None else _with_points(cloud, parts["points"], "point_labels" in parts)
    if cloud is None:
        if any(parts.get(name) is not None for name in CLOUD_PARTS):
            raise ValueError("point_labels, instances3d and lidar_to_image need points")
        return None
    if "point_labels" in parts:
        cloud = _with_labels(cloud, parts["point_labels"])
    if "instances3d" in parts:
        boxes = parts["instances3d"]
        if boxes is not None and not (isinstance(boxes, Instances3d) and isinstance(boxes.boxes, np.ndarray)):
            raise TypeError(f"instances3d must be ss.Instances3d(boxes, labels, ...) of arrays, got {boxes!r:.60}")
        cloud = replace(cloud, instances=boxes)
    if "lidar_to_image" in parts:
        cloud = cloud.with_provenance(camera=_camera(cloud, parts["lidar_to_image"], image_matrix))
    return cloud


def _camera(cloud: Cloud, value: Any, image_matrix: Array | None) -> Camera | None:
    if value is None or image_matrix is None:
        return None
    matrix = np.array(value, np.float64)
    if matrix.shape not in ((3, 4), (4, 4)) or not np.isfinite(matrix).all():
        raise ValueError(f"lidar_to_image must be a finite (3, 4) or (4, 4) matrix, got {matrix.shape}")
    return Camera(cloud.provenance.matrix, np.linalg.inv(image_matrix) @ matrix[:3], None)


def _with_points(cloud: Cloud | None, points: Array, replaces_labels: bool) -> Cloud:
    if cloud is None:
        return Cloud.of(points, {}, default_columns(points.shape[1]), (0.0, 0.0, 0.0))
    known, width = cloud.provenance.columns, points.shape[1]
    cloud = cloud.with_provenance(columns=(*known, *(f"column_{n}" for n in range(len(known), width)))[:width])
    if len(points) == len(cloud.points):
        return replace(cloud, points=points)
    if "labels" in cloud.per_point and not replaces_labels:
        raise ValueError("another number of points needs new point_labels; sample.select_points keeps them aligned")
    return replace(cloud, points=points, per_point={}).with_provenance(indices=None)


def _with_labels(cloud: Cloud, value: Any) -> Cloud:
    per_point = {name: values for name, values in cloud.per_point.items() if name != "labels"}
    if value is not None:
        labels = np.asarray(value)
        if labels.shape != (len(cloud.points),) or (labels.size and labels.dtype.kind not in "bui"):
            raise ValueError(f"point_labels must be ({len(cloud.points)},) integers, got {labels.shape} {labels.dtype}")
        per_point["labels"] = labels.astype(np.int64)
    original = per_point.get("labels") if cloud.provenance.is_whole else None
    return replace(cloud, per_point=per_point).with_provenance(original_labels=original)


def with_columns(cloud: Cloud, columns: Mapping[str, Any]) -> Cloud:
    """The result may hold points that are not finite."""
    known = cloud.provenance.columns
    names = (*known, *(name for name in columns if name not in known))
    points = cloud.chosen_columns([*range(len(known)), *[0] * (len(names) - len(known))], names).work.rendered()
    for name, given in columns.items():
        if name in XYZ:
            raise ValueError(f"{name} is a coordinate; move points with sample.replace(points=...)")
        values = to_numpy(given)
        if values.shape not in ((), (len(points),)) or values.dtype.kind not in "buif":
            raise ValueError(f"{name} must be a number or ({len(points)},) numbers, got {values.shape} {values.dtype}")
        points[:, names.index(name)] = values
    return replace(cloud, points=points).with_provenance(columns=names)

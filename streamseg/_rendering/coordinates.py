"""Boxes and keypoints under moves."""

import numpy as np

from streamseg._rendering.moves.move import FAR
from streamseg._typing import Array, Shape

_ALONG = np.linspace(0, 1, 33)
_AROUND = np.array([point for t in _ALONG for point in ((t, 0), (t, 1), (0, t), (1, t))])


def clip_boxes(boxes: Array, shape: Shape) -> Array:
    clipped: Array = np.minimum(np.maximum(boxes, 0), (shape[1], shape[0], shape[1], shape[0]))
    return clipped


def box_areas(boxes: Array) -> Array:
    """0 for a box without width or height."""
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 0)
    areas: Array = sides[:, 0] * sides[:, 1]
    return areas


def box_outlines(boxes: Array) -> Array:
    """(N, M, 2) float64: points along the sides of (N, 4) xyxy boxes, for moves that bend them."""
    points: Array = boxes[:, None, :2] + (boxes[:, None, 2:] - boxes[:, None, :2]) * _AROUND
    return points


def bounds_of(points: Array, shape: Shape) -> Array:
    """(N, 4) xyxy around (N, M, 2) points. Of a set that passes a horizon, only those on the canvas count."""
    is_shown = ((points >= 0) & (points <= shape[::-1])).all(2, keepdims=True)
    counts = is_shown | (np.abs(points).max((1, 2), keepdims=True) < FAR)
    bounds = np.hstack([points.min(1, where=counts, initial=FAR), points.max(1, where=counts, initial=-FAR)])
    return np.where(counts.any(1), bounds, 0)


def polygon_areas(points: Array) -> Array:
    """(N,) from the (N, M, 2) points of `box_outlines`, however they have moved since."""
    ring = np.concatenate([points[:, 0::4], points[:, 3::4], points[:, 1::4][:, ::-1], points[:, 2::4][:, ::-1]], 1)
    x, y = np.moveaxis(ring - ring[:, :1], 2, 0)
    areas: Array = np.abs((x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(1)) / 2
    return areas


def placed_keypoints(keypoints: Array, points: Array, shape: Shape) -> Array:
    """(N, K, 3) float32 of x, y, visibility, at new `points`. One that is unlabelled or off the canvas is (0, 0, 0)."""
    is_kept = (keypoints[..., 2] > 0) & ((points > -1e-3) & (points < (shape[1] + 1e-3, shape[0] + 1e-3))).all(2)
    return np.where(is_kept[..., None], np.dstack([points, keypoints[..., 2]]), 0).astype(np.float32)

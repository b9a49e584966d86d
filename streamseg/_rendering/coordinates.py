"""Boxes and keypoints under an affine matrix, (2, 3) or (3, 3)."""

import numpy as np

from streamseg._typing import Array, Shape


def clip_boxes(boxes: Array, shape: Shape) -> Array:
    clipped: Array = np.minimum(np.maximum(boxes, 0), (shape[1], shape[0], shape[1], shape[0]))
    return clipped


def box_areas(boxes: Array) -> Array:
    """0 for a box without width or height."""
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 0)
    areas: Array = sides[:, 0] * sides[:, 1]
    return areas


def determinant(matrix: Array) -> float:
    """How areas change; negative for a mirror image."""
    return float(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0])


def move_keypoints(keypoints: Array, matrix: Array, shape: Shape) -> Array:
    """(N, K, 3) float32 of x, y, visibility. One that is unlabelled or leaves the canvas is (0, 0, 0)."""
    points = keypoints[..., :2] @ matrix[:2, :2].T + matrix[:2, 2]
    is_kept = (keypoints[..., 2] > 0) & ((points > -1e-3) & (points < (shape[1] + 1e-3, shape[0] + 1e-3))).all(2)
    return np.where(is_kept[..., None], np.dstack([points, keypoints[..., 2]]), 0).astype(np.float32)

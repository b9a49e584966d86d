"""Upright 3D boxes: (x, y, z of the bottom's centre, length, width, height, yaw[, vx, vy]).

x is forward, y left and z up. Yaw is 0 along +x and grows towards +y.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamseg._kernels.points import move_boxes3d
from streamseg._typing import Array


def turn_about_z(radians: float) -> Array:
    """(4, 4), counter-clockwise seen from above."""
    cos, sin = math.cos(radians), math.sin(radians)
    return np.array([cos, -sin, 0.0, 0.0, sin, cos, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0]).reshape(4, 4)


def turn_about(axis: Sequence[float], radians: float) -> Array:
    """(4, 4), counter-clockwise seen from the tip of `axis`, which is (x, y, z) of any length."""
    if not (axis[0] or axis[1]):
        return turn_about_z(radians if axis[2] > 0 else -radians)
    x, y, z = np.divide(axis, math.hypot(*axis))
    cross, matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), np.eye(4)
    matrix[:3, :3] += math.sin(radians) * cross + (1 - math.cos(radians)) * cross @ cross
    return matrix


def scale_of(matrix: Array) -> float:
    """Of a (4, 4) matrix that scales all axes alike."""
    return math.hypot(matrix.item(2), matrix.item(6), matrix.item(10))


def is_upright(matrix: Array) -> bool:
    """Whether a (4, 4) matrix keeps z up, as boxes need."""
    return bool(math.hypot(matrix.item(2), matrix.item(6)) < 1e-9 * matrix.item(10))


def scale_by(x: float, y: float, z: float) -> Array:
    matrix = np.zeros((4, 4))
    matrix[0, 0], matrix[1, 1], matrix[2, 2], matrix[3, 3] = x, y, z, 1
    return matrix


def shift_by(offset: Array | tuple[float, ...]) -> Array:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def transform_boxes(boxes: Array, matrix: Array) -> Array:
    """Float32 (K, 7 or 9) under a (4, 4) matrix that keeps z up and scales all axes alike. Yaw ends in −π to π."""
    moved, source = np.empty(boxes.shape, np.float32), np.ascontiguousarray(boxes)
    move_boxes3d(
        source if source.dtype == moved.dtype else source.astype(np.float64),
        np.ascontiguousarray(matrix, np.float64),
        scale_of(matrix),
        moved,
    )
    return moved


def footprints(boxes: Array) -> Array:
    """(K, 7) float64, as the kernels take them."""
    return np.array(boxes[:, :7], np.float64, order="C")

"""Points and upright 3D boxes: (x, y, z of the bottom's centre, length, width, height, yaw)."""

import numpy as np

from streamseg._kernels.compiler import brief_kernel, helper, kernel
from streamseg._typing import Array


@kernel
def transform_points(points: Array, matrix: Array) -> Array:
    """A copy of (N, F) float32 with x, y and z moved by the (4, 4) float64 `matrix`."""
    moved = points.copy()
    for i in range(points.shape[0]):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for axis in range(3):
            moved[i, axis] = matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z + matrix[axis, 3]
    return moved


@kernel
def box_of_points(points: Array, boxes: Array) -> Array:
    """(N,) int32: the first of `boxes`, (K, 7) float64, that holds each point, or −1."""
    owners = np.empty(points.shape[0], np.int32)
    cos, sin, reach = np.cos(boxes[:, 6]), np.sin(boxes[:, 6]), (boxes[:, 3] + boxes[:, 4]) / 2
    for i in range(points.shape[0]):
        owners[i] = -1
        for k in range(boxes.shape[0]):
            dx, dy, dz = points[i, 0] - boxes[k, 0], points[i, 1] - boxes[k, 1], points[i, 2] - boxes[k, 2]
            if max(abs(dx), abs(dy)) <= reach[k] and 0 <= dz <= boxes[k, 5]:
                along, across = dx * cos[k] + dy * sin[k], dy * cos[k] - dx * sin[k]
                if abs(along) <= boxes[k, 3] / 2 and abs(across) <= boxes[k, 4] / 2:
                    owners[i] = k
                    break
    return owners


@helper
def _is_apart_along_own_axes(a: Array, b: Array) -> bool:
    dx, dy, turn = b[0] - a[0], b[1] - a[1], b[6] - a[6]
    along, across = dx * np.cos(a[6]) + dy * np.sin(a[6]), dy * np.cos(a[6]) - dx * np.sin(a[6])
    cos, sin = abs(np.cos(turn)), abs(np.sin(turn))
    return bool(2 * abs(along) >= a[3] + b[3] * cos + b[4] * sin or 2 * abs(across) >= a[4] + b[3] * sin + b[4] * cos)


@brief_kernel
def collides(box: Array, others: Array) -> bool:
    """Whether `box`, (7,), overlaps any of `others`, (K, 7), seen from above. Both are float64."""
    for k in range(others.shape[0]):
        if not (_is_apart_along_own_axes(box, others[k]) or _is_apart_along_own_axes(others[k], box)):
            return True
    return False

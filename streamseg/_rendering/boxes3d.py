"""Upright 3D boxes: (x, y, z of the bottom's centre, length, width, height, yaw[, vx, vy]).

x is forward, y left and z up. Yaw is 0 along +x and grows towards +y.
"""

import math

import numpy as np

from streamseg._typing import Array


def turn_about_z(radians: float) -> Array:
    """(4, 4), counter-clockwise seen from above."""
    matrix = np.eye(4)
    matrix[:2, :2] = (math.cos(radians), -math.sin(radians)), (math.sin(radians), math.cos(radians))
    return matrix


def shift_by(offset: Array | tuple[float, ...]) -> Array:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def transform_boxes(boxes: Array, matrix: Array) -> Array:
    """Float32 boxes under a (4, 4) matrix that keeps z up and scales all axes alike. Yaw comes out in −π to π."""
    flat = matrix[:2, :2].T
    heading = np.column_stack([np.cos(boxes[:, 6], dtype=np.float64), np.sin(boxes[:, 6], dtype=np.float64)]) @ flat
    centres = boxes[:, :3] @ matrix[:3, :3].T + matrix[:3, 3]
    velocities = [boxes[:, 7:9] @ flat] if boxes.shape[1] == 9 else []
    yaws = np.arctan2(heading[:, 1], heading[:, 0])
    return np.column_stack([centres, boxes[:, 3:6] * matrix[2, 2], yaws, *velocities]).astype(np.float32)


def footprints(boxes: Array) -> Array:
    """(K, 7) float64, as the kernels take them."""
    return np.array(boxes[:, :7], np.float64, order="C")

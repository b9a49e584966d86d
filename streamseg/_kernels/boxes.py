"""Boxes under an affine matrix. NumPy would spend twenty calls on a handful of numbers."""

import numpy as np

from streamseg._kernels.compiler import brief_kernel
from streamseg._typing import Array


@brief_kernel
def move_boxes(boxes: Array, matrix: Array, bounds: Array, height: float, width: float) -> tuple[Array, Array]:
    """The (N, 4) float32 xyxy boxes around the moved corners, and the share of each that the canvas shows.

    `matrix` is (2, 3). `bounds`, (N, 4) or (0, 4), tightens the boxes first. An infinite canvas clips nothing.
    """
    moved, shares = np.empty((boxes.shape[0], 4), np.float32), np.ones(boxes.shape[0])
    for i in range(boxes.shape[0]):
        for axis in range(2):
            a, b, limit = matrix[axis, 0], matrix[axis, 1], height if axis else width
            low = min(a * boxes[i, 0], a * boxes[i, 2]) + min(b * boxes[i, 1], b * boxes[i, 3]) + matrix[axis, 2]
            high = max(a * boxes[i, 0], a * boxes[i, 2]) + max(b * boxes[i, 1], b * boxes[i, 3]) + matrix[axis, 2]
            if bounds.shape[0]:
                low, high = max(low, bounds[i, axis]), min(high, bounds[i, axis + 2])
            whole = high - low
            if limit < np.inf:
                low, high = min(max(low, 0.0), limit), min(max(high, 0.0), limit)
                shares[i] *= (high - low) / whole if np.float32(high) > np.float32(low) else 0.0
            moved[i, axis], moved[i, axis + 2] = low, high
    return moved, shares

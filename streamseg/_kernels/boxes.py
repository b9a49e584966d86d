"""Moving and clipping boxes. NumPy would spend twenty calls on a handful of numbers."""

import numpy as np

from streamseg._kernels.compiler import brief_kernel
from streamseg._typing import Array


@brief_kernel
def move_boxes(
    boxes: Array, affine: tuple[float, ...], bounds: Array, height: float, width: float, moved: Array, shares: Array
) -> int:
    """Set `moved`, (N, 4) float32, to the xyxy boxes around the moved corners, and `shares` to what the canvas shows.

    `affine` is two rows of three. `bounds`, (N, 4) or (0, 4), tightens the boxes first. An infinite canvas clips
    nothing. It returns how many boxes the canvas does not show whole.
    """
    cut = 0
    for i in range(boxes.shape[0]):
        shares[i] = 1
        for axis in range(2):
            a, b, shift, limit = affine[3 * axis], affine[3 * axis + 1], affine[3 * axis + 2], height if axis else width
            low = min(a * boxes[i, 0], a * boxes[i, 2]) + min(b * boxes[i, 1], b * boxes[i, 3]) + shift
            high = max(a * boxes[i, 0], a * boxes[i, 2]) + max(b * boxes[i, 1], b * boxes[i, 3]) + shift
            if bounds.shape[0]:
                low, high = max(low, bounds[i, axis]), min(high, bounds[i, axis + 2])
            whole = high - low
            if limit < np.inf:
                low, high = min(max(low, 0.0), limit), min(max(high, 0.0), limit)
                shares[i] *= (high - low) / whole if np.float32(high) > np.float32(low) else 0.0
            moved[i, axis], moved[i, axis + 2] = low, high
        cut += shares[i] != 1
    return cut


@brief_kernel
def clip_and_measure(boxes: Array, height: float, width: float, clipped: Array, areas: Array) -> int:
    """`clip_boxes` and then `box_areas`, into float32 arrays. It returns how many areas are 0."""
    empty = 0
    for i in range(boxes.shape[0]):
        for side in range(4):
            value, limit = boxes[i, side], height if side % 2 else width
            clipped[i, side] = 0.0 if value <= 0 else limit if value > limit else value
        across, down = clipped[i, 2] - clipped[i, 0], clipped[i, 3] - clipped[i, 1]
        areas[i] = 0.0 if across <= 0 or down <= 0 else across * down
        empty += areas[i] == 0
    return empty

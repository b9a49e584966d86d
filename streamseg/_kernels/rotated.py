"""Rotated boxes, cut by upright ones. A row is the centre's x and y, the width, the height and the angle."""

import math

import numpy as np

from streamseg._kernels.compiler import brief_kernel, helper
from streamseg._typing import Array


@helper
def _cut(ring: Array, count: int, spare: Array, left: float, top: float, right: float, bottom: float) -> int:
    """Cut the polygon `ring[:count]` in place, and give its new count. Points past the room in `spare` are lost."""
    for side in range(4):
        axis, sign = side % 2, 1.0 if side < 2 else -1.0
        edge, kept = (left, top, right, bottom)[side], 0
        for i in range(count):
            j = i - 1 if i else count - 1
            before, here = sign * (ring[j, axis] - edge), sign * (ring[i, axis] - edge)
            if ((before < 0 < here) or (here < 0 < before)) and kept < len(spare):
                near, far = (i, j) if abs(here) < abs(before) else (j, i)  # the other may lie beyond a horizon
                along = (edge - ring[near, axis]) / (ring[far, axis] - ring[near, axis])
                spare[kept, axis] = edge
                spare[kept, 1 - axis] = ring[near, 1 - axis] + along * (ring[far, 1 - axis] - ring[near, 1 - axis])
                kept += 1
            if here >= 0 and kept < len(spare):
                spare[kept, 0], spare[kept, 1] = ring[i, 0], ring[i, 1]
                kept += 1
        count = kept
        for i in range(count):
            ring[i, 0], ring[i, 1] = spare[i, 0], spare[i, 1]
    return count


@helper
def _area(ring: Array, count: int) -> float:
    total = 0.0
    for i in range(2, count):
        total += (ring[i - 1, 0] - ring[0, 0]) * (ring[i, 1] - ring[0, 1])
        total -= (ring[i - 1, 1] - ring[0, 1]) * (ring[i, 0] - ring[0, 0])
    return abs(total) / 2


@brief_kernel
def outline_boxes(rotated: Array, boxes: Array) -> Array:
    """(N, 12, 2) float64 for (N, 5) rotated boxes and (N, 4) xyxy ones, both float64.

    The first four points are the ends of the width's axis and of the height's. The others go round the part that lies
    in both boxes, or round the rotated one if they do not meet.
    """
    points, ring, spare = np.empty((len(rotated), 12, 2)), np.empty((8, 2)), np.empty((8, 2))
    for n in range(len(rotated)):
        cos, sin = math.cos(rotated[n, 4]) / 2, math.sin(rotated[n, 4]) / 2
        for axis in range(2):
            centre = rotated[n, axis]
            along, across = rotated[n, 2] * (sin if axis else cos), rotated[n, 3] * (cos if axis else -sin)
            for i in range(4):
                points[n, i, axis] = centre + (along if i < 2 else across) * (1 if i % 2 else -1)
                ring[i, axis] = centre + (along if 0 < i < 3 else -along) + (across if i > 1 else -across)
            for i in range(8):
                points[n, 4 + i, axis] = ring[min(i, 3), axis]
        count = _cut(ring, 4, spare, boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3])
        if _area(ring, count) > 0:
            for i in range(8):
                points[n, 4 + i, 0], points[n, 4 + i, 1] = ring[min(i, count - 1), 0], ring[min(i, count - 1), 1]
    return points


@brief_kernel
def enclose_outlines(points: Array, bounds: Array, height: float, width: float) -> tuple[Array, Array, Array]:
    """The rotated (N, 5) and the upright (N, 4) float32 boxes around what a canvas shows of outlines, and its share.

    `points`, (N, 4 + M, 2), are as `outline_boxes` orders them. The other arguments are those of `move_boxes`.
    """
    total, length = points.shape[0], points.shape[1] - 4
    rotated, boxes, shares = np.zeros((total, 5), np.float32), np.zeros((total, 4), np.float32), np.ones(total)
    ring, spare = np.empty((2 * length + 8, 2)), np.empty((2 * length + 8, 2))
    for n in range(total):
        count = length
        for i in range(count):
            ring[i, 0], ring[i, 1] = points[n, 4 + i, 0], points[n, 4 + i, 1]
        if bounds.shape[0]:
            count = _cut(ring, count, spare, bounds[n, 0], bounds[n, 1], bounds[n, 2], bounds[n, 3])
        if width < np.inf:
            whole = _area(ring, count)
            count = _cut(ring, count, spare, 0.0, 0.0, width, height)
            shown = _area(ring, count)
            # Rounding leaves a hair of a box that only touches the edge.
            shares[n] = (
                0.0 if not shown > 1e-4 * min(whole, 10.0) else 1.0 if shown > whole * (1 - 1e-6) else shown / whole
            )
        ux, uy = points[n, 1, 0] - points[n, 0, 0], points[n, 1, 1] - points[n, 0, 1]
        vx, vy = points[n, 3, 0] - points[n, 2, 0], points[n, 3, 1] - points[n, 2, 1]
        if vx * vx + vy * vy > ux * ux + uy * uy:  # the least rectangle around a parallelogram lies on its longer side
            ux, uy = vy, -vx
        angle = math.atan2(uy, ux)
        angle -= math.pi * math.floor(angle / math.pi + 0.5 + 1e-7)
        cos, sin = math.cos(angle), math.sin(angle)
        left = top = back = under = np.inf
        right = bottom = front = over = -np.inf
        for i in range(count):
            x, y = ring[i, 0], ring[i, 1]
            along, across = x * cos + y * sin, y * cos - x * sin
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
            back, under, front, over = min(back, along), min(under, across), max(front, along), max(over, across)
        if count:
            along, across = (back + front) / 2, (under + over) / 2
            rotated[n, 0], rotated[n, 1] = along * cos - across * sin, along * sin + across * cos
            rotated[n, 2], rotated[n, 3], rotated[n, 4] = front - back, over - under, max(angle, -math.pi / 2)
            boxes[n, 0], boxes[n, 1], boxes[n, 2], boxes[n, 3] = left, top, right, bottom
        if width < np.inf and not (boxes[n, 2] > boxes[n, 0] and boxes[n, 3] > boxes[n, 1]):
            shares[n] = 0.0
    return rotated, boxes, shares

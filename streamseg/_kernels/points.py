"""Points and upright 3D boxes: (x, y, z of the bottom's centre, length, width, height, yaw)."""

import numpy as np

from streamseg._kernels.compiler import brief_kernel, helper, kernel
from streamseg._kernels.emitted import Buffer, atan2, emitted
from streamseg._kernels.lanes import FLOAT32, FLOAT64, Lanes, loop, when
from streamseg._typing import Array

_CELLS = 128


@emitted(nogil=False)
def move_boxes3d(boxes: Buffer, matrix: Buffer, scale: Lanes, out: Buffer) -> None:
    """Float32 boxes from (K, 7 or 9) floats, whose last two columns are then a velocity."""
    rows = [[matrix[4 * axis + n] for n in range(4)] for axis in range(3)]
    with loop(0, boxes.size, boxes.shape[1]) as at:
        x, y, z, *sides, yaw = (boxes[at + n].cast("fpext", FLOAT64) for n in range(7))
        forward, left = (a * yaw.call("cos") + b * yaw.call("sin") for a, b, _, _ in rows[:2])
        moved = [a * x + b * y + c * z + d for a, b, c, d in rows] + [side * scale for side in sides]
        for n, value in enumerate([*moved, atan2(left, forward)]):
            out.store(at + n, value.cast("fptrunc", FLOAT32))
        with when(boxes.shape[1] > 7):
            x, y = (boxes[at + n].cast("fpext", FLOAT64) for n in (7, 8))
            for n, (a, b, _, _) in enumerate(rows[:2], 7):
                out.store(at + n, (a * x + b * y).cast("fptrunc", FLOAT32))


@helper
def _cell(value: float, low: float, high: float) -> int:
    """A rising function of `value`. The first and the last cell hold all that lies outside."""
    place = (value - low) * ((_CELLS - 4) / (high - low)) + 2
    return int(min(place, _CELLS - 1)) if place > 0 else 0


@kernel
def box_of_points(points: Array, boxes: Array) -> Array:
    """(N,) int32: the first of `boxes`, (K, 7) float64, that holds each point, or −1.

    A coarse grid notes the first and the last box that reach each cell, so most points meet none.
    """
    count, owners = boxes.shape[0], np.empty(points.shape[0], np.int32)
    cos, sin, reach = np.empty(count), np.empty(count), np.empty(count)
    left = front = np.inf
    right = back = -np.inf
    for k in range(count):
        cos[k], sin[k], reach[k] = np.cos(boxes[k, 6]), np.sin(boxes[k, 6]), np.hypot(boxes[k, 3], boxes[k, 4]) * 0.501
        left, right = min(left, boxes[k, 0] - reach[k]), max(right, boxes[k, 0] + reach[k])
        front, back = min(front, boxes[k, 1] - reach[k]), max(back, boxes[k, 1] + reach[k])
    spans = np.zeros((_CELLS, _CELLS, 2), np.int32)
    for k in range(count):
        x, y = boxes[k, 0], boxes[k, 1]
        for row in range(_cell(x - reach[k], left, right), _cell(x + reach[k], left, right) + 1):
            for column in range(_cell(y - reach[k], front, back), _cell(y + reach[k], front, back) + 1):
                spans[row, column, 0] = spans[row, column, 0] if spans[row, column, 1] else k
                spans[row, column, 1] = k + 1
    for i in range(points.shape[0]):
        owners[i], row, column = -1, _cell(points[i, 0], left, right), _cell(points[i, 1], front, back)
        for k in range(spans[row, column, 0], spans[row, column, 1]):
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
        if max(abs(box[0] - others[k, 0]), abs(box[1] - others[k, 1])) > box[3] + box[4] + others[k, 3] + others[k, 4]:
            continue
        if not (_is_apart_along_own_axes(box, others[k]) or _is_apart_along_own_axes(others[k], box)):
            return True
    return False


@brief_kernel
def find_room(boxes: Array, taken: int) -> Array:
    """Which of `boxes[taken:]` hit neither the first `taken` nor an earlier one that fits. It overwrites `boxes`."""
    fits = np.zeros(boxes.shape[0] - taken, np.bool_)
    for at, k in enumerate(range(taken, boxes.shape[0])):
        if not collides(boxes[k], boxes[:taken]):
            for column in range(7):
                boxes[taken, column] = boxes[k, column]
            fits[at], taken = True, taken + 1
    return fits

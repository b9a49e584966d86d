"""Masks that are moved, cut and measured as the runs of `masks`, with no bitmap in between."""

import numpy as np

from streamseg._kernels.compiler import brief_kernel, helper, kernel
from streamseg._typing import Array


@helper
def _with_room(runs: Array, count: int) -> Array:
    """`runs`, or a longer copy if it has no row `count`."""
    if count < runs.shape[0]:
        return runs
    longer = np.empty((2 * count, 2), np.int64)
    for i in range(count):
        longer[i, 0], longer[i, 1] = runs[i, 0], runs[i, 1]
    return longer


@brief_kernel
def moved_runs(runs: Array, height: int, width: int, rows: Array, columns: Array) -> Array:
    """The runs of what `masks.paint` would give. The `rows` that are not −1 must be consecutive, and in order."""
    shown_above, top, bottom = np.zeros(height + 1, np.int64), rows.size, 0
    for y in range(rows.size):
        if rows[y] >= 0:
            shown_above[rows[y] + 1] += 1
            top, bottom = min(top, y), y + 1
    for y in range(height):
        shown_above[y + 1] += shown_above[y]
    is_mirrored = top < bottom and rows[top] > rows[bottom - 1]
    firsts, ends = np.zeros(width, np.int64), np.zeros(width, np.int64)  # the runs that touch each column
    for i in range(runs.shape[0]):
        for x in range(runs[i, 0] // height, (runs[i, 1] - 1) // height + 1):
            firsts[x], ends[x] = firsts[x] if ends[x] else i, i + 1
    moved, count = np.empty((2 * runs.shape[0] + 16, 2), np.int64), 0
    for x in range(columns.size):
        column = columns[x]
        for n in range(ends[column] - firsts[column] if column >= 0 else 0):
            i = ends[column] - 1 - n if is_mirrored else firsts[column] + n
            low = shown_above[max(runs[i, 0] - column * height, 0)]
            high = shown_above[min(runs[i, 1] - column * height, height)]
            if low < high:
                moved = _with_room(moved, count)
                moved[count, 0] = x * rows.size + (bottom - high if is_mirrored else top + low)
                moved[count, 1] = moved[count, 0] + high - low
                count += 1
    return moved[:count]


@kernel
def runs_where(runs: Array, marks: Array, wanted: bool) -> Array:
    """The parts of `runs` on which `marks`, (H, W) bool, are `wanted`."""
    height, kept, count = marks.shape[0], np.empty((runs.shape[0] + 16, 2), np.int64), 0
    for i in range(runs.shape[0]):
        for x in range(runs[i, 0] // height, (runs[i, 1] - 1) // height + 1):
            y, stop = max(runs[i, 0] - x * height, 0), min(runs[i, 1] - x * height, height)
            while y < stop:
                start, value = y, marks[y, x]
                while y < stop and marks[np.uint64(y), np.uint64(x)] == value:
                    y += 1
                if value == wanted:
                    kept = _with_room(kept, count)
                    kept[count, 0], kept[count, 1] = x * height + start, x * height + y
                    count += 1
    return kept[:count]


@brief_kernel
def measure_runs(runs: Array, height: int) -> tuple[int, int, int, int, int]:
    """The left, top, right and bottom of the pixels, and their number. All are 0 for an empty mask."""
    left, top, right, bottom, pixels = 1 << 62, height, 0, 0, 0
    for i in range(runs.shape[0]):
        start, last = runs[i, 0], runs[i, 1] - 1
        if last >= start:
            first_x, last_x = start // height, last // height
            left, right, pixels = min(left, first_x), max(right, last_x + 1), pixels + last + 1 - start
            top = min(top, start - first_x * height if first_x == last_x else 0)
            bottom = max(bottom, last - last_x * height + 1 if first_x == last_x else height)
    return min(left, right), min(top, bottom), right, bottom, pixels


@kernel
def mark_runs(runs: Array, out: Array) -> None:
    """Set the pixels of `runs` in `out`, (H, W) bool, and leave the others."""
    height = out.shape[0]
    for i in range(runs.shape[0]):
        for x in range(runs[i, 0] // height, (runs[i, 1] - 1) // height + 1):
            for y in range(max(runs[i, 0] - x * height, 0), min(runs[i, 1] - x * height, height)):
                out[np.uint64(y), np.uint64(x)] = True

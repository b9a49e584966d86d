"""Instance masks as *runs*: (R, 2) int64 starts and stops in an image's pixels, counted down its columns."""

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import brief_kernel, helper, kernel
from streamseg._kernels.emitted import Buffer, Variable, emitted
from streamseg._kernels.labels import gather
from streamseg._kernels.lanes import INT64, Lanes, loop, when
from streamseg._typing import Array

_LONGEST_NUMBER_BITS = 50


@emitted(types.int64, nogil=False)
def _read_rle(text: Buffer, ends: Buffer) -> Lanes:
    """Write where each length ends, after a first 0, and return how many there are; −1 if it is malformed."""
    count, value, shift, last, before_last, faults = (Variable(text.size.filled(0)) for _ in range(6))
    ends.store(0, count.now)
    with loop(0, text.size) as at:
        code = text[at].cast("zext", INT64) - 48
        faults.now |= code >> 6 | (shift.now > _LONGEST_NUMBER_BITS).cast("zext", INT64)
        value.now |= (code & 31) << shift.now
        shift.now = (shift.now + 5).at_most(60)
        with when((code & 32).equals(0)):
            length = value.now - ((code >> 4 & 1) << shift.now) + before_last.now.where(count.now > 2, 0)
            faults.now |= length >> 32
            ends.store(count.now + 1, ends[count.now] + length)
            before_last.now, last.now, count.now = last.now, length, count.now + 1
            value.now = shift.now = at.filled(0)
    return count.now.where((faults.now | shift.now).equals(0), -1)


def runs_of_rle(text: Array) -> tuple[Array, int]:
    """The runs in COCO's compressed RLE, (N,) uint8, and the pixels that it spans: −1 if it is malformed.

    Each length is five bits to a character, lowest first, and from the fourth on a difference from the
    length two before. pycocotools can only decode it to a bitmap of the whole image.
    """
    count = _read_rle(text, ends := np.empty(text.size + 1, np.int64))
    return ends[1 : 1 + max(count, 0) // 2 * 2].reshape(-1, 2), -1 if count < 0 else ends.item(count)


@helper
def _span(indices: Array) -> tuple[int, int]:
    low, high = 1 << 62, 0
    for index in indices:
        if index >= 0:
            low, high = min(low, index), max(high, index + 1)
    return low, high


@helper
def _patch(runs: Array, height: int, rows: tuple[int, int], columns: tuple[int, int]) -> tuple[Array, int, int]:
    """The mask within its own box and within the given ranges, with the patch's top and left."""
    top, left, bottom, right = height, 1 << 62, 0, 0
    for i in range(runs.shape[0]):
        start, last = runs[i, 0], runs[i, 1] - 1
        if last >= start:
            first_x, last_x = start // height, last // height
            left, right = min(left, first_x), max(right, last_x + 1)
            top = min(top, start - first_x * height if first_x == last_x else 0)
            bottom = max(bottom, last - last_x * height + 1 if first_x == last_x else height)
    top, bottom, left, right = max(top, rows[0]), min(bottom, rows[1]), max(left, columns[0]), min(right, columns[1])
    patch = np.zeros((max(bottom - top, 0), max(right - left, 0)), np.bool_)
    for i in range(runs.shape[0] if patch.size else 0):
        start, stop = runs[i, 0], runs[i, 1]
        for x in range(max(start // height, left), min((stop - 1) // height + 1, right)):
            for y in range(max(start - x * height, top), min(stop - x * height, bottom)):
                patch[np.uint64(y - top), np.uint64(x - left)] = True
    return patch, top, left


@helper
def _within(indices: Array, first: int, size: int) -> Array:
    """The indices from `first`, with −1 for those that are not among the next `size`."""
    shifted = np.empty(indices.size, np.int64)
    for i in range(indices.size):
        shifted[i] = indices[i] - first if indices[i] >= 0 and 0 <= indices[i] - first < size else -1
    return shifted


@kernel
def paint(runs: Array, height: int, rows: Array, columns: Array, out: Array) -> None:
    """out[y, x] = mask[rows[y], columns[x]], and False at index −1 and beyond the indices' lengths."""
    patch, top, left = _patch(runs, height, _span(rows), _span(columns))
    patch_rows, patch_columns = _within(rows, top, patch.shape[0]), _within(columns, left, patch.shape[1])
    gather(patch.view(np.uint8), patch_rows, patch_columns, np.zeros(1, np.uint8), out.view(np.uint8))


@kernel
def paint_mapped(runs: Array, height: int, ys: Array, xs: Array, out: Array) -> None:
    """As `paint`, for a source row and column at each pixel: `ys` and `xs` are (H, W)."""
    patch, top, left = _patch(runs, height, (0, height), (0, 1 << 62))
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = False
        for x in range(ys.shape[1] if y < ys.shape[0] else 0):
            row, column = ys[y, x] - top, xs[y, x] - left
            if 0 <= row < patch.shape[0] and 0 <= column < patch.shape[1]:
                out[y, x] = patch[row, column]


@brief_kernel
def is_visible(runs: Array, height: int, width: int, rows: Array, columns: Array) -> bool:
    """Whether `paint` would set any pixel."""
    shown_above, is_shown = np.zeros(height + 1, np.int64), np.zeros(width, np.bool_)
    for row in rows:
        shown_above[row + 1] = 1 if row >= 0 else 0
    for y in range(height):
        shown_above[y + 1] += shown_above[y]
    for column in columns:
        if column >= 0:
            is_shown[column] = True
    for i in range(runs.shape[0]):
        start, stop = runs[i, 0], runs[i, 1]
        for x in range(start // height, (stop - 1) // height + 1):
            if is_shown[x] and shown_above[min(stop - x * height, height)] > shown_above[max(start - x * height, 0)]:
                return True
    return False

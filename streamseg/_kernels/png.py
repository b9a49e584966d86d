"""Undoing PNG's row filters."""

import numpy as np

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.memory import clear, load_uint64, store_uint64
from streamseg._kernels.wavefront import FRONT_BYTES, ROWS, unfilter_band
from streamseg._typing import Array


@row_helper
def _paeth(left: int, above: int, corner: int) -> int:
    """PNG's Paeth predictor, arranged so that few operations wait for `left`."""
    threshold = 3 * corner - above - left
    low, high = min(left, above), max(left, above)
    return high if threshold <= low else (low if high <= threshold else corner)


@row_helper
def _paeth_grey(deltas: Array, above: Array, out: Array) -> None:
    left, corner, x = np.int64(0), np.int64(0), 0
    while x < out.size:
        # Where nothing is added and `left` equals `corner`, the row copies the one above: most of a label map.
        if left == corner:
            start = x
            while x + 16 <= out.size and load_uint64(deltas, x) | load_uint64(deltas, x + 8) == 0:
                store_uint64(out, x, load_uint64(above, x))
                store_uint64(out, x + 8, load_uint64(above, x + 8))
                x += 16
            if x > start:
                left = corner = np.int64(above[x - 1])
        stop = min(x + 8, out.size)
        for i in range(np.uint64(x), np.uint64(stop)):
            up = np.int64(above[i])
            left = (deltas[i] + _paeth(left, up, corner)) & 255  # type: ignore[arg-type]
            out[i], corner = left, up
        x = stop


@row_helper
def _any_filter(kind: int, deltas: Array, above: Array, out: Array, pixel_bytes: int) -> None:
    for lane in range(pixel_bytes):
        left, corner = np.int64(0), np.int64(0)
        for x in range(np.uint64(lane), np.uint64(out.size), np.uint64(pixel_bytes)):
            up = np.int64(above[x])
            if kind == 1:
                left = (deltas[x] + left) & 255
            elif kind == 3:
                left = (deltas[x] + ((left + up) >> 1)) & 255
            else:
                left = (deltas[x] + _paeth(left, up, corner)) & 255  # type: ignore[arg-type]
            out[x], corner = left, up


@kernel
def unfilter(filtered: Array, pixel_bytes: int, out: Array) -> bool:
    """Turn `filtered`, (H, 1 + N) uint8, into `out`, (H, N). Returns False at an unknown filter type."""
    for y in range(out.shape[0]):
        if filtered[y, 0] > 4:
            return False
    stride = out.shape[1]
    above, spare = np.empty(stride, np.uint8), np.empty(FRONT_BYTES + 4, np.uint8)
    clear(above)
    banded = out.shape[0] - out.shape[0] % ROWS if 3 <= pixel_bytes <= 4 else 0
    for top in range(0, banded, ROWS):
        unfilter_band(filtered, top, stride, pixel_bytes, stride // pixel_bytes, above, spare, out)
        above = out[top + ROWS - 1]
    for y in range(banded, out.shape[0]):
        kind, deltas, row = filtered[y, 0], filtered[y, 1:], out[y]
        if kind == 0:
            for x in range(row.size):
                row[x] = deltas[x]
        elif kind == 2:
            for x in range(row.size):
                row[x] = deltas[x] + above[x]
        elif kind == 4 and pixel_bytes == 1:
            _paeth_grey(deltas, above, row)
        else:
            _any_filter(kind, deltas, above, row, pixel_bytes)
        above = row
    return True

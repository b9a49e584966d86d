"""Undoing PNG's row filters."""

import numpy as np

from streamseg._kernels.compiler import helper, kernel
from streamseg._kernels.memory import load_uint32, load_uint64, store_uint32, store_uint64
from streamseg._kernels.wavefront import ROWS, moved_down, pixel_of, unfiltered, with_pixel, zero_front
from streamseg._typing import Array


@helper
def _paeth(left: int, above: int, corner: int) -> int:
    """PNG's Paeth predictor, arranged so that few operations wait for `left`."""
    threshold = 3 * corner - above - left
    low, high = min(left, above), max(left, above)
    return high if threshold <= low else (low if high <= threshold else corner)


@helper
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


@helper
def _color_band(filtered: Array, top: int, above: Array, out: Array, pixel_bytes: int) -> None:
    """Unfilter ROWS rows of three or four bytes to a pixel. Each row runs one pixel behind the one above."""
    stride = out.shape[1]
    width, kinds = stride // pixel_bytes, zero_front()
    for row in range(ROWS):
        kinds = with_pixel(kinds, row, filtered[top + row, 0] * 0x01010101)
    left = corner = deltas = zero_front()
    for lead in range(width + ROWS - 1):
        source, target = top * (stride + 1) + 1 + lead * pixel_bytes, top * stride + lead * pixel_bytes
        # Words reach into the next pixel, so the ends of the rows go byte by byte.
        if ROWS - 1 <= lead < width - 1:
            for row in range(ROWS):
                deltas = with_pixel(deltas, row, load_uint32(filtered, source + row * (stride + 1 - pixel_bytes)))
            up = moved_down(left, load_uint32(above, lead * pixel_bytes))
            left, corner = unfiltered(kinds, deltas, left, up, corner), up
            for row in range(ROWS):
                store_uint32(out, target + row * (stride - pixel_bytes), pixel_of(left, row))
            continue
        for row in range(ROWS):
            deltas = with_pixel(deltas, row, _pixel_at(filtered[top + row, 1:], lead - row, pixel_bytes))
        up = moved_down(left, _pixel_at(above, lead, pixel_bytes))
        left, corner = unfiltered(kinds, deltas, left, up, corner), up
        for row in range(max(lead - width + 1, 0), min(lead + 1, ROWS)):
            for byte in range(pixel_bytes):
                out[top + row, (lead - row) * pixel_bytes + byte] = pixel_of(left, row) >> 8 * byte


@helper
def _pixel_at(row: Array, x: int, pixel_bytes: int) -> int:
    """0 outside the row."""
    pixel = 0
    for byte in range(pixel_bytes if 0 <= x * pixel_bytes < row.size else 0):
        pixel |= row[x * pixel_bytes + byte] << 8 * byte
    return pixel


@helper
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
    above = np.zeros(out.shape[1], np.uint8)
    banded = out.shape[0] - out.shape[0] % ROWS if 3 <= pixel_bytes <= 4 else 0
    for top in range(0, banded, ROWS):
        _color_band(filtered, top, above, out, pixel_bytes)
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

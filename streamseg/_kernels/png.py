"""Undoing PNG's row filters."""

import numpy as np

from streamseg._kernels.compiler import helper, kernel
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
        if left == corner and x + 16 <= out.size:
            # Where nothing is added and `left` equals `corner`, the row copies the one above: most of a label map.
            block, top, target = deltas[x : x + 16], above[x : x + 16], out[x : x + 16]
            added = 0
            for i in range(16):
                added |= block[i]
            if added == 0:
                for i in range(16):
                    target[i] = top[i]
                left = corner = np.int64(top[15])
                x += 16
                continue
        stop = min(x + 16, out.size)
        for i in range(np.uint64(x), np.uint64(stop)):
            up = np.int64(above[i])
            left = (deltas[i] + _paeth(left, up, corner)) & 255  # type: ignore[arg-type]
            out[i], corner = left, up
        x = stop


@helper
def _paeth_rgb(deltas: Array, above: Array, out: Array) -> None:
    r = g = b = corner_r = corner_g = corner_b = np.int64(0)
    for x in range(out.size // 3):
        up_r, up_g, up_b = np.int64(above[3 * x]), np.int64(above[3 * x + 1]), np.int64(above[3 * x + 2])
        r = (deltas[3 * x] + _paeth(r, up_r, corner_r)) & 255  # type: ignore[arg-type]
        g = (deltas[3 * x + 1] + _paeth(g, up_g, corner_g)) & 255  # type: ignore[arg-type]
        b = (deltas[3 * x + 2] + _paeth(b, up_b, corner_b)) & 255  # type: ignore[arg-type]
        out[3 * x], out[3 * x + 1], out[3 * x + 2] = r, g, b
        corner_r, corner_g, corner_b = up_r, up_g, up_b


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
    above = np.zeros(out.shape[1], np.uint8)
    for y in range(out.shape[0]):
        kind, deltas, row = filtered[y, 0], filtered[y, 1:], out[y]
        if kind == 0:
            for x in range(row.size):
                row[x] = deltas[x]
        elif kind == 2:
            for x in range(row.size):
                row[x] = deltas[x] + above[x]
        elif kind == 4 and pixel_bytes == 1:
            _paeth_grey(deltas, above, row)
        elif kind == 4 and pixel_bytes == 3:
            _paeth_rgb(deltas, above, row)
        elif kind <= 4:
            _any_filter(kind, deltas, above, row, pixel_bytes)
        else:
            return False
        above = row
    return True

"""Separable resampling, one row at a time. A *line* is one row with its channels apart: (channels, width)."""

import numpy as np

from streamseg._kernels.compiler import helper, pixel_helper
from streamseg._kernels.memory import load_uint32
from streamseg._typing import Array


@helper
def tap_count(size: int, scaled: int, antialias: bool) -> int:
    """How many source pixels can weigh on one output pixel when `size` pixels become `scaled`."""
    if size == scaled:
        return 1
    if antialias and size > scaled:
        return min((2 * size + scaled - 1) // scaled, size)
    return min(2, size)


@helper
def fill_taps(axis: tuple[int, ...], antialias: bool, starts: Array, weights: Array) -> None:
    """Write each visible pixel's first source index, (N,), and its triangle-filter weights, (taps, N)."""
    start, size, scaled, first, step = axis[0], axis[1], axis[2], axis[3], axis[4]
    taps = weights.shape[0]
    ratio = size / scaled
    reach = ratio if antialias and size > scaled else 1.0
    for i in range(starts.size):
        centre = min(max((first + step * i + 0.5) * ratio - 0.5, 0.0), size - 1.0)
        low = min(max(int(np.floor(centre - reach)) + 1, 0), size - taps)
        total = 0.0
        for k in range(taps):
            total += max(reach - abs(low + k - centre), 0.0)
        for k in range(taps):
            weights[k, i] = max(reach - abs(low + k - centre), 0.0) / total
        starts[i] = start + low


@pixel_helper
def _add_rgb_taps(left: Array, right: Array, left_weight: Array, right_weight: Array, line: Array, add: bool) -> None:
    red, green, blue = line[0], line[1], line[2]
    for x in range(left.size):
        a, b, wa, wb = left[x], right[x], left_weight[x], right_weight[x]
        r = wa * np.float32(np.int32(a & 255)) + wb * np.float32(np.int32(b & 255))
        g = wa * np.float32(np.int32(a >> 8 & 255)) + wb * np.float32(np.int32(b >> 8 & 255))
        u = wa * np.float32(np.int32(a >> 16 & 255)) + wb * np.float32(np.int32(b >> 16 & 255))
        if add:
            red[x] += r
            green[x] += g
            blue[x] += u
        else:
            red[x] = r
            green[x] = g
            blue[x] = u


@pixel_helper
def resample_rgb_row(source: Array, row: int, starts: Array, weights: Array, words: Array, line: Array) -> None:
    """Resample a row of (H, W, 3) uint8 into `line`. Reads up to four bytes past the row's end.

    Pixels are first fetched as whole words into `words`, (2, N) uint32, because a loop that both
    gathers and computes does not vectorise. `weights` has an even number of taps.
    """
    left, right = words[0], words[1]
    for k in range(0, weights.shape[0], 2):
        base = 3 * (row * source.shape[1] + k)
        for x in range(starts.size):
            at = base + 3 * starts[x]
            left[x] = load_uint32(source, at)
            right[x] = load_uint32(source, at + 3)
        _add_rgb_taps(left, right, weights[k], weights[k + 1], line, k > 0)


@pixel_helper
def resample_row(source: Array, row: int, starts: Array, weights: Array, line: Array) -> None:
    """Resample a row of (H, W, C), of any type, into `line`."""
    pixels = source[row]
    for channel in range(line.shape[0]):
        out = line[channel]
        for x in range(starts.size):
            total = 0.0
            for k in range(weights.shape[0]):
                if weights[k, x] != 0:  # else a NaN would spread to pixels that it has no part in
                    total += weights[k, x] * pixels[starts[x] + k, channel]
            out[x] = total


@pixel_helper
def blend_lines(ring: Array, first: int, weights: Array, y: int, out: Array) -> None:
    """Mix source rows `first`, `first` + 1, … into `out`. Row r lies flat in `ring[r % taps]`."""
    taps = ring.shape[0]
    if taps == 2 and weights[0, y] != 0 and weights[1, y] != 0:
        a, b, wa, wb = ring[first % 2], ring[(first + 1) % 2], weights[0, y], weights[1, y]
        for x in range(out.size):
            out[x] = wa * a[x] + wb * b[x]
        return
    for x in range(out.size):
        out[x] = 0
    for k in range(taps):
        a, wa = ring[(first + k) % taps], weights[k, y]
        if wa != 0:
            for x in range(out.size):
                out[x] += wa * a[x]

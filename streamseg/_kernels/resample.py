"""Separable resampling, one row at a time. A *line* is one row with its channels apart: (channels, width)."""

import numpy as np

from streamseg._kernels.compiler import row_helper
from streamseg._kernels.memory import load_uint64, mix_four_pixels, prefetch
from streamseg._typing import Array


@row_helper
def _weight(distance: float, cubic: bool) -> float:
    """The triangle filter, or Keys' cubic with a = −0.5, as Pillow has them."""
    if not cubic:
        return max(1 - distance, 0.0)
    if distance < 1:
        return (1.5 * distance - 2.5) * distance * distance + 1
    return -0.5 * (((distance - 5) * distance + 8) * distance - 4) if distance < 2 else 0.0


@row_helper
def tap_count(size: int, scaled: int, antialias: bool, cubic: bool) -> int:
    """How many source pixels can weigh on one output pixel when `size` pixels become `scaled`."""
    if size == scaled:
        return 1
    span = 4 if cubic else 2
    return min((span * size + scaled - 1) // scaled if antialias and size > scaled else span, size)


@row_helper
def fill_taps(axis: tuple[int, ...], antialias: bool, cubic: bool, starts: Array, weights: Array) -> None:
    """Write each visible pixel's first source index, (N,), and its filter weights, (taps, N)."""
    start, size, scaled, first, step = axis[0], axis[1], axis[2], axis[3], axis[4]
    taps = weights.shape[0]
    ratio = size / scaled
    stretch = ratio if antialias and size > scaled else 1.0
    cubic = cubic and size != scaled
    reach = 2 * stretch if cubic else stretch
    for i in range(starts.size):
        centre = (first + step * i + 0.5) * ratio - 0.5
        low = min(max(int(np.floor(centre - reach)) + 1, 0), size - taps)
        total = 0.0
        for k in range(taps):
            total += _weight(abs(low + k - centre) / stretch, cubic)
        for k in range(taps):
            weights[k, i] = _weight(abs(low + k - centre) / stretch, cubic) / total
        starts[i] = start + low


@row_helper
def _add_rgb_taps(halves: Array, left_weight: Array, right_weight: Array, line: Array, add: bool) -> None:
    red, green, blue = line[0], line[1], line[2]
    for x in range(red.size):
        low, high, wa, wb = halves[2 * x], halves[2 * x + 1], left_weight[x], right_weight[x]
        r = wa * np.float32(np.int32(low & 255)) + wb * np.float32(np.int32(low >> 24))
        g = wa * np.float32(np.int32(low >> 8 & 255)) + wb * np.float32(np.int32(high & 255))
        b = wa * np.float32(np.int32(low >> 16 & 255)) + wb * np.float32(np.int32(high >> 8 & 255))
        if add:
            red[x] += r
            green[x] += g
            blue[x] += b
        else:
            red[x] = r
            green[x] = g
            blue[x] = b


@row_helper
def resample_rgb_row(source: Array, row: int, starts: Array, weights: Array, words: Array, line: Array) -> None:
    """Resample a row of (H, W, 3) uint8 into `line`. Reads up to five bytes past the row's end.

    Pairs of pixels are first fetched into `words`, (N,) uint64, because a loop that both gathers and
    computes does not vectorise. `weights` has an even number of taps.
    """
    halves = words.view(np.uint32)
    for k in range(0, weights.shape[0], 2):
        base = 3 * (row * source.shape[1] + k)
        for x in range(starts.size):
            words[x] = load_uint64(source, base + 3 * starts[x])
        _add_rgb_taps(halves, weights[k], weights[k + 1], line, k > 0)


@row_helper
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


@row_helper
def _mix_rows(source: Array, row: int, left: int, weights: Array, y: int, mixed: Array) -> None:
    taps, stride = len(weights), source.shape[1] * 3
    flat, start = source.reshape(source.size), row * stride + 3 * left
    for ahead in (taps + 1, taps + 2):  # spans this short end before the CPU's own prefetcher starts
        for x in range(0, mixed.size, 64):
            prefetch(source, start + ahead * stride + x)
    a, b, c = flat[start:], flat[start + stride :], flat[start + 2 * stride :]
    wa, wb, wc = np.float32(weights[0, y]), np.float32(weights[1, y]), np.float32(weights[2, y])
    for x in range(mixed.size):
        mixed[x] = wa * np.float32(a[x]) + wb * np.float32(b[x]) + wc * np.float32(c[x])
    for k in range(3, taps):
        a, wa = flat[start + k * stride :], np.float32(weights[k, y])
        for x in range(mixed.size if wa != 0 else 0):
            mixed[x] += wa * np.float32(a[x])


@row_helper
def shrink_rgb_row(
    source: Array, row: int, y_weights: Array, y: int, starts: Array, x_weights: Array, mixed: Array, line: Array
) -> None:
    """Make a whole output row of (H, W, 3) uint8, rounded. Rows are mixed first, which leaves fewer to gather from.

    `y_weights` has three taps or more. `x_weights` is (N, taps) float32, with taps a multiple of four. `mixed` is
    float32 scratch, all finite, with room for a source row and four more pixels.
    """
    count, taps = x_weights.shape
    left, right = min(starts[0], starts[count - 1]), min(max(starts[0], starts[count - 1]) + taps, source.shape[1])
    _mix_rows(source, row, left, y_weights, y, mixed[3 * left : 3 * right])
    red, green, blue = line[0], line[1], line[2]
    for x in range(count):
        red[x], green[x], blue[x] = mix_four_pixels(mixed, 3 * starts[x], x_weights, x * taps)
    for k in range(4, taps, 4):
        for x in range(count):
            r, g, b = mix_four_pixels(mixed, 3 * (starts[x] + k), x_weights, x * taps + k)
            red[x], green[x], blue[x] = red[x] + r, green[x] + g, blue[x] + b
    flat = line.reshape(line.size)
    for x in range(flat.size):
        flat[x] = np.rint(flat[x])


@row_helper
def copy_row(pixels: Array, first: int, last: int, line: Array) -> None:
    """Copy pixels `first` to `last` of a row, (W, C), into `line`; backwards if `last` is the lower."""
    channels, count = line.shape
    values = pixels.reshape(pixels.size)[min(first, last) * channels :]
    if channels == 3:  # a constant stride vectorises
        red, green, blue = line[0], line[1], line[2]
        for x in range(count):
            at = np.uint64(3 * x)
            red[x], green[x], blue[x] = values[at], values[at + np.uint64(1)], values[at + np.uint64(2)]
    else:
        for channel in range(channels):
            plane, own = line[channel], values[channel::channels]
            for x in range(count):
                plane[x] = own[x]
    for channel in range(channels if last < first else 0):
        front, back, end = line[channel], line[channel, count - count // 2 :], np.uint64(count // 2 - 1)
        for x in range(count // 2):
            front[x], back[end - np.uint64(x)] = back[end - np.uint64(x)], front[x]


@row_helper
def blend_lines(ring: Array, first: int, weights: Array, y: int, rounds: bool, out: Array) -> None:
    """Mix source rows `first`, `first` + 1, … into `out`. Row r lies flat in `ring[r % taps]`."""
    taps = ring.shape[0]
    if taps == 2 and weights[0, y] != 0 and weights[1, y] != 0:
        a, b, wa, wb = ring[first % 2], ring[(first + 1) % 2], weights[0, y], weights[1, y]
        for x in range(out.size):
            value = wa * a[x] + wb * b[x]
            out[x] = np.rint(value) if rounds else value
        return
    for x in range(out.size):
        out[x] = 0
    for k in range(taps):
        a, wa = ring[(first + k) % taps], weights[k, y]
        if wa != 0:
            for x in range(out.size):
                out[x] += wa * a[x]
    for x in range(out.size if rounds else 0):
        out[x] = np.rint(out[x])

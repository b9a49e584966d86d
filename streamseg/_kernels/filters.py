"""What needs more of an image than one pixel: blurring, and its mean."""

import numpy as np

from streamseg._kernels.compiler import helper, kernel
from streamseg._typing import Array


@helper
def _reflected(index: int, size: int) -> int:
    """Mirrored about the edge pixels, as often as it takes."""
    index = abs(index) % max(2 * size - 2, 1)
    return index if index < size else 2 * size - 2 - index


@helper
def _add_pair(total: Array, weight: float, a: Array, b: Array) -> None:
    kind = total.dtype.type
    for x in range(total.size):
        total[x] += weight * (kind(a[x]) + kind(b[x]))


@kernel
def blur(source: Array, channels: int, weights: Array, rounds: bool, out: Array) -> None:
    """Filter `source`, (H, W × channels), along both axes. `weights` are for distances 0, 1, …; edges are mirrored."""
    height, size = source.shape
    radius, width = weights.size - 1, size // channels
    margin = radius * channels
    line, total = np.empty(size + 2 * margin, weights.dtype), np.empty(size, weights.dtype)
    middle, own = line[margin : margin + size], weights[0]
    for y in range(height):
        row, target = source[y], out[y]
        for x in range(size):
            middle[x] = own * row[x]
        for k in range(1, radius + 1):
            _add_pair(middle, weights[k], source[_reflected(y - k, height)], source[_reflected(y + k, height)])
        for k in range(1, radius + 1):
            for x in (-k, width - 1 + k):
                for channel in range(channels):
                    line[margin + x * channels + channel] = middle[_reflected(x, width) * channels + channel]
        for x in range(size):
            total[x] = own * middle[x]
        for k in range(1, radius + 1):
            _add_pair(total, weights[k], line[margin - k * channels :], line[margin + k * channels :])
        for x in range(size):
            target[x] = np.rint(total[x]) if rounds else total[x]


@kernel
def channel_sums(pixels: Array, top: int, left: int, bottom: int, right: int) -> Array:
    """(C,) int64: the sums over a box of (H, W, C) uint8, which has under 16 million rows."""
    channels = pixels.shape[2]
    columns = np.zeros((right - left) * channels, np.uint32)
    for y in range(top, bottom):
        row = pixels[y].reshape(-1)[left * channels :]
        for x in range(columns.size):
            columns[x] += row[x]
    sums = np.zeros(channels, np.int64)
    for x in range(right - left):
        for channel in range(channels):
            sums[channel] += columns[x * channels + channel]
    return sums

"""Weighted sums of neighbouring pixels. Each pixel's sum has one order, so any window of an image gets the same."""

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.curves import fused
from streamseg._kernels.lanes import Lanes, Memory, Variables, inline, loop
from streamseg._kernels.lines import read_line, real_span, write_line
from streamseg._kernels.stages import reflected
from streamseg._typing import Array

_WIDTH = 64


@inline()
def _weighted_sum(lines: Memory, starts: Memory, weights: Memory, count: Lanes, out: Memory, to: Lanes) -> None:
    with loop(0, count, _WIDTH) as x:
        total = Variables([lines.load(starts[0] + x, _WIDTH) * weights[0]])
        with loop(1, weights.size) as tap:
            total.set(fused(lines.load(starts[tap] + x, _WIDTH), weights[tap], before) for before in total)
        out.store(to + x, *total)


@kernel
def convolve(
    source: Array, padding: Array, across: Array, places: Array, weights: Array, reach: int, bounds: Array, out: Array
) -> None:
    """Filter (H, W, C) `source` into `out`, with mirrored edges.

    Args:
        padding: (H, W) bool, or empty. It may be left unwritten.
        across: An odd number of weights that first run along each row, or none. All `places` then have x = 0.
        places, weights: The taps: (N, 2) int64 of (y, x) from the pixel, and (N,) in the type to compute in.
        reach: No tap lies further from the pixel.
        bounds: As in `write_line`.
    """
    height, width, channels = source.shape
    count, margin, slots = width * channels, reach * channels, 2 * reach + 1
    pitch = count + 2 * margin + _WIDTH
    ring, line = np.zeros(slots * pitch, weights.dtype), np.zeros(pitch, weights.dtype)
    starts, steps = np.empty(weights.size, np.int64), np.empty(across.size, np.int64)
    for tap in range(across.size):
        steps[tap] = margin + (tap - across.size // 2) * channels
    for row in range(height + 2 * reach):
        slot = row % slots * pitch + margin
        target, to = (line, margin) if across.size else (ring, slot)
        read_line(source, reflected(row - reach, height) * count, count, target, to)
        for k in range(1, reach + 1):
            for x in (-k, width - 1 + k):
                for channel in range(channels):
                    target[to + x * channels + channel] = target[to + reflected(x, width) * channels + channel]
        if across.size:
            _weighted_sum(line, steps, across, count, ring, slot)
        if row >= 2 * reach:
            left, length = real_span(padding, row - 2 * reach, width)
            for tap in range(weights.size):
                starts[tap] = (
                    (row - reach + places[tap, 0]) % slots * pitch + margin + (left + places[tap, 1]) * channels
                )
            _weighted_sum(ring, starts, weights, length * channels, line, 0)
            write_line(line, length * channels, bounds, out, (row - 2 * reach) * count + left * channels)

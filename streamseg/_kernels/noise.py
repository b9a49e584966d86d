"""Noise as a hash of a seed and a place, so any window of an image gets the same."""

import numpy as np

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.curves import fitted, log2
from streamseg._kernels.lanes import FLOAT32, INT32, Lanes, Memory, inline, loop, when
from streamseg._kernels.lines import STRIDE, read_line, real_span, write_line
from streamseg._typing import Array

_ROW = 1 << 16


@row_helper
def _row_key(seed: int, row: int) -> int:
    """SplitMix64."""
    key = np.uint64(seed) + np.uint64(row + 1) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(key ^ key >> np.uint64(31))  # type: ignore[return-value]


def _top_bits(word: Lanes, count: int) -> Lanes:
    return word >> (32 - count) & (1 << count) - 1


def _fraction(bits: Lanes, count: int) -> Lanes:
    """Strictly between 0 and 1."""
    return (bits.cast("sitofp", FLOAT32) + 0.5) * 2.0**-count


@inline()
def _draw(key: Lanes, first: Lanes, count: Lanes, is_normal: Lanes, out: Memory) -> None:
    """Standard normal values by Box and Muller's method, which reach 5.6 here, or uniform ones from 0 to 1."""
    low, high = key.cast("trunc", INT32), (key >> 32).cast("trunc", INT32)
    places = low.spread(STRIDE)
    for lane in range(STRIDE):
        places = places.with_lane(lane, low + lane)
    with loop(0, count, STRIDE) as x:
        word = (places + (first + x).cast("trunc", INT32)) * 0x2C1B3C6D
        word = (word ^ _top_bits(word, 16) ^ high) * 0x7FEB352D
        word = (word ^ _top_bits(word, 17)) * 0x297A2D39
        word ^= _top_bits(word, 16)
        uniform = _fraction(_top_bits(word, 22), 22)
        out.store(x, uniform)
        with when(is_normal):
            turn = _fraction(word & 0x3FF, 10) - 0.5
            sine = turn * fitted(lambda square: np.pi * np.sinc(np.sqrt(square)), 0, 0.25, 3, turn * turn)
            out.store(x, (log2(uniform) * float(-2 * np.log(2))).call("sqrt") * sine)


@kernel
def normal_values(seed: int, count: int) -> Array:
    """(count,) float32, standard normal."""
    values = np.empty(count + STRIDE, np.float32)
    for first in range(0, count, _ROW):
        _draw(_row_key(seed, first // _ROW), 0, min(count - first, _ROW), True, values[first:])
    return values[:count]


@inline()
def _apply(noise: Memory, count: Lanes, is_normal: Lanes, terms: Memory, line: Memory) -> None:
    with loop(0, count, STRIDE) as x:
        values, amount = line.load(x, STRIDE), noise.load(x, STRIDE).cast("fpext", line.element) * terms[1] + terms[0]
        line.store(x, (values + amount).where(is_normal, values * amount))


@kernel
def add_noise(
    source: Array,
    top: int,
    left: int,
    padding: Array,
    seed: int,
    is_normal: bool,
    per_channel: bool,
    terms: Array,
    bounds: Array,
    out: Array,
) -> None:
    """Add terms[0] + terms[1] × a normal value, or else multiply by terms[0] + terms[1] × a uniform one.

    `source` and `out` are (H, W, C), and begin at `top` and `left` of the whole image. `terms` and `bounds`, as in
    `write_line`, have the type to compute in. `padding`, (H, W) bool or empty, may be left unwritten.
    """
    height, width, channels = source.shape
    count, own = width * channels, channels if per_channel else 1
    line, noise = np.zeros(count + STRIDE, terms.dtype), np.zeros(count + STRIDE, np.float32)
    for y in range(height):
        start, length = real_span(padding, y, width)
        at = y * count + start * channels
        _draw(_row_key(seed, top + y), (left + start) * own, length * own, is_normal, noise)
        for x in range(length - 1 if own < channels else -1, -1, -1):
            value = noise[x]
            for channel in range(channels):
                noise[x * channels + channel] = value
        read_line(source, at, length * channels, line, 0)
        _apply(noise, length * channels, is_normal, terms, line)
        write_line(line, length * channels, bounds, out, at)

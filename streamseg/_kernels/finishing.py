"""The end of every output row: blend, recolour, normalise and store, in short loops over a row that is in the cache.

A *line* is a row of floats with its channels apart, (channels, pitch). The pitch is a multiple of WIDTH.
"""

from collections.abc import Callable
from typing import Any

from streamseg._kernels.compiler import row_helper
from streamseg._kernels.lanes import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    LINE_BYTES,
    Lanes,
    Memory,
    Variables,
    inline,
    joined,
    loop,
    when,
)
from streamseg._kernels.tones import ROUND, run_tones
from streamseg._typing import Array

WIDTH = 16
_BLENDED = 3 * WIDTH
_AHEAD_BYTES = 1024
"""A batch's memory is cold. Asking for it a whole row ahead would push the lines out of the first cache."""
_ROUNDER = 1.5 * 2**23
"""Added to a float32, it leaves the nearest whole number in the lowest bits."""
OWN_TYPE, FLOAT16_BITS, BFLOAT16_BITS = range(3)
"""What a uint16 output holds, since Numba has no half types."""


@row_helper
def padded(count: int, unit: int) -> int:
    return (count + unit - 1) // unit * unit


@row_helper
def line_size(channels: int, pitch: int) -> int:
    """The room that a line needs."""
    return padded(channels * pitch + WIDTH, _BLENDED)


@inline()
def clear_lines(lines: Memory) -> None:
    """What lies past the pixels is never shown, but a stray subnormal number there would be slow."""
    with loop(0, lines.size, WIDTH) as x:
        lines.store(x, lines.load(x, WIDTH).filled(0))


def as_floats(values: Lanes, source: Memory, element: Any) -> Lanes:
    """Values from `source` in the type that is computed in."""
    if not values.is_integer:
        return values.cast("fpext", element)
    if values.element.width < 32:
        return values.cast("sext" if source.is_signed else "zext", INT32).cast("sitofp", element)
    return values.cast("sitofp" if source.is_signed else "uitofp", element)


def _float16_bits(bits: Lanes) -> Lanes:
    size = bits & 0x7FFFFFFF
    normal = (size + (0xFFF - 0x38000000) + (size >> 13 & 1)) >> 13
    # Adding 0.5 lets the FPU round a subnormal's mantissa into the lowest bits.
    subnormal = (size.viewed(FLOAT32, WIDTH) + 0.5).viewed(INT32, WIDTH) - 0x3F000000
    half = subnormal.where(size < 0x38800000, normal.at_most(0x7C00))
    return half.where(size < 0x7F800001, 0x7E00) | bits >> 16 & 0x8000


def _bfloat16_bits(bits: Lanes) -> Lanes:
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).where(bits & 0x7FFFFFFF < 0x7F800001, 0x7FC0)


def _converted(rgb: list[Lanes], out: Memory, half: Lanes) -> list[Lanes]:
    if not hasattr(out.element, "width"):
        return [values.cast("fptrunc", out.element) for values in rgb]
    if out.element.width >= 32:
        return [values.cast("fptosi" if out.is_signed else "fptoui", out.element) for values in rgb]
    whole = Variables(values.cast("fptosi", INT32) for values in rgb)
    for kind, convert in ((FLOAT16_BITS, _float16_bits), (BFLOAT16_BITS, _bfloat16_bits)) * (out.element == INT16):
        with when(half.equals(kind)):
            whole.set(convert(values.cast("fptrunc", FLOAT32).viewed(INT32, WIDTH)) for values in rgb)
    return [values.cast("trunc", out.element) for values in whole]


def _as_bytes(values: Lanes) -> Lanes:
    """32 float32 from 0 to 255, rounded. Shifts gather four to a word, which is faster than narrowing them twice."""
    whole = (values + _ROUNDER).viewed(INT32, 32)
    a, b, c, d = (whole.picked(range(at, at + 8)) for at in range(0, 32, 8))
    words = (a | b << 8) & 0xFFFF | (c | d << 8) << 16
    in_fours = words.viewed(INT8, 32).picked(half + 4 * n + k for half in (0, 16) for k in range(4) for n in range(4))
    return in_fours.viewed(INT32, 8).picked((0, 4, 1, 5, 2, 6, 3, 7)).viewed(INT8, 32)


def _blend(
    lines: Memory,
    starts: Memory,
    weights: Memory,
    taps: Lanes,
    size: Lanes,
    rounds: Lanes,
    warm: Callable[[Lanes], None],
) -> None:
    """Into the first line."""
    # Read here, since LLVM must fear that each store changes them.
    first, last = (lines.from_index(starts[tap]) for tap in (0, taps - 1))
    first_weight, last_weight = weights[0], weights[taps - 1]
    column = Variables([size.filled(0)])
    with loop(0, size, _BLENDED) as x:
        warm(next(iter(column)))
        column.set(before + WIDTH for before in column)
        parts = [x + part for part in range(0, _BLENDED, WIDTH)]
        total = Variables(first.load(at, WIDTH) * first_weight for at in parts)

        def add(line: Memory, weight: Lanes) -> None:
            total.set(before + line.load(at, WIDTH) * weight for before, at in zip(total, parts, strict=True))

        with loop(1, taps - 1) as tap:
            add(lines.from_index(starts[tap]), weights[tap])
        with when(taps > 1):
            add(last, last_weight)
        with when(rounds):
            total.set(values.call("rint") for values in total)
        for at, values in zip(parts, total, strict=True):
            lines.store(at, values)


def _scatter(spare: Memory, pitch: Lanes, count: Lanes, channels: Lanes, out: Memory, plane: Lanes, row: Lanes) -> None:
    """Copy a finished line that is interleaved on the way, or that is shorter than a vector."""
    is_rgb = plane.equals(1) & channels.equals(3) & (count > WIDTH - 1)
    with loop(0, count.where(is_rgb, 0), WIDTH) as start:
        x = start.at_most(count - WIDTH)
        for ahead in range(0, 3 * WIDTH, LINE_BYTES // out.itemsize):
            out.prefetch(x * 3 + row + ahead)
        rgb = joined(spare.load(pitch * channel + x, WIDTH) for channel in (0, 1, 2, 2))
        out.store(x * 3, rgb.picked(n + WIDTH * channel for n in range(WIDTH) for channel in range(3)))
    with loop(0, channels.where(is_rgb ^ 1, 0)) as channel, loop(0, count) as x:
        out.store(channel * plane + x * channels.where(plane.equals(1), 1), spare[channel * pitch + x])


@inline()
def finish_row(
    lines: Memory,
    starts: Memory,
    weights: Memory,
    taps: Lanes,
    pitch: Lanes,
    count: Lanes,
    channels: Lanes,
    rounds: Lanes,
    tones: Memory,
    factors: Memory,
    half: Lanes,
    spare: Memory,
    out: Memory,
    at: Lanes,
    plane: Lanes,
    row: Lanes,
) -> None:
    """Write `count` pixels from `at`: the sum of `taps` lines, which begin at `starts`, by their `weights`.

    Args:
        lines: The first is overwritten.
        rounds: Whether that sum is rounded.
        factors: (2, channels) float32: each value is stored as (value − factors[0]) × factors[1], unless as a byte.
        spare: A line of the output's type.
        plane, row: The output's steps to the next channel, which is 1 if they are interleaved, and the next row.
    """
    # The loop that stores can blend two lines and round, which is all that many images need.
    last_code = Variables([factors[0].filled(-1)])
    with when(tones.size > 0):
        last_code.set([tones[tones.size - 4]])
    ends_rounded = next(iter(last_code)).equals(ROUND)
    length = (tones.size - 4).where(ends_rounded, tones.size)

    def warm(turn: Lanes, x: Lanes) -> None:
        """Each loop asks for another channel's memory, so that it arrives during all of them."""
        if out.itemsize > 1:
            out.from_index(at + plane * turn.at_most(2) + _AHEAD_BYTES // out.itemsize).prefetch(x)

    is_early = (length > 0) | (taps > 2)
    with when(is_early & (rounds | (taps > 1) | (starts[0] > 0) | weights[0].equals(1) ^ 1)):
        _blend(lines, starts, weights, taps, channels * pitch, rounds, lambda x: warm(x.filled(0), x))
    run_tones(tones, length, lines, pitch, channels, lambda turn, x: warm(turn + 1, x))

    is_bytes = out.itemsize == 1 and not out.is_signed and lines.element == FLOAT32
    width = 2 * WIDTH if is_bytes else WIDTH
    is_late, is_direct = is_early ^ 1, ((plane > 1) | channels.equals(1)) & (count > width - 1)
    is_pair, rounds = is_late & (taps > 1), ends_rounded | is_late & rounds
    upper, lower = starts[0].where(is_late, 0), starts[taps - 1]
    upper_weight, lower_weight = weights[0].where(is_late, 1), weights[taps - 1]
    last = (count - width).at_least(0)
    with loop(0, channels, 3) as first:  # memory serves three streams faster than one
        own = [(first + n).at_most(channels - 1) for n in range(3)]
        means, gains = ([factors[c + shift].cast("fpext", lines.element) for c in own] for shift in (0, channels))
        above, below = ([lines.from_index(start + c * pitch) for c in own] for start in (upper, lower))
        targets = [out.from_index(at + c * plane).where(is_direct, spare.from_index(c * pitch)) for c in own]
        with loop(0, count, width) as start:
            x = start.at_most(last)
            rgb = Variables(line.load(x, width) * upper_weight for line in above)
            with when(is_pair):
                rgb.set(v + line.load(x, width) * lower_weight for v, line in zip(rgb, below, strict=True))
            if is_bytes:
                ready = [_as_bytes(values) for values in rgb]
            else:
                with when(rounds):
                    rgb.set(values.call("rint") for values in rgb)
                ready = _converted([(v - m) * gain for v, m, gain in zip(rgb, means, gains, strict=True)], out, half)
            for target, values in zip(targets, ready, strict=True):
                target.prefetch(x + _AHEAD_BYTES // out.itemsize)
                target.store(x, values)
    with when(is_direct ^ 1):
        _scatter(spare, pitch, count, channels, out.from_index(at), plane, row)


@inline()
def _fill(out: Memory, at: Lanes, count: Lanes, step: Lanes, values: Memory, index: Lanes) -> None:
    value, whole = values[index], count.where(step.equals(1) & (count > WIDTH - 1), 0)
    with loop(0, whole, WIDTH) as x:
        out.prefetch(at + x + _AHEAD_BYTES // out.itemsize)
        out.store(at + x.at_most(count - WIDTH), value.spread(WIDTH))
    with loop(whole, count) as x:
        out.store(at + x * step, value)


@row_helper
def fill_span(out: Array, planar: bool, y: int, start: int, stop: int, color: Array) -> None:
    """`color` is (C,), of the output's type."""
    for channel in range(color.size if start < stop else 0):
        if planar:
            _fill(out, (channel * out.shape[1] + y) * out.shape[2] + start, stop - start, 1, color, channel)
        else:
            _fill(out, (y * out.shape[1] + start) * color.size + channel, stop - start, color.size, color, channel)

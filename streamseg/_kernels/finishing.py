"""The end of every output row: blend, recolour, normalise and store, in registers, while the stores are under way.

A *line* is a row with its channels apart, (channels, pitch). It has room for whole groups of three channels, and for
whole vectors of WIDTH.
"""

from typing import Any

from streamseg._kernels.compiler import row_helper
from streamseg._kernels.lanes import FLOAT32, INT16, INT32, Lanes, Memory, Variables, inline, joined, loop, when
from streamseg._kernels.tones import run_tones
from streamseg._typing import Array

WIDTH = 16
OWN_TYPE, FLOAT16_BITS, BFLOAT16_BITS = range(3)
"""What a uint16 output holds, since Numba has no half types."""


@row_helper
def padded(count: int, unit: int) -> int:
    return (count + unit - 1) // unit * unit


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
        rounds: Whether that sum is rounded.
        factors: (2, channels) float32: each value is stored as (value − factors[0]) × factors[1].
        spare: (3, WIDTH) of the output's type.
        plane, row: The output's steps to the next channel, which is 1 if they are interleaved, and the next row.
    """
    is_interleaved = plane.equals(1) & (channels > 1)
    with loop(0, channels, 3) as first:
        own = [(first + n).at_most(channels - 1) for n in range(3)]
        means, gains = ([factors[c + shift].cast("fpext", lines.element) for c in own] for shift in (0, channels))
        # Read here, since LLVM must fear that each store changes them.
        firsts, weight = [lines.from_index(starts[0] + c * pitch) for c in own], weights[0]
        targets = [out.from_index(at + c * plane) for c in own]
        planar_end = (count - (WIDTH - 1)).where(is_interleaved ^ 1, 0)
        with loop(0, count, WIDTH) as x:
            rgb = Variables(line.load(x, WIDTH) * weight for line in firsts)
            with loop(1, taps) as tap:
                more = (lines.load(starts[tap] + c * pitch + x, WIDTH) * weights[tap] for c in own)
                rgb.set(total + values for total, values in zip(rgb, more, strict=True))
            with when(rounds):
                rgb.set(values.call("rint") for values in rgb)
            run_tones(tones, rgb)
            ready = _converted([(v - mean) * gain for v, mean, gain in zip(rgb, means, gains, strict=True)], out, half)
            with when(x < planar_end):
                for target, values in zip(targets, ready, strict=True):
                    target.prefetch(x + row)  # a batch's memory is cold
                    target.store(x, values)
            with when((x < planar_end) ^ 1):
                is_rgb = (x + (WIDTH - 1) < count) & channels.equals(3)
                with when(is_rgb):
                    order = (n + WIDTH * c for n in range(WIDTH) for c in range(3))
                    out.store(at + x * 3, joined([*ready, ready[0]]).picked(order))
                with when(is_rgb ^ 1):
                    for n, values in enumerate(ready):
                        spare.store(n * WIDTH, values)
                    with loop(first, (first + 3).at_most(channels)) as c, loop(x, (x + WIDTH).at_most(count)) as column:
                        place = at + c * plane + column * channels.where(is_interleaved, 1)
                        out.store(place, spare[(c - first) * WIDTH + column - x])


@inline()
def _fill(out: Memory, at: Lanes, count: Lanes, step: Lanes, values: Memory, index: Lanes) -> None:
    whole = (count & -WIDTH).where(step.equals(1), 0)
    with loop(0, whole, WIDTH) as x:
        out.store(at + x, values[index].spread(WIDTH))
    with loop(whole, count) as x:
        out.store(at + x * step, values[index])


@row_helper
def fill_span(out: Array, planar: bool, y: int, start: int, stop: int, color: Array) -> None:
    """`color` is (C,), of the output's type."""
    for channel in range(color.size if start < stop else 0):
        if planar:
            _fill(out, (channel * out.shape[1] + y) * out.shape[2] + start, stop - start, 1, color, channel)
        else:
            _fill(out, (y * out.shape[1] + start) * color.size + channel, stop - start, color.size, color, channel)

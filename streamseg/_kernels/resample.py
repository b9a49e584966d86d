"""Separable resampling of one source row into a line: see `finishing`.

For bytes, the weights along a row are whole numbers that sum to ONE. Every sum is then exact, so the vectors of
integers and the general loop of floats give the same line.
"""

from streamseg._kernels.compiler import row_helper
from streamseg._kernels.finishing import WIDTH, as_floats
from streamseg._kernels.lanes import (
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    LINE_BYTES,
    Lanes,
    Memory,
    Variables,
    inline,
    joined,
    loop,
    when,
)
from streamseg._typing import Array

ONE = 1 << 14
OVERREAD = 13
_GROUP = 8


@row_helper
def tap_count(size: int, scaled: int, antialias: bool, cubic: bool) -> int:
    """How many source pixels can weigh on one output pixel when `size` pixels become `scaled`."""
    if size == scaled:
        return 1
    span = 4 if cubic else 2
    return min((span * size + scaled - 1) // scaled if antialias and size > scaled else span, size)


def filter_weight(distance: Lanes, cubic: Lanes) -> Lanes:
    """Keys' cubic with a = −0.5, or the triangle, as Pillow has them."""
    near = (distance * 1.5 - 2.5) * distance * distance + 1
    far = ((((distance - 5) * distance + 8) * distance - 4) * -0.5).where(distance < 2, 0)
    return near.where(distance < 1, far).where(cubic, (distance.filled(1) - distance).at_least(0))


@inline()
def _fill_taps(
    numbers: Memory, ratio: Lanes, stretch: Lanes, cubic: Lanes, latest: Lanes, taps: Lanes, weights: Memory
) -> None:
    """Replace each output pixel's number by its first source pixel's."""
    with loop(0, numbers.size, 4) as x:
        centres = (numbers.load(x, 4).cast("sitofp", ratio.element) + 0.5) * ratio - 0.5
        lows = ((centres - (stretch * 2).where(cubic, stretch)).call("floor") + 1).cast("fptosi", INT64)
        numbers.store(x, lows := lows.clipped(0, latest))

        def weight(tap: Lanes) -> Lanes:
            return filter_weight(((lows + tap).cast("sitofp", ratio.element) - centres).call("fabs") / stretch, cubic)

        total = Variables([centres.filled(0)])
        with loop(0, taps) as tap:
            total.set(before + weight(tap) for before in total)
        with loop(0, taps) as tap:
            weights.store(tap * numbers.size + x, (weight(tap) / next(iter(total))).cast("fptrunc", weights.element))


@row_helper
def fill_taps(axis: tuple[int, ...], antialias: bool, cubic: bool, starts: Array, weights: Array) -> None:
    """Write each visible pixel's first index from the axis' start, (N,), and its weights, (taps or more, N).

    N is a multiple of four. Past the visible pixels, the last one is repeated.
    """
    size, scaled, first, step, visible = axis[1], axis[2], axis[3], axis[4], axis[5]
    for i in range(starts.size):
        starts[i] = first + step * min(i, visible - 1)
    taps, stretch = tap_count(size, scaled, antialias, cubic), size / scaled if antialias and size > scaled else 1.0
    _fill_taps(starts, size / scaled, stretch, cubic and size != scaled, size - taps, taps, weights)


@inline()
def make_whole(weights: Memory, taps: Lanes, pitch: Lanes, pairs: Memory) -> None:
    """Scale `weights`, (taps, pitch), to whole numbers, and copy them to the int16 `pairs`, (N, pitch, 2).

    It rounds their running sum, so the errors cannot add up. `pairs` is filled up with zeros.
    """
    with loop(0, pitch, _GROUP) as x:
        zeros = weights.load(x, _GROUP).cast("fpext", FLOAT64).filled(0)
        total = Variables([zeros])
        with loop(0, pairs.size >> 1, pitch) as at:
            both = []
            for row in (at * 2, at * 2 + pitch):
                (before,) = total
                with when(row < taps * pitch):
                    total.set([before + weights.load(row + x, _GROUP).cast("fpext", FLOAT64) * ONE])
                both.append(next(iter(total)).call("rint") - before.call("rint"))
                with when(row < taps * pitch):
                    weights.store(row + x, both[-1].cast("fptrunc", weights.element))
            first, second = (whole.cast("fptosi", INT32) for whole in both)
            pairs.store((at + x) * 2, (first & 0xFFFF | second << 16).viewed(INT16, 2 * _GROUP))


@inline()
def resample_row(
    source: Memory, at: Lanes, channels: Lanes, starts: Memory, weights: Memory, taps: Lanes, line: Memory, to: Lanes
) -> None:
    """From the row of any type at `at`, a value at a time."""
    with loop(0, channels) as channel, loop(0, starts.size) as x:
        total = Variables([weights[x].filled(0)])
        with loop(0, taps) as tap:
            weight, value = weights[tap * starts.size + x], source[at + (starts[x] + tap) * channels + channel]
            # Else a NaN would spread to pixels that it has no part in.
            total.set(t.where(weight.equals(0), t + as_floats(value, source, line.element) * weight) for t in total)
        line.store(to + channel * starts.size + x, *total)


@inline()
def copy_rgb_row(source: Memory, at: Lanes, step: Lanes, count: Lanes, pitch: Lanes, line: Memory) -> None:
    """`count` pixels, WIDTH or more, from `at` in the direction `step`."""
    with loop(0, count, WIDTH) as start:
        x = start.at_most(count - WIDTH)
        pixels = source.load((at + x * 3).where(step > 0, at - (x + (WIDTH - 1)) * 3), 3 * WIDTH)
        for channel in range(3):
            values = pixels.picked(range(channel, 3 * WIDTH, 3))
            values = values.where(step > 0, values.picked(range(WIDTH)[::-1]))
            line.store(pitch * channel + x, as_floats(values, source, line.element))


def two_taps(row: Memory, starts: list[Lanes], weights: Lanes, skipped: int = 0) -> list[Lanes]:
    """For eight starts, each channel's sum of two uint8 RGB pixels by a pair of int16 `weights`.

    It reads 8 bytes at each start, and the pixels begin `skipped` bytes into them.
    """
    # In these orders, no shuffle crosses the halves of a 256-bit register.
    order = [8 * n + skipped + byte for n in range(4) for byte in (0, 1, 3, 4, 2, 2, 5, 5)]
    first, second = (
        joined(row.load(starts[at + n], 8).viewed(FLOAT64, 1) for n in (0, 1, 4, 5))
        .viewed(INT8, 32)
        .picked(order)
        .viewed(INT32, _GROUP)
        for at in (0, 2)
    )
    red_green, blue = (
        first.picked([at + n for n in (0, 2, 8, 10, 4, 6, 12, 14)], second).viewed(INT16, 2 * _GROUP) for at in (0, 1)
    )
    return [pair.pair_sums(weights) for pair in (red_green & 255, red_green >> 8 & 255, blue & 255)]


def _four_taps(row: Memory, starts: list[Lanes], near: Lanes, far: Lanes) -> list[Lanes]:
    """Likewise for four, from 16 bytes. Each channel's four taps go into a word, and the words are then transposed."""
    order = [half + 3 * tap + channel for half in (0, 16) for channel in range(4) for tap in (0, 2, 1, 3)]
    a, b, c, d = (
        joined(row.load(starts[n + half], 16) for half in (0, 4)).picked(order).viewed(INT32, _GROUP) for n in range(4)
    )
    low, high = ([at + n for n in (0, 8, 1, 9, 4, 12, 5, 13)] for at in (0, 2))
    front, back = ([at + n for n in (0, 1, 8, 9, 4, 5, 12, 13)] for at in (0, 2))
    words = (
        a.picked(inner, b).picked(outer, c.picked(inner, d)).viewed(INT16, 2 * _GROUP)
        for inner, outer in ((low, front), (low, back), (high, front))
    )
    return [(word & 255).pair_sums(near) + (word >> 8 & 255).pair_sums(far) for word in words]


@inline()
def resample_rgb_row(
    source: Memory, at: Lanes, ahead: Lanes, offsets: Memory, pairs: Memory, taps: Lanes, line: Memory, to: Lanes
) -> None:
    """From a row of uint8 RGB, of which it reads up to OVERREAD bytes past the last tap. `offsets` are in bytes."""
    if source.element != INT8:
        return
    pitch, row = offsets.size, source.from_index(at)
    targets = [line.from_index(to + pitch * channel) for channel in range(3)]

    def starts_at(x: Lanes, further: Lanes | int = 0) -> list[Lanes]:
        starts = [offsets[x + n].cast("zext", INT64) for n in range(_GROUP)]
        row.from_index(ahead + further).prefetch(starts[0])  # short spans end before the CPU's own prefetcher starts
        return starts

    with when(taps < 3), loop(0, pitch, _GROUP) as x:
        for target, sums in zip(targets, two_taps(row, starts_at(x), pairs.load(x * 2, 2 * _GROUP)), strict=True):
            target.store(x, sums.cast("sitofp", line.element))
    with when(taps > 2), loop(0, taps, 4) as tap:
        shifted, weights = row.from_index(tap * 3), [pairs.from_index((tap + n) * pitch) for n in (0, 2)]
        further = tap * (LINE_BYTES // 4)  # the more taps, the more cache lines lie between two groups
        for adds in (False, True):
            with when(tap > 0 if adds else tap.equals(0)), loop(0, pitch, _GROUP) as x:
                rgb = _four_taps(shifted, starts_at(x, further), *(pair.load(x * 2, 2 * _GROUP) for pair in weights))
                for target, sums in zip(targets, rgb, strict=True):
                    values = sums.cast("sitofp", line.element)
                    target.store(x, target.load(x, _GROUP) + values if adds else values)

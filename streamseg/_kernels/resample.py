"""Separable resampling of one source row, or of a few, into a line: see `finishing`."""

from streamseg._kernels.compiler import row_helper
from streamseg._kernels.finishing import WIDTH, as_floats
from streamseg._kernels.lanes import INT32, INT64, Lanes, Memory, Variables, inline, joined, loop, when
from streamseg._typing import Array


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


def _is_bytes(source: Memory) -> bool:
    return getattr(source.element, "width", 0) == 8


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


@inline()
def resample_rgb_row(
    source: Memory, at: Lanes, stride: Lanes, offsets: Memory, weights: Memory, taps: Lanes, line: Memory, to: Lanes
) -> None:
    """From a row of uint8 RGB, two pixels in each word. `offsets` are in bytes; `weights` end in a tap of zeros."""
    if not _is_bytes(source):
        return
    pitch, is_last = offsets.size, (at + stride).equals(source.size)
    with loop(0, taps, 2) as tap:
        # In the last row, a word ends with its last pixel, since the array may too.
        back = tap.filled(2).where(tap + 1 < taps, 5).where(is_last, 0)
        row = source.from_index(at + tap * 3 - back)
        with loop(0, pitch, WIDTH) as x:
            row.prefetch(offsets[x] + stride * 2)
            words = joined(row.load(offsets[x + n], 8).viewed(INT64, 1) for n in range(WIDTH))
            halves = (words >> back * 8).viewed(INT32, 2 * WIDTH)
            low, high = (halves.picked(range(half, 2 * WIDTH, 2)) for half in (0, 1))
            left, right = (weights.load((tap + n) * pitch + x, WIDTH) for n in (0, 1))
            pairs = [(low, low >> 24), (low >> 8, high), (low >> 16, high >> 8)]
            floats = [[(values & 255).cast("sitofp", line.element) for values in pair] for pair in pairs]
            sums = Variables(a * left + b * right for a, b in floats)
            with when(tap > 0):
                sums.set(line.load(to + pitch * channel + x, WIDTH) + values for channel, values in enumerate(sums))
            for channel, values in enumerate(sums):
                line.store(to + pitch * channel + x, values)


@inline()
def mix_rows(
    source: Memory, at: Lanes, stride: Lanes, count: Lanes, weights: Memory, taps: Lanes, out: Memory, to: Lanes
) -> None:
    """The weighted sum of `count` values, 2 × WIDTH or more, in `taps` rows."""
    with loop(0, count, 2 * WIDTH) as start:
        x = start.at_most(count - 2 * WIDTH)
        source.prefetch(at + (taps + 1) * stride + x)  # spans this short end before the CPU's own prefetcher starts
        total = Variables([as_floats(source.load(at + x, 2 * WIDTH), source, out.element) * weights[0]])
        with loop(1, taps) as tap:
            values = as_floats(source.load(at + tap * stride + x, 2 * WIDTH), source, out.element)
            total.set(before + values * weights[tap] for before in total)
        out.store(to + x, *total)


@inline()
def resample_mixed_row(mixed: Memory, offsets: Memory, weights: Memory, taps: Lanes, line: Memory) -> None:
    """From a row of interleaved RGB floats, which has one more value at its end."""
    pitch, order = offsets.size, (0, 4, 1, 5, 2, 6, 3, 7)  # so no value crosses the middle of an AVX2 register
    with loop(0, pitch, 8) as x:
        starts, total = [offsets[x + n] for n in order], Variables([weights[0].filled(0).spread(32)])
        with loop(0, taps) as tap:
            shifted = mixed.from_index(tap * 3)
            pixels = joined(shifted.load(start, 4) for start in starts)
            factors = weights.load(tap * pitch + x, 8).picked(order[n // 4] for n in range(32))
            total.set(t + pixels * factors for t in total)
        for channel in range(3):
            line.store(pitch * channel + x, next(iter(total)).picked(4 * order.index(n) + channel for n in range(8)))

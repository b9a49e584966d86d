"""Bicubic samples of a warped 8-bit colour image, which timm's RandAugment spends most of its time on."""

from functools import reduce
from itertools import pairwise
from operator import add, mul

from streamseg._kernels.lanes import INT8, INT32, INT64, Lanes, Memory, Variables, inline, joined, loop, when
from streamseg._kernels.resample import filter_weight
from streamseg._kernels.stage_maps import GROUP

ALL_PADDING = int.from_bytes(bytes([1] * GROUP))
"""The marks of GROUP pixels, read as one word."""
_SPAN = 16
"""The bytes that are read for the four pixels of a row."""


def _by_word(rows: list[Lanes]) -> list[Lanes]:
    """From four int32 words for each of GROUP pixels, those words with a lane for each pixel."""
    pairs = [joined([rows[n], rows[n + 4]]) for n in range(4)]  # no shuffle then crosses the halves of a register
    low, high = (
        [pairs[at].picked([start + n for n in (0, 8, 1, 9, 4, 12, 5, 13)], pairs[at + 1]) for at in (0, 2)]
        for start in (0, 2)
    )
    return [
        first.picked([start + n for n in (0, 1, 8, 9, 4, 5, 12, 13)], second)
        for (first, second), start in ((low, 0), (low, 2), (high, 0), (high, 2))
    ]


@inline()
def sample_cubic_rgb_row(
    source: Memory, height: Lanes, width: Lanes, cells: Memory, parts: Memory, marks: Memory, fill: Memory, line: Memory
) -> None:
    """As `warp._sample_row`, for a source that is at least 4 × 4.

    A pixel reads four neighbours in each of four rows. At the left and right edges those are moved inwards, and the
    weights of the taps beyond the edge go to the outermost one.
    """
    if source.element != INT8:
        return
    pitch, colors = marks.size, [fill[channel].spread(GROUP) for channel in range(3)]
    height, width, is_cubic = height.cast("trunc", INT32), width.cast("trunc", INT32), height > 0

    def weights(x: Lanes) -> list[Lanes]:
        return [filter_weight((parts.load(x, GROUP) - tap).call("fabs"), is_cubic) for tap in range(-1, 3)]

    with loop(0, pitch, GROUP) as x:
        rgb = Variables(colors)
        with when(marks.load(x, GROUP).viewed(INT64).equals(ALL_PADDING) ^ 1):
            column, (a, b, c, d) = cells.load(x, GROUP), weights(x)
            is_first, is_last, zero = column < 1, column > width - 3, a.filled(0)
            across = [
                first.where(is_first, last.where(is_last, inner))
                for first, inner, last in zip((a + b, c, d, zero), (a, b, c, d), (zero, a, b, c + d), strict=True)
            ]
            left = (column - 1).clipped(0, width - 4) * 3
            rgb.set([zero] * 3)
            with loop(-1, x.filled(3)) as tap:
                row = (cells.load(pitch + x, GROUP) + tap.cast("trunc", INT32)).clipped(0, height - 1)
                starts = row * (width * 3) + left
                is_early = starts > source.size.cast("trunc", INT32) - _SPAN  # the array ends before the span would
                starts = (starts - 4).where(is_early, starts)
                spans = [source.load(starts.lane(n).cast("zext", INT64), _SPAN).viewed(INT32, 4) for n in range(GROUP)]
                words = [later.where(is_early, own) for own, later in pairwise(_by_word(spans))]
                values = [(words[at // 4] >> at % 4 * 8 & 255).cast("sitofp", line.element) for at in range(12)]
                down = filter_weight(
                    (parts.load(pitch + x, GROUP) - tap.cast("sitofp", line.element)).call("fabs"), is_cubic
                )
                sums = (reduce(add, map(mul, values[channel::3], across)) for channel in range(3))
                rgb.set(total + own * down for total, own in zip(rgb, sums, strict=True))
            is_padding = marks.load(x, GROUP) > 0
            rgb.set(color.where(is_padding, own.clipped(0, 255)) for color, own in zip(colors, rgb, strict=True))
        for channel, blended in enumerate(rgb):
            line.store(pitch * channel + x, blended)

"""From a JPEG's coefficients to RGB, in the integer arithmetic that libjpeg uses, so that every byte is the same."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.lanes import FLOAT64, INT8, INT16, INT32, Lanes, Memory, inline, joined
from streamseg._typing import Array

STEP = 32
"""Pixels converted at once. Planes and the output need room for that many past their ends."""
_MIDDLE = 128 << 4
_PAIRED = (0, 4, 2, 6, 1, 3, 5, 7)
_ZIGZAG = sorted(range(64), key=lambda n: (n // 8 + n % 8, n // 8 if (n // 8 + n % 8) % 2 else n % 8))
_BY_COLUMN = [8 * row + column for at in range(0, 8, 2) for column in _PAIRED for row in _PAIRED[at : at + 2]]
PLACES = [_BY_COLUMN.index(n) for n in _ZIGZAG]
"""Where the transform wants each of a block's coefficients. Reordering whole vectors is slow without AVX-512."""


def _fixed(value: float, bits: int = 13) -> int:
    return round(value * (1 << bits))


def _odd_factors() -> list[list[int]]:
    """What inputs 1, 3, 5 and 7 add to outputs 0 to 3, with the rounding of libjpeg's factorisation."""
    x1, x3, x5, x7 = np.eye(4, dtype=int)
    shared = (x1 + x3 + x5 + x7) * _fixed(1.175875602)
    a, b = (x7 + x1) * -_fixed(0.899976223), (x5 + x3) * -_fixed(2.562915447)
    c, d = shared - (x7 + x3) * _fixed(1.961570560), shared - (x5 + x1) * _fixed(0.390180644)
    owns = (x1, 1.501321110, a + d), (x3, 3.072711026, b + c), (x5, 2.053119869, b + d), (x7, 0.298631336, a + c)
    return [(x * _fixed(factor) + rest).tolist() for x, factor, rest in owns]


def _inverse_dct_pass(x04: Lanes, x26: Lanes, x13: Lanes, x57: Lanes, shift: int) -> list[Lanes]:
    """Eight 8-point transforms. In: two int16 of each, side by side. Out: for each point, an int32 of each."""
    turn, words = _fixed(0.541196100), x04.viewed(INT32, 8)
    high, low = x26.pair_products(turn + _fixed(0.765366865), turn), x26.pair_products(turn, turn - _fixed(1.847759065))
    x0, x4 = (words << 16 >> 3) + (1 << shift - 1), (words & -65536) >> 3
    even = x0 + x4 + high, x0 - x4 + low, x0 - x4 - low, x0 + x4 - high
    odd = [x13.pair_products(a, b) + x57.pair_products(c, d) for a, b, c, d in _odd_factors()]
    points = [even[i] + odd[i] for i in range(4)] + [even[i] - odd[i] for i in (3, 2, 1, 0)]
    return [point >> shift for point in points]


def _in_halves(first: Lanes, second: Lanes, order: Iterable[int]) -> Lanes:
    """Pick alike in each half of two vectors, where `second`'s half follows `first`'s. AVX2 is slow across halves."""
    half, picks = first.count // 2, list(order)
    return first.picked((start + n + half * (n >= half) for start in (0, half) for n in picks), second)


def _packed(vectors: list[Lanes], element: Any, lowest: int | None = None) -> list[Lanes]:
    """Each two vectors of 256 bits as one of narrower lanes, with saturation, in the order of `_in_halves`."""
    lowest = -1 << element.width - 1 if lowest is None else lowest
    pairs = zip(vectors[::2], vectors[1::2], strict=True)
    clipped = (joined(pair).clipped(lowest, lowest + (1 << element.width) - 1) for pair in pairs)
    # Picked as doubles, or LLVM would pick first, and no longer see one saturating instruction.
    quarters = (own.cast("trunc", element).viewed(FLOAT64, 4) for own in clipped)
    return [own.picked((0, 2, 1, 3)).viewed(element, 2 * vectors[0].count) for own in quarters]


@inline()
def inverse_dct(blocks: Memory, block: Lanes, steps: Lanes, plane: Memory, at: Lanes, stride: Lanes) -> None:
    """Write a block's 8×8 bytes, and clear it. It and its quantisation `steps` are 64 int16 as PLACES orders them."""
    x04, x26, x13, x57 = (blocks.load(block + n, 16) * blocks.load(steps + n, 16) for n in range(0, 64, 16))
    blocks.store(block, blocks.load(block, 64) * 0)
    rows = [two.viewed(INT32, 8) for two in _packed(_inverse_dct_pass(x04, x26, x13, x57, 11), INT16)]
    by_pair = [[_in_halves(rows[n], rows[n + 1], range(k, 8, 2)) for n in (0, 2)] for k in (0, 1)]
    x04, x26, x13, x57 = (
        top.picked([*range(half, half + 4), *range(half + 8, half + 12)], bottom).viewed(INT16, 16)
        for half in (0, 4)
        for top, bottom in by_pair
    )
    columns = _packed(_packed(_inverse_dct_pass(x04, x26, x13, x57, 18), INT16), INT8)
    by_row = [4 * column + row for row in range(4) for column in range(4)]
    left, right = (_in_halves(four ^ -128, four, by_row).viewed(INT32, 8) for four in columns)
    for k in (0, 2):
        pixels = _in_halves(left, right, (k, k + 4, k + 1, k + 5)).viewed(FLOAT64, 4)
        for n, row in enumerate((k, k + 1, k + 4, k + 5)):
            plane.store(at + stride * row, pixels.lane(n).viewed(INT8, 8))


def _even_and_odd(plane: Memory, at: Lanes) -> list[Lanes]:
    """STEP bytes as two vectors of int16. Widened chroma comes apart like this too, so neither needs a shuffle."""
    pairs = plane.load(at, STEP).viewed(INT16, STEP // 2)
    return [pairs & 255, pairs >> 8 & 255]


def _rgb(luma: Lanes, blue: Lanes, red: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """From int16, with chroma about 0. Each factor's whole part is added apart, so that the rest fits in 16 bits."""

    def scaled(values: Lanes, factor: int) -> Lanes:
        return (((values + values).cast("sext", INT32) * factor >> 16).cast("trunc", INT16) + 1) >> 1

    both = (_in_halves(blue, red, (k + n // 2 + n % 2 * 8 for n in range(8))) for k in (0, 4))
    green = [(own.pair_products(-_fixed(0.34414, 16), 65536 - _fixed(0.71414, 16)) + 32768) >> 16 for own in both]
    return (
        luma + red + scaled(red, _fixed(1.40200, 16) - 65536),
        luma - red + _packed(green, INT16)[0],
        luma + blue + blue + scaled(blue, _fixed(1.77200, 16) - 131072),
    )


def _store_rgb(luma: list[Lanes], blue: list[Lanes], red: list[Lanes], out: Memory, at: Lanes) -> None:
    channels = [_packed(list(own), INT8, lowest=0)[0] for own in zip(*map(_rgb, luma, blue, red), strict=True)]
    nothing = channels[0].filled(0)
    for start in range(0, 48, 16):
        pixels = [divmod(byte, 3) for byte in range(start, start + 16)]
        r, g, b = (
            _in_halves(channel, nothing, (x // 2 + x % 2 * 8 if c == own else 16 for x, c in pixels))
            for own, channel in enumerate(channels)
        )
        for half in (0, 16):
            out.store(at + (start + 3 * half), (r | g | b).picked(range(half, half + 16)))


@inline()
def _convert(planes: Memory, luma: Lanes, blue: Lanes, red: Lanes, out: Memory, at: Lanes) -> None:
    blues, reds = ([values - 128 for values in _even_and_odd(planes, own)] for own in (blue, red))
    _store_rgb(_even_and_odd(planes, luma), blues, reds, out, at)


@inline()
def _convert_halved(
    planes: Memory, luma: Lanes, near: Lanes, far: Lanes, to_red: Lanes, is_quartered: Lanes, out: Memory, at: Lanes
) -> None:
    """Chroma at half the width, from two rows that weigh 3 and 1, is widened by the same triangle filter."""
    quartered = is_quartered.cast("trunc", INT16)

    def wide(at: Lanes) -> Lanes:
        return planes.load(at, STEP // 2).cast("zext", INT16)

    def widened(near: Lanes, far: Lanes) -> list[Lanes]:
        left, own, right = (wide(near + k) * 3 + wide(far + k) for k in (-1, 0, 1))
        return [
            (own * 3 + left + (quartered * 4 + (4 - _MIDDLE))) >> 4,
            (own * 3 + right + (quartered * -1 + (8 - _MIDDLE))) >> 4,
        ]

    _store_rgb(_even_and_odd(planes, luma), widened(near, far), widened(near + to_red, far + to_red), out, at)


@kernel
def to_rgb(planes: Array, layout: tuple[int, ...], height: int, width: int, out: Array) -> None:
    """Write (height, width, 3) flat into `out`. See `_formats.jpeg_baseline.Planes` for `layout`."""
    across, down, luma_stride, chroma_stride, blue, red = layout
    last_row, last_column = (height - 1) // down, (width - 1) // across
    for row in range(last_row + 1 if across == 2 else 0):
        for start in (blue + row * chroma_stride, red + row * chroma_stride):
            planes[start - 1], planes[start + last_column + 1] = planes[start], planes[start + last_column]
    for y in range(height):
        luma, near, at = y * luma_stride, y // down * chroma_stride, 3 * y * width
        if across == 1:
            for x in range(0, width, STEP):
                _convert(planes, luma + x, blue + near + x, red + near + x, out, at + 3 * x)
            continue
        far = near if down == 1 else min(max(y // 2 + 2 * (y % 2) - 1, 0), last_row) * chroma_stride
        for x in range(0, width, STEP):
            own = blue + (x >> 1)
            _convert_halved(planes, luma + x, own + near, own + far, red - blue, down - 1, out, at + 3 * x)

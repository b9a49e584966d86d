"""From a JPEG's coefficients to RGB, in the integer arithmetic that libjpeg uses, so that every byte is the same."""

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.lanes import INT8, INT16, INT32, INT64, Lanes, Memory, inline, joined
from streamseg._typing import Array

STEP = 32
"""Pixels converted at once. Planes and the output need room for that many past their ends."""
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


def _inverse_dct_pass(pairs: Lanes, shift: int) -> Lanes:
    """Eight 8-point transforms. In: int16 by (pair of _PAIRED, transform, member). Out: int32 by (point, transform)."""
    x04, x26, x13, x57 = (pairs.picked(range(16 * pair, 16 * pair + 16)) for pair in range(4))
    turn, words = _fixed(0.541196100), x04.viewed(INT32, 8)
    high, low = x26.pair_products(turn + _fixed(0.765366865), turn), x26.pair_products(turn, turn - _fixed(1.847759065))
    x0, x4 = (words << 16 >> 3) + (1 << shift - 1), (words & -65536) >> 3
    even = x0 + x4 + high, x0 - x4 + low, x0 - x4 - low, x0 + x4 - high
    odd = [x13.pair_products(a, b) + x57.pair_products(c, d) for a, b, c, d in _odd_factors()]
    points = [even[i] + odd[i] for i in range(4)] + [even[i] - odd[i] for i in (3, 2, 1, 0)]
    return joined(points) >> shift


@inline()
def inverse_dct(
    blocks: Memory, block: Lanes, level: Lanes, steps: Memory, table: Lanes, plane: Memory, at: Lanes, stride: Lanes
) -> None:
    """Write a block's 8×8 bytes, and clear it. It is 64 int16 as PLACES orders them, with `level` as the first."""
    stored = blocks.load(block, 64)
    blocks.store(block, stored * 0)
    values = stored.with_lane(0, level.cast("trunc", INT16)) * steps.load(table, 64)
    middle = _inverse_dct_pass(values, 11).clipped(-32768, 32767).cast("trunc", INT16).viewed(INT32, 32)
    by_row = middle.picked(4 * row + pair for pair in range(4) for row in range(8)).viewed(INT16, 64)
    pixels = _inverse_dct_pass(by_row, 18).clipped(-128, 127).cast("trunc", INT8) ^ -128
    rows = pixels.picked(8 * column + row for row in range(8) for column in range(8)).viewed(INT64, 8)
    for row in range(8):
        plane.store(at + stride * row, rows.lane(row).viewed(INT8, 8))
    plane.prefetch(at + stride * ((at >> 3 & 7) + 8))  # eight blocks in a row ask for the lines below them


@inline()
def fill_block(level: Lanes, plane: Memory, at: Lanes, stride: Lanes) -> None:
    """A block with no coefficient but the first, which is `level` once dequantised."""
    values = (((level + 4) >> 3) + 128).clipped(0, 255).cast("trunc", INT8).spread(8)
    for row in range(8):
        plane.store(at + stride * row, values)


def _wide(plane: Memory, at: Lanes, count: int) -> Lanes:
    return plane.load(at, count).cast("zext", INT16)


def _store_rgb(luma: Lanes, blue: Lanes, red: Lanes, out: Memory, at: Lanes) -> None:
    """From STEP int16 values each. Each factor's whole part is added apart, so that the rest fits in 16 bits."""
    blue, red = blue - 128, red - 128

    def scaled(values: Lanes, factor: int) -> Lanes:
        return (((values + values).cast("sext", INT32) * factor >> 16).cast("trunc", INT16) + 1) >> 1

    both = blue.picked((x // 2 + x % 2 * STEP for x in range(2 * STEP)), red)
    green = both.pair_products(-_fixed(0.34414, 16), 65536 - _fixed(0.71414, 16))
    channels = (
        luma + red + scaled(red, _fixed(1.40200, 16) - 65536),
        luma - red + ((green + 32768) >> 16).cast("trunc", INT16),
        luma + blue + blue + scaled(blue, _fixed(1.77200, 16) - 131072),
    )
    r, g, b = (channel.clipped(0, 255).cast("trunc", INT8) for channel in channels)
    out.store(at, joined([r, g, b, b]).picked(x + STEP * channel for x in range(STEP) for channel in range(3)))


@inline()
def _convert(planes: Memory, luma: Lanes, blue: Lanes, red: Lanes, out: Memory, at: Lanes) -> None:
    _store_rgb(_wide(planes, luma, STEP), _wide(planes, blue, STEP), _wide(planes, red, STEP), out, at)


@inline()
def _convert_halved(
    planes: Memory, luma: Lanes, near: Lanes, far: Lanes, to_red: Lanes, is_quartered: Lanes, out: Memory, at: Lanes
) -> None:
    """Chroma at half the width, from two rows that weigh 3 and 1, is widened by the same triangle filter."""
    quartered = is_quartered.cast("trunc", INT16)

    def widened(near: Lanes, far: Lanes) -> Lanes:
        left, own, right = (
            _wide(planes, near + k, STEP // 2) * 3 + _wide(planes, far + k, STEP // 2) for k in (-1, 0, 1)
        )
        even, odd = (own * 3 + left + (quartered * 4 + 4)) >> 4, (own * 3 + right + 8 - quartered) >> 4
        return even.picked((x // 2 + x % 2 * STEP // 2 for x in range(STEP)), odd)

    _store_rgb(_wide(planes, luma, STEP), widened(near, far), widened(near + to_red, far + to_red), out, at)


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

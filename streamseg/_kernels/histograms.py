"""Curves that come from an image's own histograms. `padding` is (H, W) bool, or empty if there is none."""

import numpy as np

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.curves import cube_root, fitted, fused
from streamseg._kernels.lanes import FLOAT32, INT32, INT64, Lanes, Memory, inline, joined, loop, when
from streamseg._kernels.lines import STRIDE, read_line, real_span, write_line
from streamseg._kernels.stages import reflected
from streamseg._typing import Array

_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])
_TO_XYZ /= _TO_XYZ.sum(1, keepdims=True)  # sRGB's primaries, relative to its white
_KNEE, _SLOPE, _FOOT = 6 / 29, 841 / 108, 4 / 29  # CIE Lab's curve


@row_helper
def _bin(value: float, scale: float, last: int) -> int:
    place = value * scale + 0.5
    return last if place >= last else int(place) if place > 0 else 0


@kernel
def count_levels(source: Array, padding: Array, scale: float, counts: Array) -> None:
    """Add the real pixels of (H, W, C) to `counts`, (C, bins). A value's bin is `scale` times it."""
    is_plain = source.itemsize == 1 and source.dtype.type(-1) > 0 and counts.shape[1] == 256 and scale == 1
    for y in range(source.shape[0]):
        for x in range(source.shape[1]):
            if not (padding.size and padding[y, x]):
                for c in range(source.shape[2]):
                    value = source[y, x, c]
                    counts[c, np.uint32(value if is_plain else _bin(value, scale, counts.shape[1] - 1))] += 1


@kernel
def look_up(source: Array, scale: float, tables: Array, out: Array) -> None:
    """`source` and `out` are (N, C). `tables` is (C, bins), with bins as in `count_levels`."""
    is_plain = source.itemsize == 1 and source.dtype.type(-1) > 0 and tables.shape[1] == 256 and scale == 1
    for c in range(source.shape[1]):
        for n in range(source.shape[0]):
            value = source[n, c]
            out[n, c] = tables[c, np.uint32(value if is_plain else _bin(value, scale, tables.shape[1] - 1))]


def _mixed(matrix: Array, channels: list[Lanes]) -> list[Lanes]:
    return [fused(channels[0], a, fused(channels[1], b, channels[2] * c)) for a, b, c in matrix.tolist()]


def _linear_rgb(line: Memory, x: Lanes, reciprocal: Lanes) -> list[Lanes]:
    shares = (line.load(x * 3, 3 * STRIDE) * reciprocal).clipped(0, 1)
    return [
        fitted(lambda v: ((v + 0.055) / 1.055) ** 2.4, 0.04, 1, 6, own).where(own > 0.04045, own * (1 / 12.92))
        for own in (shares.picked(range(c, 3 * STRIDE, 3)) for c in range(3))
    ]


def _encoded(light: Lanes) -> Lanes:
    root = light.at_least(0).call("sqrt").call("sqrt")
    curve = fitted(lambda v: 1.055 * v ** (4 / 2.4) - 0.055, 0.23, 1, 4, root.at_most(1.01))
    return curve.where(light > 0.0031308, light * 12.92)


def _compressed(light: Lanes) -> Lanes:
    return cube_root(light.at_least(_KNEE**3)).where(light > _KNEE**3, fused(light, _SLOPE, _FOOT))


def _expanded(value: Lanes) -> Lanes:
    return (value * value * value).where(value > _KNEE, (value - _FOOT) * (1 / _SLOPE))


@inline()
def _lightness(line: Memory, width: Lanes, is_rgb: Lanes, white: Lanes, out: Memory, to: Lanes) -> None:
    """From 0 to 255: Lab's L, or the grey value."""
    with loop(0, width, STRIDE) as x:
        with when(is_rgb):
            (luminance,) = _mixed(_TO_XYZ[1:2], _linear_rgb(line, x, white.filled(1) / white))
            out.store(to + x, ((_compressed(luminance) - _FOOT) * (116 * 2.55)).clipped(0, 255))
        with when(is_rgb ^ 1):
            out.store(to + x, (line.load(x, STRIDE) * (white.filled(255) / white)).clipped(0, 255))


@inline()
def _mapped(
    levels: Memory,
    at: Lanes,
    width: Lanes,
    corners: Memory,
    row: Lanes,
    cells: Memory,
    rightness: Memory,
    downness: Lanes,
    source: Memory,
    out: Memory,
) -> None:
    """Each level through the curves of the four nearest tiles, whose bytes share a word of `corners`."""
    corners = corners.from_index(row)
    with loop(0, width, STRIDE) as x:
        level, cell, right = levels.load(at + x, STRIDE), cells.load(x, STRIDE), rightness.load(x, STRIDE)

        def curve(whole: Lanes) -> Lanes:
            words = places = cell + whole.cast("fptosi", INT32)
            for lane in range(STRIDE):
                words = words.with_lane(lane, corners[places.lane(lane).cast("zext", INT64)])
            a, b, c, d = ((words >> shift & 255).cast("sitofp", FLOAT32) for shift in (0, 8, 16, 24))
            above, below = fused(b - a, right, a), fused(d - c, right, c)
            return fused(below - above, downness, above)

        if getattr(source.element, "width", 0) == 8:
            out.store(x, curve(level.call("rint")))
        else:  # keep what lies between the bins
            whole = level.call("floor").at_most(254)
            lower = curve(whole)
            out.store(x, lower + (curve(whole + 1) - lower) * (level - whole))


@inline()
def _relit(line: Memory, width: Lanes, is_rgb: Lanes, white: Lanes, old: Memory, at: Lanes, new: Memory) -> None:
    """Give the line's pixels another lightness, and keep Lab's a and b."""
    with loop(0, width, STRIDE) as x:
        level = new.load(x, STRIDE)
        with when(is_rgb):
            rise = (level - old.load(at + x, STRIDE)) * (1 / (116 * 2.55))
            sides = _mixed(_TO_XYZ[::2], _linear_rgb(line, x, white.filled(1) / white))
            first, last = (_expanded(_compressed(light) + rise) for light in sides)
            middle = _expanded(level * (1 / (116 * 2.55)) + _FOOT)
            rgb = [_encoded(light) * white for light in _mixed(np.linalg.inv(_TO_XYZ), [first, middle, last])]
            line.store(x * 3, joined([*rgb, rgb[0]]).picked(n + STRIDE * c for n in range(STRIDE) for c in range(3)))
        with when(is_rgb ^ 1):
            line.store(x, level * (white * (1 / 255)))


@inline()
def _to_bins(levels: Memory, at: Lanes, width: Lanes, cells: Memory, out: Memory) -> None:
    with loop(0, width, STRIDE) as x:
        out.store(x, levels.load(at + x, STRIDE).call("rint").cast("fptosi", INT32) + cells.load(x, STRIDE))


@row_helper
def _limited_curve(counts: Array, at: int, area: int, clip_limit: float) -> None:
    """Turn 256 counts into their curve. What is clipped, and the share of the padding, is spread evenly."""
    most, excess = max(int(clip_limit * area / 256), 1), area
    for level in range(256):
        counts[at + level] = min(counts[at + level], most)
        excess -= counts[at + level]
    rest = excess % 256
    for n in range(rest):
        counts[at + n * (256 // rest)] += 1
    total, scale = 0, np.float32(255) / np.float32(area)
    for level in range(256):
        total += counts[at + level] + excess // 256
        counts[at + level] = np.int32(np.rint(np.float32(total) * scale))


@kernel
def clahe(source: Array, padding: Array, rows: int, columns: int, clip_limit: float, bounds: Array, out: Array) -> None:
    """OpenCV's CLAHE on the lightness of (H, W, 1 or 3). `bounds` is float32: 0 and the full scale.

    Padding may be left unwritten.
    """
    height, width, channels = source.shape
    is_rgb, white, count, pitch = channels == 3, bounds[1], width * channels, width + STRIDE
    # Unless both sides divide evenly, OpenCV mirrors both up to their next multiple.
    is_uneven = height % rows != 0 or width % columns != 0
    tile_height, tile_width = height // rows + is_uneven, width // columns + is_uneven
    line, mapped = np.zeros(count + 3 * STRIDE, np.float32), np.zeros(pitch, np.float32)
    levels, rightness = np.empty(height * pitch, np.float32), np.zeros(pitch, np.float32)
    cells, bins, curves = (
        np.zeros(pitch, np.int32),
        np.zeros(pitch, np.uint32),
        np.zeros(rows * columns * 256, np.int32),
    )
    for y in range(height):
        left, length = real_span(padding, y, width)
        read_line(source, y * count + left * channels, length * channels, line, 0)
        _lightness(line, length, is_rgb, white, levels, y * pitch)

    for x in range(width):
        cells[x] = x // tile_width * 256
    for y in range(rows * tile_height):
        own, first = reflected(y, height), np.uint64(y // tile_height * columns * 256)
        left, length = real_span(padding, own, width)
        _to_bins(levels, own * pitch, length, cells[left:], bins)
        for x in range(length):
            if not (padding.size and padding[own, np.uint64(left + x)]):
                curves[first + bins[x]] += 1
        for x in range(width, columns * tile_width):
            if not (padding.size and padding[own, reflected(x, width)]):
                curves[np.int64(first) + x // tile_width * 256 + np.int64(bins[reflected(x, width) - left]) % 256] += 1
    for tile in range(rows * columns):
        _limited_curve(curves, tile * 256, tile_height * tile_width, clip_limit)

    corners = np.zeros((rows + 1) * (columns + 1) * 256, np.int32)
    for cell in range((rows + 1) * (columns + 1)):
        for corner in range(4):
            row = min(max(cell // (columns + 1) - 1 + corner // 2, 0), rows - 1)
            column = min(max(cell % (columns + 1) - 1 + corner % 2, 0), columns - 1)
            to, at = np.uint64(cell * 256), np.uint64((row * columns + column) * 256)
            for level in range(256):
                corners[to + np.uint64(level)] |= curves[at + np.uint64(level)] << 8 * corner
    for x in range(width):
        place = x / tile_width + 0.5
        cells[x], rightness[x] = int(place) * 256, place - int(place)
    for y in range(height):
        place = y / tile_height + 0.5
        band, downness = int(place) * (columns + 1) * 256, np.float32(place - int(place))
        left, length = real_span(padding, y, width)
        _mapped(levels, y * pitch, length, corners, band, cells[left:], rightness[left:], downness, source, mapped)
        read_line(source, y * count + left * channels, length * channels, line, 0)
        _relit(line, length, is_rgb, white, levels, y * pitch, mapped)
        write_line(line, length * channels, bounds, out, y * count + left * channels)

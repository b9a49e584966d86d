"""The fused renderer for moves that are not separable: sample, recolour, normalise and pad, a row at a time.

A pixel is padding just where a label's would be. OpenCV's warps, with their blended edges, could not promise that.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.cubic import ALL_PADDING, sample_cubic_rgb_row
from streamseg._kernels.finishing import WIDTH, as_floats, clear_lines, fill_span, finish_row, line_size, padded
from streamseg._kernels.lanes import (
    INT8,
    INT16,
    INT32,
    INT64,
    Lanes,
    Memory,
    Variables,
    inline,
    joined,
    loop,
    when,
)
from streamseg._kernels.resample import filter_weight, two_taps
from streamseg._kernels.routes import Route, find_padding, new_scratch
from streamseg._kernels.stage_maps import COLUMNS, GROUP, Point, map_points, new_band
from streamseg._typing import Array

NEAREST, BILINEAR, BICUBIC = range(3)
_RANGE = 8
_BITS = 14
_ONE, _LONGEST_RGB_SIDE = 1 << _BITS, 1 << 30 - _BITS
_AHEAD = 4


@inline()
def _locate_row(stages: Memory, nodes: Memory, band: Memory, us: Memory, v: Lanes, kind: Lanes, places: Memory) -> None:
    """Write where each point comes from: all x, then all y."""
    pitch, v = us.size, v.cast("fptrunc", us.element)
    span = pitch.filled(0), pitch

    def read(x: Lanes) -> Point:
        return [places.load(x, GROUP), places.load(pitch + x, GROUP)]

    def write(x: Lanes, point: Point) -> None:
        places.store(x, point[0])
        places.store(pitch + x, point[1])

    map_points(stages, nodes, band, span, lambda x: [us.load(x, GROUP), v], write, us.element)
    with loop(COLUMNS, stages.size, COLUMNS) as at:
        map_points(stages.from_index(at), nodes, None, span, read, write, us.element)
    with when(kind.equals(NEAREST)), loop(0, places.size, GROUP) as x:
        places.store(x, places.load(x, GROUP).call("floor") + 0.5)


@inline()
def _find_cells(places: Memory, frame: Memory, pitch: Lanes, cells: Memory, parts: Memory) -> None:
    """Write the source pixel above and left of each place, and how far the place is past it."""
    with loop(0, pitch.filled(2)) as axis:
        gain, last, corner, last_cell = (frame[axis + at].cast("fptrunc", places.element) for at in range(0, _RANGE, 2))
        with loop(axis * pitch, (axis + 1) * pitch, GROUP) as x:
            inside = (places.load(x, GROUP) * gain - (corner + 0.5)).clipped(0, last)
            cell = inside.at_most(last_cell).cast("fptosi", INT32)
            cells.store(x, cell)
            parts.store(x, (inside - cell.cast("sitofp", places.element)).cast("fptrunc", parts.element))


@inline()
def _find_rgb_taps(places: Memory, frame: Memory, pitch: Lanes, stride: Lanes, taps: Memory) -> None:
    """For each GROUP, write the offsets of the upper left pixels, and the upper and lower pairs of int16 weights."""

    def splitter(axis: int, bits: int) -> Callable[[Lanes], tuple[Lanes, Lanes]]:
        gain, last, corner = ((frame[axis + at] * (1 << bits)).cast("fptrunc", places.element) for at in (0, 2, 4))
        last_cell = frame[axis + 6].cast("fptosi", INT32)

        def split(x: Lanes) -> tuple[Lanes, Lanes]:
            place = places.load(pitch * axis + x, GROUP) * gain - (corner + (1 << bits - 1))
            fixed = place.clipped(0, last).cast("fptosi", INT32)
            cell = (fixed >> bits).at_most(last_cell)
            return cell, fixed - (cell << bits)

        return split

    across, down = splitter(0, _BITS), splitter(1, _BITS + 1)
    with loop(0, pitch, GROUP) as x:
        (column, right), (row, depth) = across(x), down(x)
        both = (right << 16 | right.filled(_ONE) - right).viewed(INT16, 2 * GROUP)
        depth = depth.viewed(INT16, 2 * GROUP).picked(n & -2 for n in range(2 * GROUP))
        lower = ((both + both).cast("zext", INT32) * depth.cast("zext", INT32) >> 16).cast("trunc", INT16)
        for n, values in enumerate((column * 3 + row * stride.cast("trunc", INT32), both - lower, lower)):
            taps.store(x * 3 + n * GROUP, values.viewed(INT32, GROUP))


@inline()
def _sample_rgb_row(
    source: Memory, stride: Lanes, taps: Memory, marks: Memory, fill: Memory, trail: Memory, line: Memory
) -> None:
    """_ONE times the bilinear values, from uint8 RGB of at least 2 × 2. One word holds two pixels.

    `trail` has offsets from _AHEAD rows before. They tell where the rows to come will read, which no CPU foresees.
    """
    if source.element != INT8:
        return
    pitch, colors = marks.size, [(fill[channel] * _ONE).spread(GROUP) for channel in range(3)]
    below = source.from_index(stride - 2)  # its words end with their last pixel, since the array may too
    with loop(0, pitch, GROUP) as x:
        own_marks, rgb, own = marks.load(x, GROUP).viewed(INT64), Variables(colors), taps.from_index(x * 3)
        with when(own_marks.equals(ALL_PADDING) ^ 1):
            starts = [own[n].cast("zext", INT64) for n in range(GROUP)]
            onwards = starts[0] - trail[x >> 3]
            trail.store(x >> 3, starts[0])
            source.prefetch(starts[0] + onwards)
            below.prefetch(starts[GROUP // 2] + onwards)
            terms = []
            for row, skipped, weights_at in ((source, 0, GROUP), (below, 2, 2 * GROUP)):
                weights = own.load(weights_at, GROUP).viewed(INT16, 2 * GROUP)
                terms.append(two_taps(row, starts, weights, skipped))
            rgb.set((a + b).cast("sitofp", line.element) for a, b in zip(*terms, strict=True))
            with when(own_marks.equals(0) ^ 1):
                is_padding = marks.load(x, GROUP) > 0
                rgb.set(color.where(is_padding, values) for color, values in zip(colors, rgb, strict=True))
        for channel, blended in enumerate(rgb):
            line.store(pitch * channel + x, blended)


@inline()
def _sample_row(
    source: Memory,
    height: Lanes,
    width: Lanes,
    frame: Memory,
    cubic: Lanes,
    cells: Memory,
    parts: Memory,
    marks: Memory,
    fill: Memory,
    line: Memory,
) -> None:
    """From any type and number of channels. Taps beyond an edge repeat it."""
    pitch, channels, reach = marks.size, fill.size, height.filled(2).where(cubic, 1)

    def tap(x: Lanes, axis: int, number: Lanes, size: Lanes) -> tuple[Lanes, Lanes]:
        index = (cells.load(pitch * axis + x, GROUP).cast("sext", INT64) + number).clipped(0, size - 1)
        distance = (parts.load(pitch * axis + x, GROUP) - number.cast("sitofp", line.element)).call("fabs")
        return index, filter_weight(distance, cubic)

    with loop(0, pitch, GROUP) as x:
        for_each = (reach.filled(1) - reach, reach + 1)
        with loop(0, channels) as channel:
            line.store(pitch * channel + x, parts.load(x, GROUP).filled(0))
        with loop(*for_each) as down, loop(*for_each) as across:
            (row, row_weight), (column, column_weight) = tap(x, 1, down, height), tap(x, 0, across, width)
            firsts, weight = (row * width + column) * channels, row_weight * column_weight
            starts = [firsts.lane(n) for n in range(GROUP)]
            with loop(0, channels) as channel:
                values = as_floats(joined(source.load(start + channel, 1) for start in starts), source, line.element)
                total = line.load(pitch * channel + x, GROUP)
                # Else a NaN would spread to pixels that it has no part in.
                line.store(pitch * channel + x, total.where(weight.equals(0), total + values * weight))
        with loop(0, channels) as channel:
            total = line.load(pitch * channel + x, GROUP)
            if hasattr(source.element, "width"):
                total = total.clipped(*(frame[_RANGE + end].cast("fptrunc", line.element) for end in (0, 1)))
            line.store(pitch * channel + x, total.where(marks.load(x, GROUP).equals(0), fill[channel]))


@kernel
def render_warped(
    source: Array,
    frame: Array,
    stages: Array,
    precision: Any,
    route: Route,
    entries: tuple[Array, Array],
    kind: int,
    border: Array,
    rows: tuple[int, ...],
    columns: tuple[int, ...],
    tones: Array,
    factors: Array,
    fill: Array,
    half: int,
    out: Array,
    planar: bool,
) -> None:
    """As `render.render`, for axes that resize nothing and that show a warp of `source`.

    Args:
        frame: Float64 pairs. For x and y: the factor from the stages' result to the image that `source` is a window
            of, the window's last pixel, its first in that image, and the last that has a next. Then the type's range.
        stages: They take a pixel to its source without rounding on the way.
        precision: A float of the type that places are found in.
        route, entries: Which pixels are real, and their `us` and `vs`. Without stages, all are.
        kind: The filter.
        border: (C,), like `fill`: the colour of the warp's padding, before `tones`.
    """
    source_height, source_width, channels = source.shape
    count, left, width = columns[5], columns[6], columns[7]
    out_height, out_width = (out.shape[1], out.shape[2]) if planar else (out.shape[0], out.shape[1])
    plane, pixel = (out_height * out_width, 1) if planar else (1, channels)
    pitch, origin = padded(count, WIDTH), 0 * width  # a literal 0 would compile fill_span once more
    scratch, band, places = new_scratch(pitch), new_band(pitch), np.full(2 * pitch, precision)
    centres, us, vs = np.empty(pitch, places.dtype), np.empty(pitch), np.empty(rows[5])
    marks, trails, doubts = np.zeros(pitch, np.uint8), np.zeros((_AHEAD, pitch // GROUP), np.int64), origin
    for x in range(pitch):
        column = columns[0] + columns[3] + columns[4] * min(x, count - 1)
        centres[x], us[x] = column + 0.5, entries[0][column]
    for y in range(vs.size):
        vs[y] = entries[1][rows[0] + rows[3] + rows[4] * y]
    cells, parts = np.empty(3 * pitch, np.int32), np.empty(2 * pitch, fill.dtype)
    size = line_size(channels, pitch)
    line, starts, weights = np.empty(size, fill.dtype), np.empty(1, np.int64), np.empty(1, fill.dtype)
    spare, color, zeros = np.empty(size, out.dtype), np.empty(channels, out.dtype), np.empty(channels, out.dtype)
    clear_lines(line)
    for channel in range(channels):
        color[channel], zeros[channel] = fill[channel], 0
    is_rgb8 = channels == 3 and source.itemsize == 1 and frame[_RANGE] == 0
    is_rgb8 = is_rgb8 and 1 < source_height < _LONGEST_RGB_SIDE and 1 < source_width < _LONGEST_RGB_SIDE
    is_rgb8 = is_rgb8 and source.size < 1 << 31
    is_cubic_rgb8 = is_rgb8 and kind == BICUBIC and source_height > 3 and source_width > 3
    is_rgb8 = is_rgb8 and kind != BICUBIC
    rounds, starts[0], weights[0] = frame[_RANGE + 1] < np.inf, 0, 1 / _ONE if is_rgb8 else 1

    for y in range(out_height):
        own_width, drawn = width if y < rows[7] else 0, 0
        if count and 0 <= y - rows[6] < rows[5]:
            row, drawn = y - rows[6], count
            if route[0].size:
                doubts = find_padding(route, us, vs, row, doubts, scratch, marks)
            v = rows[0] + rows[3] + rows[4] * row + 0.5
            _locate_row(stages, route[1], band, centres, v, kind, places)
            if is_rgb8:
                _find_rgb_taps(places, frame, pitch, 3 * source_width, cells)
                _sample_rgb_row(source, 3 * source_width, cells, marks, border, trails[row % _AHEAD], line)
            else:
                _find_cells(places, frame, pitch, cells, parts)
                if is_cubic_rgb8:
                    sample_cubic_rgb_row(source, source_height, source_width, cells, parts, marks, border, line)
                else:
                    _sample_row(
                        source, source_height, source_width, frame, kind == BICUBIC, cells, parts, marks, border, line
                    )
            at, step = (y * out_width + left) * pixel, out_width * pixel
            finish_row(
                line,
                starts,
                weights,
                1,
                pitch,
                count,
                channels,
                rounds,
                tones,
                factors,
                half,
                spare,
                out,
                at,
                plane,
                step,
            )
        if drawn < out_width:
            fill_span(out, planar, y, origin, min(left, own_width), color)
            fill_span(out, planar, y, left + drawn, own_width, color)
            fill_span(out, planar, y, own_width, out_width, zeros)

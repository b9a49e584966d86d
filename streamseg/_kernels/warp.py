"""The fused renderer for moves that are not separable: sample, recolour, normalise and pad, a row at a time.

A pixel is padding just where a label's would be. OpenCV's warps, with their blended edges, could not promise that.
"""

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.finishing import WIDTH, as_floats, fill_span, finish_row, padded
from streamseg._kernels.lanes import INT8, INT32, INT64, Lanes, Memory, Variables, inline, joined, loop, when
from streamseg._kernels.resample import filter_weight
from streamseg._kernels.routes import COLUMNS, GROUP, Route, through_stage, trace_row
from streamseg._typing import Array

NEAREST, BILINEAR, BICUBIC = range(3)
_GAIN, _LAST, _CORNER, _LAST_CELL, _RANGE = range(0, 10, 2)


@inline()
def _locate_row(
    stages: Memory, nodes: Memory, us: Memory, v: Lanes, frame: Memory, kind: Lanes, cells: Memory, parts: Memory
) -> None:
    """Write the source pixel above and left of each point, and how far the point is past it: all x, then all y."""
    with loop(0, us.size, GROUP) as x:
        point = Variables([us.load(x, GROUP), v.spread(GROUP)])
        with loop(0, stages.size, COLUMNS) as at:
            point.set(through_stage(stages.from_index(at), nodes, *point))
        with when(kind.equals(NEAREST)):
            point.set(place.call("floor") + 0.5 for place in point)
        for axis, place in enumerate(point):
            inside = ((place * frame[_GAIN + axis] - 0.5) - frame[_CORNER + axis]).clipped(0, frame[_LAST + axis])
            cell = inside.call("floor").at_most(frame[_LAST_CELL + axis])
            cells.store(x + us.size * axis, cell.cast("fptosi", INT32))
            parts.store(x + us.size * axis, (inside - cell).cast("fptrunc", parts.element))


@inline()
def _sample_rgb_row(
    source: Memory, stride: Lanes, cells: Memory, parts: Memory, ys: Memory, fill: Memory, line: Memory
) -> None:
    """Bilinearly, from uint8 RGB of at least 2 × 2. One word holds two pixels."""
    if source.element != INT8:
        return
    pitch = ys.size
    with loop(0, pitch, GROUP) as x:
        cells.store(x, cells.load(x, GROUP) * 3 + cells.load(pitch + x, GROUP) * stride.cast("trunc", INT32))
    below = source.from_index(stride - 2)  # its words end with their last pixel, since the array may too
    with loop(0, pitch, GROUP) as x:
        is_real, rgb = ys.load(x, GROUP) > -1, Variables(fill[channel].spread(GROUP) for channel in range(3))
        with when(is_real.viewed(INT8).equals(0) ^ 1):
            starts = [cells[x + n].cast("zext", INT64) for n in range(GROUP)]
            right, down = parts.load(x, GROUP), parts.load(pitch + x, GROUP)
            blends = []
            for row, skipped in ((source, 0), (below, 2)):
                words = joined(row.load(start, 8).viewed(INT64, 1) for start in starts).viewed(INT32, 2 * GROUP)
                halves = [words.picked(range(half, 2 * GROUP, 2)) for half in (0, 1)]
                values = [
                    (halves[n // 4] >> n % 4 * 8 & 255).cast("sitofp", line.element)
                    for n in range(skipped, skipped + 6)
                ]
                blends.append([a + (b - a) * right for a, b in zip(values[:3], values[3:], strict=True)])
            rgb.set((a + (b - a) * down).where(is_real, color) for a, b, color in zip(*blends, rgb, strict=True))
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
    ys: Memory,
    fill: Memory,
    line: Memory,
) -> None:
    """From any type and number of channels. Taps beyond an edge repeat it."""
    pitch, channels, reach = ys.size, fill.size, height.filled(2).where(cubic, 1)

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
            line.store(pitch * channel + x, total.where(ys.load(x, GROUP) > -1, fill[channel]))


@kernel
def render_warped(
    source: Array,
    frame: Array,
    stages: Array,
    route: Route,
    centres: tuple[Array, Array],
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
        route, centres: Which pixels are real, and where each row and column enters that. It may have no stages.
        kind: The filter.
        border: (C,), like `fill`: the colour of the warp's padding, before `tones`.
    """
    source_height, source_width, channels = source.shape
    count, left, width = columns[5], columns[6], columns[7]
    out_height, out_width = (out.shape[1], out.shape[2]) if planar else (out.shape[0], out.shape[1])
    plane, pixel = (out_height * out_width, 1) if planar else (1, channels)
    pitch, origin = padded(count, WIDTH), 0 * width  # a literal 0 would compile fill_span once more
    us, entries, xs, ys = np.empty(pitch), np.empty(pitch), np.empty(pitch, np.int32), np.empty(pitch, np.int32)
    for x in range(pitch):
        column = columns[0] + columns[3] + columns[4] * min(x, count - 1)
        us[x], entries[x], ys[x] = column + 0.5, centres[1][column], 0
    cells, parts = np.empty(2 * pitch, np.int32), np.empty(2 * pitch, fill.dtype)
    line, starts, weights = np.empty(channels * pitch, fill.dtype), np.empty(1, np.int64), np.empty(1, fill.dtype)
    spare, color, zeros = np.empty(3 * WIDTH, out.dtype), np.empty(channels, out.dtype), np.empty(channels, out.dtype)
    starts[0], weights[0] = 0, 1
    for channel in range(channels):
        color[channel], zeros[channel] = fill[channel], 0
    is_rgb8 = channels == 3 and source.itemsize == 1 and frame[_RANGE] == 0 and kind != BICUBIC
    is_rgb8 = is_rgb8 and min(source_height, source_width) > 1 and source.size < 1 << 31
    rounds = frame[_RANGE + 1] < np.inf

    for y in range(out_height):
        own_width, drawn = width if y < rows[7] else 0, 0
        if count and 0 <= y - rows[6] < rows[5]:
            row, drawn = rows[0] + rows[3] + rows[4] * (y - rows[6]), count
            if route[0].size:
                trace_row(route, entries, centres[0][row], xs, ys)
            _locate_row(stages, route[1], us, row + 0.5, frame, kind, cells, parts)
            if is_rgb8:
                _sample_rgb_row(source, 3 * source_width, cells, parts, ys, border, line)
            else:
                _sample_row(source, source_height, source_width, frame, kind == BICUBIC, cells, parts, ys, border, line)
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

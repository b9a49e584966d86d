"""Following pixels back through a chain with moves that are not separable. Each move picks a whole pixel.

A *route* is (stages, nodes, tables). `stages` has a row for each such move, the last move first: see `stage_maps`.
`tables` holds the int64 source rows and columns of the separable moves before each. Pixels enter a route at the centres
`us` and `vs`, which are NaN for padding, and `us` has whole vectors of WIDTH.
"""

from typing import TypeAlias

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import brief_kernel, helper, kernel, row_helper
from streamseg._kernels.finishing import WIDTH, padded
from streamseg._kernels.labels import trace
from streamseg._kernels.lanes import INT16, INT32, INT64, Lanes, Memory, Variables, inline, joined, loop, when
from streamseg._kernels.stage_maps import (
    COLUMNS,
    GRID,
    GROUP,
    HIGH,
    INSET,
    KIND,
    LONGEST_OFFSET,
    LOW,
    ORIGIN,
    SIZE,
    STEP,
    TABLE,
    Point,
    map_points,
    new_band,
)
from streamseg._typing import Array

Route: TypeAlias = tuple[Array, Array, Array]
Scratch: TypeAlias = tuple[Array, Array, Array, Array, Array]
"""A row's source columns and rows, int32 and −1 for padding; a band; the spans that must be traced; and a box."""
_PADDING, _REAL, _MIXED = range(3)
_SLACK, _LARGEST_BOX = 0.01, 16 * WIDTH * WIDTH


def _look_up(stage: Memory, tables: Memory, span: tuple[Lanes, Lanes], xs: Memory, ys: Memory) -> None:
    for axis, indices in enumerate((xs, ys)):
        start = stage[TABLE + axis].cast("fptosi", INT64)
        with when(start > -1), loop(*span) as x:
            index = indices[x]
            found = tables[start + index.at_least(0).cast("sext", INT64)].cast("trunc", INT32)
            indices.store(x, found | index >> 31)


@inline()
def _trace_span(
    stages: Memory,
    nodes: Memory,
    tables: Memory,
    us: Memory,
    v: Lanes,
    start: Lanes,
    stop: Lanes,
    xs: Memory,
    ys: Memory,
    band: Memory,
) -> None:
    def through(stage: Memory, later: Memory | None) -> None:
        lows, highs = ([stage[at + axis].cast("fptosi", INT32) for axis in (0, 1)] for at in (LOW, HIGH))
        onwards = [(later[STEP + axis], later[ORIGIN + axis] + 0.5) for axis in (0, 1)] if later else []

        def read(x: Lanes) -> Point:
            if later is None:
                return [us.load(x, GROUP), v]
            indices = (own.load(x, GROUP).cast("sitofp", v.element) for own in (xs, ys))
            return [index * step + origin for index, (step, origin) in zip(indices, onwards, strict=True)]

        def write(x: Lanes, point: Point) -> None:
            found = [place.call("floor").clipped(-1, 2.0**30).cast("fptosi", INT32) for place in point]
            # Its sign is set outside either range.
            outside = found[0] - lows[0] | found[1] - lows[1] | (found[0] - highs[0] & found[1] - highs[1]) ^ -1
            outside = (outside if later is None else outside | ys.load(x, GROUP)) >> 31
            xs.store(x, found[0] | outside)
            ys.store(x, found[1] | outside)

        map_points(stage, nodes, None if later else band, (start, stop), read, write, v.element)

    through(stages, None)
    with loop(COLUMNS, stages.size, COLUMNS) as at:
        _look_up(stages.from_index(at - COLUMNS), tables, (start, stop), xs, ys)
        through(stages.from_index(at), stages.from_index(at - COLUMNS))


@row_helper
def _trace(route: Route, us: Array, v: float, start: int, stop: int, scratch: Scratch) -> None:
    """Take a span of a row to the input of the chain's first such move."""
    _trace_span(route[0], route[1], route[2], us, v, start, stop, scratch[0], scratch[1], scratch[2])


@helper
def new_scratch(count: int) -> Scratch:
    xs, ys = np.empty(count, np.int32), np.empty(count, np.int32)
    for x in range(count):
        ys[x] = 0
    return xs, ys, new_band(count), np.empty(count // WIDTH + 3, np.int64), np.empty(4, np.int64)


@row_helper
def _onwards(route: Route, stage: int, axis: int, place: float) -> float:
    """The centre of the pixel to which the separable moves before a stage lead."""
    index, start = np.floor(place), route[0][stage, TABLE + axis]
    if start >= 0:
        index = route[2][int(start + index)]
    centre: float = index * route[0][stage, STEP + axis] + route[0][stage, ORIGIN + axis] + 0.5
    return centre


@row_helper
def _folded(low: float, high: float, size: float) -> tuple[float, float]:
    """A range around the reflections of a range, wherever the mirrors stand."""
    nearest = min(max(low, -high), 2 * size - 1 - high) - 1
    furthest = max(min(high, 2 * size - low), 1 - low) + 1
    if low < 1 - size or high > 2 * size - 2:
        return 0.0, size - 0.5
    return min(max(nearest, 0.0), size - 0.5), min(max(furthest, 0.0), size - 0.5)


@row_helper
def _judged(route: Route, us: Array, vs: Array, x: int, y: int, box: Array) -> int:
    """What the block at `x` and `y` is. If it is real, `box` gets the top, left, bottom and right of its sources."""
    stages, u0, u1, v0, v1 = route[0], us[x], us[x + WIDTH - 1], vs[y], vs[min(y + WIDTH, vs.size) - 1]
    for n in range(stages.shape[0]):
        if np.isnan(u0 + u1 + v0 + v1):
            return _MIXED
        left, top, right, bottom, reach = np.inf, np.inf, -np.inf, -np.inf, stages[n, LONGEST_OFFSET] + _SLACK
        for corner in range(4):
            u, v = u1 if corner & 1 else u0, v1 if corner & 2 else v0
            if stages[n, KIND] != GRID:
                depth = stages[n, 6] * u + stages[n, 7] * v + stages[n, 8]
                if not depth > 1e-6:
                    return _MIXED
                across = stages[n, 0] * u + stages[n, 1] * v + stages[n, 2]
                u, v = across, stages[n, 3] * u + stages[n, 4] * v + stages[n, 5]
                if depth != 1:
                    u, v = u / depth, v / depth
            left, top, right, bottom = min(left, u), min(top, v), max(right, u), max(bottom, v)
        left, top, right, bottom = left - reach, top - reach, right + reach, bottom + reach
        if stages[n, INSET] >= 0:
            left, right = _folded(left, right, stages[n, SIZE])
            top, bottom = _folded(top, bottom, stages[n, SIZE + 1])
        low_x, low_y, high_x, high_y = stages[n, LOW], stages[n, LOW + 1], stages[n, HIGH], stages[n, HIGH + 1]
        if right < low_x or left >= high_x or bottom < low_y or top >= high_y:
            return _PADDING
        if not (left >= low_x and right < high_x and top >= low_y and bottom < high_y):
            return _MIXED
        u0, u1 = _onwards(route, n, 0, left), _onwards(route, n, 0, right)
        v0, v1 = _onwards(route, n, 1, top), _onwards(route, n, 1, bottom)
    box[0], box[1], box[2], box[3] = int(min(v0, v1)), int(min(u0, u1)), int(max(v0, v1)) + 1, int(max(u0, u1)) + 1
    return _REAL


@row_helper
def _note(spans: Array, x: int, is_in_doubt: bool) -> None:
    """Take the blocks of a row in turn. `spans` lists starts and stops, and its last element counts them."""
    count = spans[-1] if x else 0
    if is_in_doubt and not (count and spans[count - 1] == x):
        spans[count], count = x, count + 2
    if is_in_doubt:
        spans[count - 1] = x + WIDTH
    spans[-1] = count


@row_helper
def find_padding(route: Route, us: Array, vs: Array, y: int, scratch: Scratch) -> None:
    """Make the scratch's rows negative on the padding of row `y`. Call it for each row in turn.

    Blocks of WIDTH × WIDTH are judged whole, and only those on an edge are traced.
    """
    ys, spans = scratch[1], scratch[3]
    if y % WIDTH == 0:
        for x in range(0, us.size, WIDTH):
            verdict = _judged(route, us, vs, x, y, scratch[4])
            _note(spans, x, verdict == _MIXED)
            for n in range(WIDTH):
                ys[np.uint64(x + n)] = -1 if verdict == _PADDING else 0
    for at in range(0, spans[-1], 2):
        _trace(route, us, vs[y], spans[at], spans[at + 1], scratch)


@helper
def _centres(indices: Array, count: int) -> Array:
    found = np.empty(count)
    for x in range(count):
        index = indices[min(x, indices.size - 1)]
        found[x] = index + 0.5 if index >= 0 else np.nan
    return found


@row_helper
def _describe_table(table: Array, start: int, axis: int, stage: Array) -> None:
    """Fill in a stage's columns for the table that will stand at `start`. Its real entries are consecutive."""
    low, high = 0, table.size
    while low < high and table[low] < 0:
        low += 1
    while low < high and table[high - 1] < 0:
        high -= 1
    step = table[low + 1] - table[low] if high - low > 1 else 0
    for i in range(low + 1, high):
        step = step if table[i] - table[i - 1] == step else 0
    stage[LOW + axis], stage[HIGH + axis] = low, high
    stage[STEP + axis], stage[ORIGIN + axis] = (step, table[low] - step * low) if step else (1, 0)
    stage[TABLE + axis] = -1 if step else start


@brief_kernel
def complete(stages: Array, program: Array, starts: Array, height: int, width: int) -> tuple[Array, Array, Array]:
    """Fill in the stages' columns from LOW on, and return `tables`, `us` and `vs` for a final canvas of this size.

    `program` has the separable moves, as for `labels.trace`. `starts` tells where each run of them begins.
    """
    count = stages.shape[0]
    size = at = 0
    for n in range(count):
        size += int(stages[n, SIZE] + stages[n, SIZE + 1])
    tables = np.empty(size, np.int64)
    for n in range(count):
        run = program[starts[count - 1 - n] : starts[count - n]]
        down, across = trace(run, int(stages[n, SIZE + 1]), int(stages[n, SIZE]))
        for axis in range(2):
            table = down if axis else across
            _describe_table(table, at, axis, stages[n])
            for index in table:
                tables[at], at = index, at + 1
    rows, columns = trace(program[starts[count] :], height, width)
    return tables, _centres(columns, padded(width, WIDTH)), _centres(rows, height)


@inline()
def _to_source(stages: Memory, tables: Memory, start: Lanes, stop: Lanes, xs: Memory, ys: Memory) -> None:
    """Go on through the separable moves with which the chain begins."""
    stage = stages.from_index(stages.size - COLUMNS)
    _look_up(stage, tables, (start, stop), xs, ys)
    for axis, indices in enumerate((xs, ys)):
        step, origin = (stage[at + axis].cast("fptosi", INT32) for at in (STEP, ORIGIN))
        with when((step.equals(1) & origin.equals(0)) ^ 1), loop(start, stop, GROUP) as x:
            index = indices.load(x, GROUP)
            indices.store(x, index * step + origin | index >> 31)


@inline()
def _pick(
    source: Memory, width: Lanes, start: Lanes, stop: Lanes, xs: Memory, ys: Memory, fill: Memory, line: Memory
) -> None:
    with loop(start, stop, GROUP) as x:
        xs.store(x, (ys.load(x, GROUP) * width.cast("trunc", INT32) + xs.load(x, GROUP)).at_least(0))
    padding = fill[0]
    with loop(start, stop, WIDTH) as x:
        values = joined(source.load(xs[x + n].cast("zext", INT64), 1) for n in range(WIDTH))
        line.store(x, values.where(ys.load(x, WIDTH) > -1, padding))


@inline(types.boolean)
def _is_uniform(source: Memory, width: Lanes, box: Memory) -> Lanes:
    """False too for a box that is so large that tracing is quicker, or for a source narrower than a vector."""
    top, left, bottom, right = (box[n] for n in range(4))
    first, is_uniform = source[top * width + left], Variables([width > width])
    with when((width > WIDTH - 1) & ((bottom - top) * (right - left) < _LARGEST_BOX)):
        differs = Variables([first.spread(WIDTH).filled(0)])
        with loop(left, right, WIDTH) as start, loop(top, bottom) as y:
            values = source.load(y * width + start.at_most(right - WIDTH).at_least(0), WIDTH)
            differs.set(before.where(values.equals(first), 1) for before in differs)
        is_uniform.set((marks > 0).viewed(INT16).equals(0) for marks in differs)
    return next(iter(is_uniform))


@kernel
def gather_along(route: Route, us: Array, vs: Array, width: int, source: Array, fill: Array, out: Array) -> None:
    """As `labels.gather`, for `width` columns. `source` has fewer than 2**31 pixels.

    Most blocks of a label map show one value, and are not traced.
    """
    scratch, line = new_scratch(us.size), np.empty(us.size, source.dtype)
    xs, ys, _, spans, box = scratch
    for y in range(out.shape[0]):
        count, target = width if y < vs.size else 0, out[y]
        for x in range(0, us.size if count and y % WIDTH == 0 else 0, WIDTH):
            verdict = _judged(route, us, vs, x, y, box)
            _note(spans, x, verdict == _MIXED or (verdict == _REAL and not _is_uniform(source, source.shape[1], box)))
            value = source[box[0], box[1]] if verdict == _REAL else fill[0]
            for n in range(WIDTH):
                line[np.uint64(x + n)] = value
        for at in range(0, spans[-1] if count else 0, 2):
            _trace(route, us, vs[y], spans[at], spans[at + 1], scratch)
            _to_source(route[0], route[2], spans[at], spans[at + 1], xs, ys)
            _pick(source, source.shape[1], spans[at], spans[at + 1], xs, ys, fill, line)
        for x in range(count):
            target[x] = line[x]
        for x in range(count, target.size):
            target[np.uint64(x)] = fill[0]


@kernel
def mark_padding(route: Route, us: Array, vs: Array, width: int, out: Array) -> None:
    """Set `out`, (H, W) bool, to True where `gather_along` would fill."""
    scratch = new_scratch(us.size)
    for y in range(out.shape[0]):
        count, target, ys = width if y < vs.size else 0, out[y], scratch[1]
        if count:
            find_padding(route, us, vs, y, scratch)
        for x in range(count):
            target[x] = ys[x] < 0
        for x in range(count, target.size):
            target[np.uint64(x)] = True


@kernel
def trace_pixels(route: Route, us: Array, vs: Array, width: int) -> tuple[Array, Array]:
    """The source row and column of each pixel, both (H, W) int32, and −1 for padding."""
    scratch, origin = new_scratch(us.size), 0 * width
    ys, xs = np.empty((vs.size, width), np.int32), np.empty((vs.size, width), np.int32)
    for y in range(vs.size):
        _trace(route, us, vs[y], origin, us.size, scratch)
        _to_source(route[0], route[2], origin, us.size, scratch[0], scratch[1])
        for x in range(width):
            ys[y, x], xs[y, x] = scratch[1][x], scratch[0][x]
    return ys, xs

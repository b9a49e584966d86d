"""Following pixels back through a chain with moves that are not separable. Each move picks a whole pixel.

A *route* is (stages, nodes, tables). `stages` has a row for each such move, the last move first: see `stage_maps`.
`tables` holds the int64 source rows and columns of the separable moves before each. Pixels enter a route at the centres
`us` and `vs`, which are NaN for padding, and `us` has whole vectors of WIDTH.
"""

from typing import TypeAlias

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import brief_kernel, helper, kernel, merged_helper, row_helper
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
    clear_band,
    map_points,
    new_band,
)
from streamseg._typing import Array

Route: TypeAlias = tuple[Array, Array, Array]
Scratch: TypeAlias = tuple[Array, Array, Array, Array, Array]
"""For a row's blocks that must be traced, end to end: source columns and rows, int32 and −1 for padding; a band; and
`us`. Then `blocks`, which has a row for each block of WIDTH × WIDTH pixels, with the columns below."""
_TOP, _LEFT, _BOTTOM, _RIGHT, _VERDICT, _DOUBTED, _BLOCK_COLUMNS = range(7)
"""The box of a real block's sources, and what the block is. _DOUBTED lists where the mixed ones start."""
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
    count: Lanes,
    xs: Memory,
    ys: Memory,
    band: Memory,
) -> None:
    span = count.filled(0), count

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

        map_points(stage, nodes, None if later else band, span, read, write, v.element)

    through(stages, None)
    with loop(COLUMNS, stages.size, COLUMNS) as at:
        _look_up(stages.from_index(at - COLUMNS), tables, span, xs, ys)
        through(stages.from_index(at), stages.from_index(at - COLUMNS))


@row_helper
def _trace(route: Route, us: Array, v: float, count: int, xs: Array, ys: Array, band: Array) -> None:
    """Take the first `count` points of a row to the input of the chain's first such move."""
    _trace_span(route[0], route[1], route[2], us, v, count, xs, ys, band)


@helper
def new_scratch(count: int) -> Scratch:
    blocks = np.empty((count // WIDTH + 1, _BLOCK_COLUMNS), np.int64)
    return np.empty(count, np.int32), np.empty(count, np.int32), new_band(count), np.empty(count), blocks


@merged_helper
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


@merged_helper
def _judged(route: Route, us: Array, vs: Array, x: int, y: int, box: Array) -> int:
    """What the block at `x` and `y` is. If it is real, `box` gets the box of its sources."""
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
    box[_TOP], box[_BOTTOM] = int(min(v0, v1)), int(max(v0, v1)) + 1
    box[_LEFT], box[_RIGHT] = int(min(u0, u1)), int(max(u0, u1)) + 1
    return _REAL


@row_helper
def _judge_blocks(route: Route, us: Array, vs: Array, y: int, blocks: Array) -> None:
    for block in range(us.size // WIDTH):
        blocks[block, _VERDICT] = _judged(route, us, vs, block * WIDTH, y, blocks[block])


@row_helper
def _list_doubts(us: Array, scratch: Scratch) -> int:
    """Put the mixed blocks end to end, so that one call traces a row of them. Returns their number of columns."""
    _, _, band, packed, blocks = scratch
    count = 0
    for block in range(us.size // WIDTH):
        if blocks[block, _VERDICT] == _MIXED:
            blocks[count, _DOUBTED] = block * WIDTH
            for n in range(WIDTH):
                packed[np.uint64(count * WIDTH + n)] = us[np.uint64(block * WIDTH + n)]
            count += 1
    clear_band(band)
    return count * WIDTH


@inline()
def _fill_block(line: Memory, x: Lanes, value: Lanes) -> None:
    line.store(x, value.cast("trunc", line.element).spread(WIDTH))


@inline()
def _mark_doubted(blocks: Memory, count: Lanes, ys: Memory, marks: Memory) -> None:
    with loop(0, count, WIDTH) as x:
        marks.store(_start_of(blocks, x), (ys.load(x, WIDTH) < 0).cast("zext", marks.element))


def _start_of(blocks: Memory, x: Lanes) -> Lanes:
    """Where the block belongs that stands at `x` among the mixed ones."""
    return blocks[(x >> WIDTH.bit_length() - 1) * _BLOCK_COLUMNS + _DOUBTED]


@row_helper
def find_padding(route: Route, us: Array, vs: Array, y: int, doubts: int, scratch: Scratch, marks: Array) -> int:
    """Set `marks`, uint8 of the size of `us`, to 1 on the padding of row `y` and to 0 elsewhere.

    Blocks are judged whole, and only those on an edge are traced. So call it for each row in turn, with the same
    `marks`, and with what it last returned as `doubts`.
    """
    xs, ys, band, packed, blocks = scratch
    if y % WIDTH == 0:
        _judge_blocks(route, us, vs, y, blocks)
        doubts = _list_doubts(us, scratch)
        for x in range(0, us.size, WIDTH):
            _fill_block(marks, x, 1 if blocks[x // WIDTH, _VERDICT] == _PADDING else 0)
    if doubts:
        _trace(route, packed, vs[y], doubts, xs, ys, band)
        _mark_doubted(blocks, doubts, ys, marks)
    return doubts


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


@helper
def _source_steps(route: Route, stride: int) -> tuple[Array, Array]:
    """For each row and column that `_trace` gives, from −1 on: `stride` times its source row, and its source column."""
    last = route[0].shape[0] - 1
    stage = route[0][last]
    rows, columns = np.empty(int(stage[SIZE + 1]) + 1, np.int64), np.empty(int(stage[SIZE]) + 1, np.int64)
    for axis in range(2):
        steps, step = (rows, stride) if axis else (columns, 1)
        steps[0] = 0
        for index in range(int(stage[LOW + axis]), int(stage[HIGH + axis])):
            steps[index + 1] = int(_onwards(route, last, axis, index + 0.5)) * step
    return rows, columns


@inline()
def _pick(
    source: Memory,
    rows: Memory,
    columns: Memory,
    xs: Memory,
    ys: Memory,
    blocks: Memory,
    count: Lanes,
    fill: Memory,
    line: Memory,
    out: Memory,
    at: Lanes,
    stop: Lanes,
) -> None:
    """Fill in the mixed blocks of `line`. Meanwhile it asks for `out` from `at` to `stop`, since a batch is cold."""
    rows, columns = (steps.from_index(count.filled(1)) for steps in (rows, columns))
    with loop(0, count, WIDTH) as x:
        for n in range(0, 4 * WIDTH, GROUP):
            out.prefetch((at + x * 4 + n).at_most(stop))
        places = (rows[ys[x + n].cast("sext", INT64)] + columns[xs[x + n].cast("sext", INT64)] for n in range(WIDTH))
        values = joined(source.load(place, 1) for place in places)
        line.store(_start_of(blocks, x), values.where(ys.load(x, WIDTH) > -1, fill[0]))


@inline(types.boolean)
def _is_uniform(source: Memory, width: Lanes, box: Memory) -> Lanes:
    """False too for a box that is so large that tracing is quicker, or for a source narrower than a vector."""
    top, left, bottom, right = (box[n] for n in (_TOP, _LEFT, _BOTTOM, _RIGHT))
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
    """As `labels.gather`, for `width` columns. Most blocks of a label map show one value, and are not traced."""
    scratch, line, doubts = new_scratch(us.size), np.empty(us.size, source.dtype), 0
    xs, ys, band, packed, blocks = scratch
    rows, columns = _source_steps(route, source.shape[1])
    for y in range(out.shape[0]):
        count, at = width if y < vs.size else 0, y * out.shape[1]
        if count and y % WIDTH == 0:
            _judge_blocks(route, us, vs, y, blocks)
            for x in range(0, us.size, WIDTH):
                block, value = blocks[x // WIDTH], fill[0]
                if block[_VERDICT] == _REAL:
                    value = source[block[_TOP], block[_LEFT]]
                    block[_VERDICT] = _REAL if _is_uniform(source, source.shape[1], block) else _MIXED
                for n in range(WIDTH):
                    line[np.uint64(x + n)] = value
            doubts = _list_doubts(us, scratch)
        if count and doubts:
            _trace(route, packed, vs[y], doubts, xs, ys, band)
            _pick(source, rows, columns, xs, ys, blocks, doubts, fill, line, out, at, at + count)
        for x in range(count):
            out[y, x] = line[x]
        for x in range(count, out.shape[1]):
            out[y, np.uint64(x)] = fill[0]


@kernel
def mark_padding(route: Route, us: Array, vs: Array, width: int, out: Array) -> None:
    """Set `out`, (H, W) bool, to True where `gather_along` would fill."""
    scratch, marks, doubts = new_scratch(us.size), np.empty(us.size, np.uint8), 0 * width
    for y in range(out.shape[0]):
        count = width if y < vs.size else 0
        if count:
            doubts = find_padding(route, us, vs, y, doubts, scratch, marks)
        for x in range(count):
            out[y, x] = marks[x] != 0
        for x in range(count, out.shape[1]):
            out[y, np.uint64(x)] = True


@kernel
def trace_pixels(route: Route, us: Array, vs: Array, width: int) -> tuple[Array, Array]:
    """The source row and column of each pixel, both (H, W) int32, and −1 for padding."""
    xs, ys, band, _, _ = new_scratch(us.size)
    down, across = _source_steps(route, 1)
    rows, columns = np.empty((vs.size, width), np.int32), np.empty((vs.size, width), np.int32)
    down[0] = across[0] = -1
    for y in range(vs.size):
        _trace(route, us, vs[y], us.size, xs, ys, band)
        for x in range(width):
            rows[y, x], columns[y, x] = down[np.uint64(ys[x] + 1)], across[np.uint64(xs[x] + 1)]
    return rows, columns

"""Following output pixels back through moves that are not separable, in vectors. Pixel i spans i to i + 1.

A *route* is (stages, nodes, tables). `stages` has a row of float64 for each move, the last move first, with the
columns below. `nodes` holds the float32 offsets of all displacement grids, and `tables` the int64 source rows and
columns of the separable moves before each stage. A coordinate that is NaN stands for padding.
"""

import math
from typing import TypeAlias

import numpy as np

from streamseg._kernels.compiler import brief_kernel, helper, kernel, row_helper
from streamseg._kernels.finishing import WIDTH, padded
from streamseg._kernels.lanes import FLOAT32, INT32, INT64, Lanes, Memory, Variables, inline, joined, loop, when
from streamseg._typing import Array

Route: TypeAlias = tuple[Array, Array, Array]
GROUP = 8
AFFINE, PERSPECTIVE, GRID = range(3)
KIND = 9
"""It follows the 3 × 3 matrix to the move's input, or for a grid to its nodes' numbers."""
INSET = 10
"""How far inside the input's edges the mirrors of a reflected border stand, or −1 without them."""
SIZE, NODE_COUNT, FIRST_NODE = 11, 13, 15
"""The first two are pairs for x and y, as are the next five."""
LOW, HIGH, STEP, ORIGIN, TABLE = range(16, 26, 2)
"""Indices from LOW to below HIGH are real. They go on as STEP × index + ORIGIN, or if STEP is 0 through TABLE."""
COLUMNS = 26


def _offsets(stage: Memory, nodes: Memory, places: list[Lanes]) -> list[Lanes]:
    """Bilinear between the nodes, and constant beyond them."""
    cells, parts = [], []
    for axis, place in enumerate(places):
        inside = place.clipped(0, stage[NODE_COUNT + axis] - 1)
        cells.append(inside.call("floor").at_most(stage[NODE_COUNT + axis] - 2))
        parts.append((inside - cells[axis]).cast("fptrunc", FLOAT32))
    firsts = ((cells[1] * stage[NODE_COUNT] + cells[0]) * 2 + stage[FIRST_NODE]).cast("fptosi", INT32)
    starts = [firsts.lane(n).cast("zext", INT64) for n in range(GROUP)]
    below = nodes.from_index(stage[NODE_COUNT].cast("fptosi", INT64) * 2)
    upper, lower = (joined(row.load(start, 4) for start in starts) for row in (nodes, below))
    pairs = upper + (lower - upper) * parts[1].picked(n // 4 for n in range(4 * GROUP))
    left_x, left_y, right_x, right_y = (pairs.picked(range(n, 4 * GROUP, 4)) for n in range(4))
    return [
        (a + (b - a) * parts[0]).cast("fpext", places[0].element) for a, b in ((left_x, right_x), (left_y, right_y))
    ]


def _reflected(place: Lanes, size: Lanes, inset: Lanes) -> Lanes:
    period, last = ((size - inset * 2) * 2).at_least(1), size - 0.25
    place = place - inset
    place = (place - (place * (period.filled(1) / period)).call("rint") * period).call("fabs") + inset
    return place.filled(last).where(place > last, place)


def through_stage(stage: Memory, nodes: Memory, u: Lanes, v: Lanes) -> list[Lanes]:
    """Where points (x, y) of a move's output lie in its input."""
    point = Variables(u * stage[at] + (v * stage[at + 1] + stage[at + 2]) for at in (0, 3))
    with when(stage[KIND] > AFFINE):
        with when(stage[KIND] < GRID):
            depth = u * stage[6] + (v * stage[7] + stage[8])
            gain = (depth.filled(1) / depth).where(depth > 0, math.nan)
            point.set(place * gain for place in point)
        with when(stage[KIND] > PERSPECTIVE):
            point.set(own + offset for own, offset in zip((u, v), _offsets(stage, nodes, list(point)), strict=True))
    with when(stage[INSET] > -1):
        point.set(_reflected(place, stage[SIZE + axis], stage[INSET]) for axis, place in enumerate(point))
    return list(point)


def _onwards(stage: Memory, tables: Memory, axis: int, index: Lanes) -> Lanes:
    """The centre of the pixel that the separable moves before a stage take `index` to."""
    centre = Variables([index * stage[STEP + axis] + stage[ORIGIN + axis]])
    with when(stage[STEP + axis].equals(0)):
        at = (index.at_least(0) + stage[TABLE + axis]).cast("fptosi", INT64)
        found = joined(tables.load(at.lane(n), 1) for n in range(GROUP)).cast("trunc", INT32)
        centre.set(own + found.cast("sitofp", index.element) for own in centre)
    return next(iter(centre))


@inline()
def _trace_row(stages: Memory, nodes: Memory, tables: Memory, us: Memory, v: Lanes, xs: Memory, ys: Memory) -> None:
    with loop(0, us.size, GROUP) as x:
        point = Variables([us.load(x, GROUP), v.spread(GROUP)])
        with loop(0, stages.size, COLUMNS) as at:
            stage = stages.from_index(at)
            column, row = (place.call("floor") for place in through_stage(stage, nodes, *point))
            is_real = column.within(stage[LOW], stage[HIGH]) & row.within(stage[LOW + 1], stage[HIGH + 1])
            point.set(index.where(is_real, math.nan) for index in (column, row))
            with when(at + COLUMNS < stages.size):
                point.set(_onwards(stage, tables, axis, index) for axis, index in enumerate(point))
        for out, index in zip((xs, ys), point, strict=True):
            out.store(x, index.at_least(-1).cast("fptosi", INT32))


@row_helper
def trace_row(route: Route, us: Array, v: float, xs: Array, ys: Array) -> None:
    """Write the int32 indices in the first move's input of the points (`us`, `v`), or −1 in both for padding.

    Each move picks a whole pixel, so the result is that of one move after the other.
    """
    _trace_row(route[0], route[1], route[2], us, v, xs, ys)


@helper
def _row_scratch(columns: Array) -> tuple[Array, Array, Array]:
    us = np.empty(padded(columns.size, WIDTH))
    for x in range(us.size):
        us[x] = columns[x] + 0.5 if x < columns.size and columns[x] >= 0 else np.nan
    return us, np.empty(us.size, np.int32), np.empty(us.size, np.int32)


@row_helper
def _centre(rows: Array, y: int) -> float:
    return rows[y] + 0.5 if y < rows.size and rows[y] >= 0 else np.nan


@brief_kernel
def describe_table(table: Array, start: int, axis: int, stage: Array) -> None:
    """Fill in a stage's columns for the table that will stand at `start`. Its real entries are consecutive."""
    low, high = 0, table.size
    while low < high and table[low] < 0:
        low += 1
    while low < high and table[high - 1] < 0:
        high -= 1
    step = table[low + 1] - table[low] if high - low > 1 else 0
    for i in range(low + 1, high):
        step = step if table[i] - table[i - 1] == step else 0
    stage[LOW + axis], stage[HIGH + axis], stage[STEP + axis], stage[TABLE + axis] = low, high, step, start
    stage[ORIGIN + axis] = table[low] - step * low + 0.5 if step else 0.5


@kernel
def gather_along(route: Route, rows: Array, columns: Array, source: Array, fill: Array, out: Array) -> None:
    """As `labels.gather`, where `rows` and `columns` lead to the route's last output and not to `source`."""
    us, xs, ys = _row_scratch(columns)
    across, down = route[2][int(route[0][-1, TABLE]) :], route[2][int(route[0][-1, TABLE + 1]) :]
    padding = fill[0]
    for y in range(out.shape[0]):
        count, line = columns.size if _centre(rows, y) > 0 else 0, out[y]
        if count:
            trace_row(route, us, _centre(rows, y), xs, ys)
        for x in range(count):
            if ys[x] < 0:
                line[x] = padding
            else:
                line[x] = source[np.uint64(down[np.uint32(ys[x])]), np.uint64(across[np.uint32(xs[x])])]
        for x in range(count, line.size):
            line[np.uint64(x)] = padding


@kernel
def mark_padding(route: Route, rows: Array, columns: Array, out: Array) -> None:
    """Set `out`, (H, W) bool, to True where `gather_along` would fill."""
    us, xs, ys = _row_scratch(columns)
    for y in range(out.shape[0]):
        line = out[y]
        trace_row(route, us, _centre(rows, y), xs, ys)
        for x in range(columns.size):
            line[x] = ys[x] < 0
        for x in range(columns.size, line.size):
            line[np.uint64(x)] = True


@kernel
def trace_pixels(route: Route, rows: Array, columns: Array) -> tuple[Array, Array]:
    """The source row and column of each pixel, both (H, W) int32, and −1 for padding."""
    us, xs, ys = _row_scratch(columns)
    across, down = route[2][int(route[0][-1, TABLE]) :], route[2][int(route[0][-1, TABLE + 1]) :]
    all_ys, all_xs = np.empty((rows.size, columns.size), np.int32), np.empty((rows.size, columns.size), np.int32)
    for y in range(rows.size):
        trace_row(route, us, _centre(rows, y), xs, ys)
        for x in range(columns.size):
            all_ys[y, x], all_xs[y, x] = (down[ys[x]], across[xs[x]]) if ys[x] >= 0 else (-1, -1)
    return all_ys, all_xs

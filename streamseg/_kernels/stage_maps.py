"""A row of points through one move that is not separable, backwards and in vectors. Pixel i spans i to i + 1.

A *stage* describes the move in float64, with the columns below. The offsets of displacement grids are in `nodes`.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from streamseg._kernels.compiler import helper, row_helper
from streamseg._kernels.lanes import FLOAT32, INT32, INT64, Lanes, Memory, Variables, joined, loop, when
from streamseg._typing import Array

Point: TypeAlias = list[Lanes]
GROUP = 8
AFFINE, PERSPECTIVE, GRID = range(3)
KIND = 9
"""It follows the 3 × 3 matrix to the move's input, or for a grid to its nodes' numbers."""
INSET = 10
"""How far inside the input's edges the mirrors of a reflected border stand, or −1 without them."""
SIZE, NODE_COUNT = 11, 13
"""Pairs for x and y, as are the last five."""
FIRST_NODE, LONGEST_OFFSET = 15, 16
LOW, HIGH, STEP, ORIGIN, TABLE = range(17, 27, 2)
"""Indices from LOW to below HIGH are real. They go on as STEP × index + ORIGIN, after a look-up if TABLE is not −1."""
COLUMNS = 27
_BAND = 5
"""For each point: its offsets on the rows of nodes above and below it, and the upper row's number."""


@row_helper
def clear_band(band: Array) -> None:
    for x in range(_BAND - 1, band.size // GROUP, _BAND):
        band[x * GROUP] = -1


@helper
def new_band(count: int) -> Array:
    """Scratch memory for `count` points. Rows of pixels between the same nodes share it; clear it if an x changes."""
    band = np.empty(_BAND * count, np.float32)
    clear_band(band)
    return band


def _cell(place: Lanes, count: Lanes) -> tuple[Lanes, Lanes]:
    inside = place.clipped(0, count - 1)
    cell = inside.call("floor").at_most(count - 2)
    return cell.cast("fptosi", INT32), (inside - cell).cast("fptrunc", FLOAT32)


def _on_node_rows(stage: Memory, nodes: Memory, place: Lanes, row: Lanes) -> list[Lanes]:
    """The offsets' x and y on a row of nodes, and on the next."""
    count = stage[NODE_COUNT].cast("fptosi", INT32)
    column, part = _cell(place, count.cast("sitofp", place.element))
    firsts = (column + row * count) * 2
    starts, upper = [firsts.lane(n).cast("zext", INT64) for n in range(GROUP)], stage[FIRST_NODE].cast("fptosi", INT64)
    found = []
    for first in (upper, upper + count.cast("sext", INT64) * 2):
        pairs = joined(nodes.from_index(first).load(start, 4) for start in starts)
        left_x, left_y, right_x, right_y = (pairs.picked(range(n, 4 * GROUP, 4)) for n in range(4))
        found += [left_x + (right_x - left_x) * part, left_y + (right_y - left_y) * part]
    return found


def _reflected(place: Lanes, size: Lanes, inset: Lanes) -> Lanes:
    period, last = ((size - inset * 2) * 2).at_least(1), size - 0.25
    place = place - inset
    place = (place - (place * (period.filled(1) / period)).call("rint") * period).call("fabs") + inset
    return place.filled(last).where(place > last, place)  # which keeps a NaN


def map_points(
    stage: Memory,
    nodes: Memory,
    band: Memory | None,
    span: tuple[Lanes, Lanes],
    read: Callable[[Lanes], Point],
    write: Callable[[Lanes, Point], None],
    element: object,
) -> None:
    """Emit loops that `read` each GROUP of points and `write` their sources, which are NaN beyond a horizon.

    With `band`, the points' y is a single number. They are floats of the type `element`.
    """
    own = [stage[column].cast("fptrunc", element) for column in range(FIRST_NODE)]
    reflects = own[INSET] > -1

    def through(row: int, u: Lanes, v: Lanes) -> Lanes:
        return u * own[3 * row] + (v * own[3 * row + 1] + own[3 * row + 2])

    def affine(x: Lanes, u: Lanes, v: Lanes) -> Point:
        return [through(0, u, v), through(1, u, v)]

    def perspective(x: Lanes, u: Lanes, v: Lanes) -> Point:
        depth = through(2, u, v)
        gain = (depth.filled(1) / depth).where(depth > 0, math.nan)
        return [place * gain for place in affine(x, u, v)]

    def grid(x: Lanes, u: Lanes, v: Lanes) -> Point:
        row, part = _cell(v * own[4] + own[5], own[NODE_COUNT + 1])
        if band is None:
            offsets = _on_node_rows(stage, nodes, u * own[0] + own[2], row)
        else:
            kept, number = band.from_index(x * _BAND), row.cast("sitofp", FLOAT32)
            with when(kept[(_BAND - 1) * GROUP].equals(number) ^ 1):
                for n, values in enumerate([*_on_node_rows(stage, nodes, u * own[0] + own[2], row), number]):
                    kept.store(n * GROUP, values)
            offsets = [kept.load(n * GROUP, GROUP) for n in range(4)]
        pairs = zip((u, v), offsets[:2], offsets[2:], strict=True)
        return [(upper + (lower - upper) * part).cast("fpext", element) + place for place, upper, lower in pairs]

    for kind, source_of in ((AFFINE, affine), (PERSPECTIVE, perspective), (GRID, grid)):
        with when(own[KIND].equals(kind)), loop(*span, GROUP) as x:
            point = Variables(source_of(x, *read(x)))
            with when(reflects):
                point.set(_reflected(place, own[SIZE + axis], own[INSET]) for axis, place in enumerate(point))
            write(x, list(point))

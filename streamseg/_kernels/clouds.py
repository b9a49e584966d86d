"""Passes over a cloud whose choices and moves are pending.

Each takes `points`, (N, F) float32; `rows`, (M,) int32, the chosen ones; and `matrices`, (K, 4, 4) float64, the moves
in order. A block of points goes through all the moves while it is in the cache. Each move rounds to float32, so the
result does not depend on whether someone looked at the points between two moves.
"""

from functools import reduce

import numpy as np
from llvmlite import ir
from numba.core import types

from streamseg._kernels.emitted import Buffer, Variable, emitted, folded, spans
from streamseg._kernels.lanes import FLOAT32, FLOAT64, INT32, INT64, Lanes, Variables, joined, loop, when
from streamseg._kernels.point_groups import BLOCK, GROUP, Listed, load_group, transposed

_RUN = 64
_MAGNITUDE_BITS = 0x7FFFFFFF


def _products(axes: list[Lanes], terms: list[Lanes]) -> list[Lanes]:
    """In float64, three rows of four `terms` times (x, y, z, 1)."""
    x, y, z = (values.cast("fpext", FLOAT64) for values in axes)
    return [x * terms[at] + y * terms[at + 1] + z * terms[at + 2] + terms[at + 3] for at in (0, 4, 8)]


class _Block:
    """The chosen points from the place `first`, at most `length`, as planes of their first four columns."""

    def __init__(self, points: Buffer, rows: Buffer, first: Lanes, length: int = BLOCK, ahead: bool = False) -> None:
        self.planes, self.count = points.scratch(FLOAT32, 4 * BLOCK), (rows.size - first).at_most(length)

        with loop(0, self.count, GROUP) as i:
            group = load_group(points, lambda place: rows[place].cast("zext", INT64), first + i, rows.size)
            for axis, values in enumerate(group):
                self.planes.store(i + axis * BLOCK, values)
            if ahead:
                with when((later := first + i + length) + (GROUP - 1) < rows.size):
                    for n in range(GROUP):
                        points.prefetch(rows[later + n].cast("zext", INT64) * points.shape[1])

    def axes(self, i: Lanes, count: int = 3) -> list[Lanes]:
        return [self.planes.load(i + axis * BLOCK, GROUP) for axis in range(count)]

    def moved(self, matrices: Buffer) -> "_Block":
        with loop(0, matrices.size, 16) as first:
            terms = [matrices[first + n] for n in range(12)]
            # For a flip or a scale, most products are zeros, whose signs the last addition would wipe out anyway.
            is_diagonal = reduce(Lanes.__or__, (terms[n].viewed(INT64) for n in range(12) if n % 5)).equals(0)
            with when(is_diagonal), loop(0, self.count, GROUP) as i:
                for axis, values in enumerate(self.axes(i)):
                    moved = values.cast("fpext", FLOAT64) * terms[5 * axis] + 0.0
                    self.planes.store(i + axis * BLOCK, moved.cast("fptrunc", FLOAT32))
            with when(is_diagonal ^ 1), loop(0, self.count, GROUP) as i:
                for axis, moved in enumerate(_products(self.axes(i), terms)):
                    self.planes.store(i + axis * BLOCK, moved.cast("fptrunc", FLOAT32))
        return self


@emitted(types.int64)
def places_within(points: Buffer, rows: Buffer, matrices: Buffer, bounds: Buffer, places: Buffer) -> Lanes:
    """List the places in `rows` of the points strictly inside `bounds`, (6,) float32: the lows, then the highs.

    `places` is (M + GROUP,) int32. Returns their number.
    """
    kept, ends = Listed(places), [bounds[n] for n in range(6)]
    with loop(0, rows.size, BLOCK) as first:
        block = _Block(points, rows, first).moved(matrices)
        with loop(0, block.count, GROUP) as i:
            x, y, z = ((values > ends[axis]) & (values < ends[axis + 3]) for axis, values in enumerate(block.axes(i)))
            kept.add(x & y & z, first + i, rows.size)
    return kept.count


def _judged_run(points: Buffer, first: Lanes, sides: list[Lanes]) -> list[Lanes]:
    """Whether `_RUN` rows of four columns all lie behind one of four planes, and whether all lie before all four.

    Either holds by far more than any rounding. `sides` are the planes' factors for x, y, z and 1.
    """
    pairs = [points.load(first * 4 + at, 8) for at in range(0, 4 * _RUN, 8)]
    for at in range(0, 4 * _RUN, 16):
        points.prefetch(first * 4 + (at + 16 * _RUN))
    box = []
    for choose in (Lanes.at_most, Lanes.at_least):
        ends = reduce(choose, (reduce(choose, pairs[n::4]) for n in range(4)))
        box.append(choose(ends.picked(range(4)), ends.picked(range(4, 8))).cast("fpext", FLOAT64))
    least, most, size = sides[3], sides[3], sides[3].call("fabs")
    for axis in range(3):
        low, high = (sides[axis] * corner.picked([axis] * 4) for corner in box)
        least, most = least + low.at_most(high), most + low.at_least(high)
        size += low.call("fabs") + high.call("fabs")
    behind, before = (flags.viewed(ir.IntType(4)) for flags in (most < size * -1e-6, least > size * 1e-6))
    return [behind.equals(0) ^ 1, before.equals(15)]


@emitted(types.int64)
def places_seen(
    points: Buffer, rows: Buffer, matrices: Buffer, camera: Buffer, is_untouched: Lanes, places: Buffer
) -> Lanes:
    """Like `places_within`, for the points in an image. `camera` is a (3, 4) matrix, the height and the width.

    With `is_untouched`, nothing is pending and the points have four columns. A scanner's points come in runs of near
    neighbours, so most runs can then be judged by their bounds.
    """
    kept, (*terms, height, width) = Listed(places), (camera[n] for n in range(14))
    left, top, forward = (camera.load(at, 4) for at in (0, 4, 8))
    planes = joined([left, top, forward * width - left, forward * height - top])
    sides = [planes.picked(range(axis, 16, 4)) for axis in range(4)]
    with loop(0, rows.size, _RUN) as first:
        verdict = Variables([is_untouched.filled(0)] * 2)
        with when(is_untouched & (first + (_RUN - 1) < rows.size)):
            verdict.set(_judged_run(points, first, sides))
        is_none_seen, are_all_seen = verdict
        with when(are_all_seen):
            for at in range(0, _RUN, GROUP):
                kept.add(is_untouched.filled(1).spread(GROUP), first + at)
        with when((is_none_seen | are_all_seen) ^ 1):
            block = _Block(points, rows, first, _RUN).moved(matrices)
            with loop(0, block.count, GROUP) as i:
                u, v, depth = _products(block.axes(i), terms)
                is_seen = (depth > 0) & (((u < 0) | (v < 0)) ^ 1) & (u < depth * width) & (v < depth * height)
                kept.add(is_seen, first + i, rows.size)
    return kept.count


@emitted(types.boolean)
def take(values: Buffer, places: Buffer, out: Buffer) -> Lanes:
    """`values[places]`, all int32, which NumPy would first widen. Returns whether all places were in range."""
    largest = Variable(places.size.filled(0).cast("trunc", INT32).spread(GROUP))
    for i, lanes in spans(places.size, GROUP):
        largest.now = largest.now.call("umax", largest.now.filled(places.load(i, lanes)))
    is_sound = folded(largest.now.cast("zext", INT64), Lanes.at_least) < values.size
    for i, lanes in spans(places.size.where(is_sound, 0), GROUP):
        out.store(i, joined(values.load(places[i + n].cast("zext", INT64), 1) for n in range(lanes)))
    return is_sound | places.size.equals(0)


@emitted()
def extremes(points: Buffer, rows: Buffer, matrices: Buffer, out: Buffer) -> None:
    """`out`, (2, 3, GROUP) float32, gets lows and highs of each axis, whose own extremes are the cloud's bounds."""
    lows, highs = (Variables([out.load(0, GROUP).filled(start)] * 3) for start in (np.inf, -np.inf))
    with loop(0, rows.size, BLOCK) as first:
        block = _Block(points, rows, first).moved(matrices)
        with loop(0, block.count, GROUP) as i:
            lows.set(map(Lanes.at_most, block.axes(i), lows))
            highs.set(map(Lanes.at_least, block.axes(i), highs))
    for row, ends in enumerate([*lows, *highs]):
        out.store(row * GROUP, ends)


@emitted()
def render_points(points: Buffer, rows: Buffer, matrices: Buffer, columns: Buffer, out: Buffer) -> None:
    """Write the cloud into `out`, (M, G) float32. `columns`, (G,) int64, are those chosen, and begin with 0, 1, 2."""
    width, quads = columns.size, points.scratch(FLOAT32, 4 * BLOCK)
    is_fourth_loaded = columns[(width - 1).at_most(3)].equals(3)
    with loop(0, rows.size, BLOCK) as first:
        block, target = _Block(points, rows, first, ahead=True).moved(matrices), out.from_index(first * width)
        with loop(0, block.count, GROUP) as i:
            pairs = transposed(block.axes(i, 4))
            for at, half in enumerate(
                pairs[n].picked(range(4 * side, 4 * side + 4)) for side in (0, 1) for n in range(4)
            ):
                quads.store((i + at) * 4, half)
        for is_chosen, length in ((width > 3, 4), (width < 4, 3)):
            with when(is_chosen), loop(0, block.count) as i:
                target.store(i * width, quads.load(i * 4, length))
        with loop(width.filled(4).where(is_fourth_loaded, 3), width) as column:
            source = points.from_index(columns[column])
            with loop(0, block.count) as i:
                target.store(i * width + column, source[rows[first + i].cast("zext", INT64) * points.shape[1]])


@emitted()
def turn_columns(points: Buffer, columns: Buffer, matrices: Buffer) -> None:
    """Put three `columns`, int64, through the moves, in place."""
    places = [columns[axis] for axis in range(3)]
    with loop(0, points.size, points.shape[1]) as row:
        values = Variables([points[row + place] for place in places])
        with loop(0, matrices.size, 16) as first:
            moved = _products(list(values), [matrices[first + n] for n in range(12)])
            values.set(value.cast("fptrunc", FLOAT32) for value in moved)
        for place, value in zip(places, values, strict=True):
            points.store(row + place, value)


@emitted(types.float32)
def largest_magnitude(values: Buffer) -> Lanes:
    """Of float32. It is NaN if any of them is."""
    largest = Variable(values.size.filled(0).cast("trunc", INT32).spread(32))
    for i, lanes in spans(values.size, 32):
        values.prefetch(i + 1024)
        values.prefetch(i + 1040)
        largest.now = largest.now.at_least(values.load(i, lanes).viewed(INT32, lanes) & _MAGNITUDE_BITS)
    return folded(largest.now, Lanes.at_least).viewed(FLOAT32)

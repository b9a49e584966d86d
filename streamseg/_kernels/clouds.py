"""Passes over a cloud whose choices and moves are pending.

Each takes `points`, (N, F) float32; `rows`, (M,) int32, the chosen ones; and `matrices`, (K, 4, 4) float64, the moves
in order. A block of points goes through all the moves while it is in the cache. Each move rounds to float32, so the
result does not depend on whether someone looked at the points between two moves.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.flagged import GROUP, SET_BITS, append_flagged
from streamseg._kernels.lanes import FLOAT32, INT32, INT64, Lanes, Memory, Variables, inline, joined, loop
from streamseg._kernels.memory import prefetch
from streamseg._typing import Array

_BLOCK, _RUN = 256, 64
_MAGNITUDE_BITS = 0x7FFFFFFF


@inline()
def _gather(points: Memory, starts: Memory, count: Lanes, planes: Memory) -> None:
    """`starts` is filled up to a whole group."""
    with loop(0, count, GROUP) as i:
        group = joined(points.load(starts[i + n], 3).picked([0, 1, 2, 2]) for n in range(GROUP))
        for axis in range(3):
            planes.store(i + axis * _BLOCK, group.picked(range(axis, 4 * GROUP, 4)))


def _products(planes: Memory, i: Lanes, terms: list[Lanes]) -> list[Lanes]:
    """In float64, three rows of four `terms` times (x, y, z, 1)."""
    x, y, z = (planes.load(i + axis * _BLOCK, GROUP).cast("fpext", terms[0].element) for axis in range(3))
    return [x * terms[at] + y * terms[at + 1] + z * terms[at + 2] + terms[at + 3] for at in (0, 4, 8)]


@inline()
def _move(matrices: Memory, count: Lanes, planes: Memory) -> None:
    with loop(0, matrices.size, 16) as first:
        terms = [matrices[first + n] for n in range(12)]
        with loop(0, count, GROUP) as i:
            for axis, moved in enumerate(_products(planes, i, terms)):
                planes.store(i + axis * _BLOCK, moved.cast("fptrunc", FLOAT32))


def _listed(
    is_kept: Callable[[Lanes], Lanes], first: Lanes, count: Lanes, bits: Memory, places: Memory, kept: Lanes
) -> Lanes:
    """Add the places of a block's points that are kept to the `kept` `places`, and return their new number."""
    total, lanes = Variables([kept]), bits.load(255 * GROUP, GROUP).cast("zext", INT32)
    with loop(0, count, GROUP) as i:
        flags = is_kept(i) & (lanes < (count - i).cast("trunc", INT32))
        total.set([append_flagged(flags, first + i, bits, places, *total)])
    return next(iter(total))


@inline(types.int64)
def _list_within(
    planes: Memory, bounds: Memory, first: Lanes, count: Lanes, bits: Memory, places: Memory, kept: Lanes
) -> Lanes:
    ends = [bounds[n] for n in range(6)]

    def is_within(i: Lanes) -> Lanes:
        axes = [planes.load(i + axis * _BLOCK, GROUP) for axis in range(3)]
        x, y, z = ((values > ends[axis]) & (values < ends[axis + 3]) for axis, values in enumerate(axes))
        return x & y & z

    return _listed(is_within, first, count, bits, places, kept)


@inline(types.int64)
def _list_seen(
    planes: Memory, camera: Memory, first: Lanes, count: Lanes, bits: Memory, places: Memory, kept: Lanes
) -> Lanes:
    *terms, height, width = (camera[n] for n in range(14))

    def is_seen(i: Lanes) -> Lanes:
        u, v, depth = _products(planes, i, terms)
        return (depth > 0) & (((u < 0) | (v < 0)) ^ 1) & (u < depth * width) & (v < depth * height)

    return _listed(is_seen, first, count, bits, places, kept)


@inline()
def _bound_run(points: Memory, first: Lanes, box: Memory) -> None:
    """The lows and the highs of `_RUN` rows of four columns from `first`, in the two rows of `box`, (2, 4)."""
    pairs = [points.load(first * 4 + at, 8) for at in range(0, 4 * _RUN, 8)]
    for at, choose in enumerate((Lanes.at_most, Lanes.at_least)):
        ends = choose(reduce(choose, pairs[::2]), reduce(choose, pairs[1::2]))
        box.store(4 * at, choose(ends.picked(range(4)), ends.picked(range(4, 8))))
    for at in range(0, 4 * _RUN, 16):
        points.prefetch(first * 4 + (at + 16 * _RUN))


@row_helper
def _lies_beyond(box: Array, sides: Array) -> bool:
    """Whether all of `box` is on the negative side of one of the planes `sides`, by far more than any rounding."""
    for side in range(len(sides)):
        most, size = sides[side, 3], abs(sides[side, 3])
        for axis in range(3):
            term = max(sides[side, axis] * box[0, axis], sides[side, axis] * box[1, axis])
            most, size = most + term, size + abs(term)
        if most < -1e-6 * size:
            return True
    return False


@inline()
def _copy_rows(points: Memory, starts: Memory, count: Lanes, width: Lanes, out: Memory, first: Lanes) -> None:
    """Four values at a time. The last four of a row may overlap those before."""
    with loop(0, width, 4) as column:
        at = column.at_most(width - 4)
        source, target = points.from_index(at), out.from_index(first * width + at)
        with loop(0, count) as i:
            target.store(i * width, source.load(starts[i].cast("sext", INT64), 4))


@row_helper
def _load(points: Array, rows: Array, matrices: Array, starts: Array, planes: Array) -> None:
    """Write where a block's `rows` begin into `starts`, and their x, y and z after the moves into `planes`."""
    width = points.shape[1]
    for i in range(rows.size):
        starts[i] = rows[i] * width
    for i in range(rows.size, rows.size + -rows.size % GROUP):
        starts[i] = starts[0]
    _gather(points, starts, rows.size, planes)
    _move(matrices, rows.size, planes)


@kernel
def places_within(points: Array, rows: Array, matrices: Array, bounds: Array) -> Array:
    """The places in `rows`, int32, of the points strictly inside `bounds`, (6,) float32: the lows, then the highs."""
    starts, planes = np.empty(_BLOCK, np.int64), np.empty((3, _BLOCK), np.float32)
    places, kept = np.empty(rows.size + GROUP, np.int32), 0
    for first in range(0, rows.size, _BLOCK):
        block = rows[first : first + _BLOCK]
        _load(points, block, matrices, starts, planes)
        kept = _list_within(planes, bounds, first, block.size, SET_BITS, places, kept)
    return places[:kept]


@kernel
def places_seen(points: Array, rows: Array, matrices: Array, camera: Array, is_untouched: bool) -> Array:
    """The places in `rows`, int32, of the points in an image. `camera` is a (3, 4) matrix, the height and the width.

    With `is_untouched`, nothing is pending and the points have four columns. A scanner's points come in runs of near
    neighbours, so most runs can then be passed over by their bounds.
    """
    starts, planes = np.empty(_BLOCK, np.int64), np.empty((3, _BLOCK), np.float32)
    places, kept = np.empty(rows.size + GROUP, np.int32), 0
    box, sides = np.empty((2, 4), np.float32), np.empty((3, 4))
    for at in range(4):  # left of the image, right of it, and below it
        sides[0, at], sides[1, at] = camera[at], camera[8 + at] * camera[13] - camera[at]
        sides[2, at] = camera[8 + at] * camera[12] - camera[4 + at]
    for first in range(0, rows.size, _RUN):
        if is_untouched and first + _RUN <= rows.size:
            _bound_run(points, first, box)
            if _lies_beyond(box, sides):
                continue
        block = rows[first : first + _RUN]
        _load(points, block, matrices, starts, planes)
        kept = _list_seen(planes, camera, first, block.size, SET_BITS, places, kept)
    return places[:kept]


@kernel
def taken(values: Array, places: Array) -> Array:
    """`values[places]`, both int32, which NumPy would first widen. A place out of range raises IndexError."""
    result = np.empty(places.size, np.int32)
    for i in range(places.size):
        if np.uint32(places[i]) >= values.size:
            raise IndexError("a point's row is out of range")
        result[i] = values[np.uint32(places[i])]
    return result


@inline()
def _widen(planes: Memory, count: Lanes, ends: Memory) -> None:
    with loop(0, count, GROUP) as i:
        for axis in range(3):
            values, low, high = planes.load(i + axis * _BLOCK, GROUP), axis * GROUP, (axis + 3) * GROUP
            ends.store(low, values.at_most(ends.load(low, GROUP)))
            ends.store(high, values.at_least(ends.load(high, GROUP)))


@kernel
def extremes(points: Array, rows: Array, matrices: Array) -> Array:
    """(2, 3, some) float32: lows and highs of each axis, whose own minima and maxima are the cloud's bounds."""
    starts, planes = np.empty(_BLOCK, np.int64), np.empty((3, _BLOCK), np.float32)
    ends = np.empty((2, 3, GROUP), np.float32)
    ends[0], ends[1] = np.inf, -np.inf
    for first in range(0, rows.size, _BLOCK):
        block = rows[first : first + _BLOCK]
        _load(points, block, matrices, starts, planes)
        _widen(planes, block.size, ends)
    return ends


@kernel
def render_points(
    points: Array, rows: Array, matrices: Array, columns: Array, normals: Array, turns: Array, out: Array
) -> None:
    """Write the cloud into `out`, (M, G) float32.

    `columns`, (G,) int64, are the chosen ones, and begin with 0, 1, 2. Each of `normals`, (some, 3) int64, names three
    columns of `out` that go through `turns`, which is like `matrices`.
    """
    starts, planes = np.empty(_BLOCK, np.int64), np.empty((3, _BLOCK), np.float32)
    flat, width = points.reshape(points.size), columns.size
    is_leading = width >= 4
    for column in range(width):
        is_leading &= columns[column] == column
    for first in range(0, rows.size, _BLOCK):
        block, target = rows[first : first + _BLOCK], out[first : first + _BLOCK]
        _load(points, block, matrices, starts, planes)
        for i in range(first + _BLOCK, min(first + 2 * _BLOCK, rows.size)):
            prefetch(points, rows[np.uint64(i)] * points.shape[1])
        if is_leading:
            _copy_rows(points, starts, block.size, width, out, first)
        for column in range(width if is_leading else 3, width):
            for i in range(block.size):
                target[i, column] = flat[np.uint64(starts[i] + columns[column])]
        for i in range(block.size if len(matrices) or not is_leading else 0):
            target[i, 0], target[i, 1], target[i, 2] = planes[0, i], planes[1, i], planes[2, i]
        for normal in range(len(normals)):
            x, y, z = np.uint64(normals[normal, 0]), np.uint64(normals[normal, 1]), np.uint64(normals[normal, 2])
            for i in range(block.size):
                planes[0, i], planes[1, i], planes[2, i] = target[i, x], target[i, y], target[i, z]
            _move(turns, block.size, planes)
            for i in range(block.size):
                target[i, x], target[i, y], target[i, z] = planes[0, i], planes[1, i], planes[2, i]


@kernel
def largest_bits(values: Array) -> int:
    """Of float32 viewed as (N,) int32: the bits of the largest magnitude. NaN is larger than infinity."""
    largest = np.int32(0)
    for i in range(values.size):
        largest = max(largest, np.int32(values[i] & _MAGNITUDE_BITS))
    return largest  # type: ignore[return-value]


@kernel
def shuffle_down(order: Array, last: int, words: Array) -> int:
    """Go on with Fisher and Yates' shuffle from the place `last`, and return the place at which `words` ran out.

    It uses the uint32 `words` as NumPy's `Generator.shuffle` does, but rejects one without a branch.
    """
    at, mask, one = np.uint64(last), np.uint64(0xFFFFFFFF), np.uint64(1)
    for word in words:
        while at <= mask >> one:
            if at == 0:
                return 0
            mask >>= one
        drawn = np.uint64(word) & mask
        other = min(drawn, at)
        order[at], order[other] = order[other], order[at]
        at -= np.uint64(drawn <= at)
    return np.int64(at)  # type: ignore[return-value]

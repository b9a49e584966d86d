"""Label maps: index tracing, nearest-neighbour gathering, remapping and counting."""

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import brief_kernel, helper, kernel
from streamseg._kernels.lanes import FLOAT32, FLOAT64, INT32, INT64, Lanes, Memory, Variables, inline, loop, when
from streamseg._kernels.memory import STREAMED_BYTES, clear, settle, stream
from streamseg._typing import Array

_GROUP, _SPAN, _COLUMNS = 16, 32, 7
_RUN_BITS = 64
SHIFT, CENTER, OPENCV, TORCH = range(4)
"""Kinds of move. SHIFT reads index a + b·i. The others resize to `a` pixels, each with its nearest rule."""


@inline()
def _trace_axis(program: Memory, column: Lanes, first: Lanes, indices: Memory) -> None:
    with loop(0, indices.size) as i:
        indices.store(i, first + i)
    with loop(_COLUMNS, program.size + 1, _COLUMNS) as back:
        move = program.from_index(program.size - back)
        size, a, b = (move[column + n] for n in range(3))

        def shifted(index: Lanes) -> Lanes:
            index = index * b + a
            return index.where((index > -1) & (index < size), -1)

        def by_centres(index: Lanes) -> Lanes:
            return Lanes(index.builder, index.builder.sdiv(((index * 2 + 1) * size).value, (a * 2).value))

        def by_opencv(index: Lanes) -> Lanes:
            place, old, new = (whole.cast("sitofp", FLOAT64) for whole in (index, size, a))
            return (place * (new.filled(1) / (new / old))).cast("fptosi", INT64).at_most(size - 1)

        def by_torch(index: Lanes) -> Lanes:
            place, old, new = (whole.cast("sitofp", FLOAT32) for whole in (index, size, a))
            return (place * (old / new)).cast("fptosi", INT64).at_most(size - 1)

        for kind, rule in ((SHIFT, shifted), (CENTER, by_centres), (OPENCV, by_opencv), (TORCH, by_torch)):
            with when(move[0].equals(kind)), loop(0, indices.size) as i:
                indices.store(i, rule(indices[i]).where(indices[i] > -1, -1))


@helper
def _trace_window(program: Array, window: tuple[int, int, int, int]) -> tuple[Array, Array]:
    top, left, height, width = window
    rows, columns = np.empty(height, np.int64), np.empty(width, np.int64)
    _trace_axis(program, 1, top, rows)
    _trace_axis(program, 4, left, columns)
    return rows, columns


@brief_kernel
def trace(program: Array, height: int, width: int) -> tuple[Array, Array]:
    """Follow each output row and column back to its source index, or to −1 in padding.

    `program` is (moves, 7) int64: the kind, then (input size, a, b) for rows and for columns.
    """
    return _trace_window(program, (0, 0, height, width))


@inline()
def _look_up_row(
    source: Memory, at: Lanes, ahead: Lanes, bases: Memory, places: Memory, line: Memory, to: Lanes
) -> None:
    """For bytes. Each _GROUP of the line comes from the _SPAN that begins at its base, by its `places` in that."""
    if getattr(source.element, "width", 0) == 8:
        with loop(0, bases.size) as group:
            source.prefetch(at + ahead + bases[group])
            values = source.load(at + bases[group], _SPAN)
            line.store(to + group * _GROUP, values.looked_up(places.load(group * _GROUP, _GROUP)))


@kernel
def gather(source: Array, rows: Array, columns: Array, fill: Array, out: Array) -> None:
    """out[y, x] = source[rows[y], columns[x]], or fill[0] at index −1 and beyond the indices' lengths.

    `fill` has the type of `source`. The indices that are not −1 must be consecutive in `columns`, and in order.
    """
    width, padding = source.shape[1], fill[0]
    line, start, stop = np.empty(out.shape[1], source.dtype), 0, 0
    for x in range(line.size):
        line[x] = padding
        if x < columns.size and columns[x] >= 0:
            start = start if stop else x
            stop = x + 1
    groups = (stop - start) // _GROUP if source.itemsize == 1 and width >= _SPAN else 0
    bases, places = np.empty(groups, np.int64), np.empty(groups * _GROUP, np.uint8)
    for x in range(places.size):
        first = start + x // _GROUP * _GROUP
        bases[x // _GROUP] = base = min(columns[first], columns[first + _GROUP - 1], width - _SPAN)
        places[x] = columns[start + x] - base
        groups = groups if columns[start + x] - base < _SPAN else 0
    bases, row_in_line = bases[:groups], -2
    is_streamed = out.itemsize == 8 and out.size * 8 >= STREAMED_BYTES  # narrower maps are soon read again
    staged = np.empty(line.size, out.dtype)
    for y in range(out.shape[0]):
        row = rows[y] if y < rows.size else -1
        is_new, row_in_line = row != row_in_line, row
        if is_new and row >= 0:
            _look_up_row(source, row * width, 3 * width, bases, places, line, start)
            for x in range(start + groups * _GROUP, stop):
                line[np.uint64(x)] = source[np.uint64(row), np.uint64(columns[np.uint64(x)])]
        elif is_new:
            for x in range(start, stop):
                line[np.uint64(x)] = padding
        if is_new or not is_streamed:
            target = staged if is_streamed else out[y]
            for x in range(line.size):
                target[x] = line[x]
        if is_streamed:
            stream(staged, 0, line.size, out, y * line.size)
    settle(out)


@kernel
def mark_outside(out: Array, top: int, left: int, bottom: int, right: int) -> None:
    """Set `out`, (H, W) bool, to False in a box and to True around it."""
    for y in range(out.shape[0]):
        row = out[y]
        start, stop = (left, right) if top <= y < bottom else (0, 0)
        for span, value in ((row[:start], True), (row[start:stop], False), (row[stop:], True)):
            for x in range(span.size):
                span[x] = value


@helper
def _span_within(indices: Array, low: int, high: int) -> tuple[int, int]:
    """The range of the places whose indices are from `low` up to `high`."""
    start, stop = indices.size, 0
    for at in range(indices.size):
        if low <= indices[at] < high:
            start, stop = min(start, at), at + 1
    return start, stop


@kernel
def mark_outside_all(out: Array, boxes: Array, program: Array, height: int, width: int) -> None:
    """Likewise for `boxes`, (N, 4) int64, after the moves of `program`, which end at that height and width."""
    rows, columns = _trace_window(program, (0, 0, height, width))
    for y in range(out.shape[0]):
        row = out[y]
        for x in range(row.size):
            row[x] = True
    for box in boxes:
        (top, bottom), (left, right) = _span_within(rows, box[0], box[2]), _span_within(columns, box[1], box[3])
        for y in range(top, bottom):
            span = out[y][left:right]
            for x in range(span.size):
                span[x] = False


@inline(types.boolean)
def _remap(stored: Memory, table: Memory, out: Memory) -> Lanes:
    flags = Variables([table[0].filled(0)])

    def looked_up(value: Lanes) -> Lanes:
        found = table[value.cast("zext", INT64)]
        flags.set(before | found for before in flags)
        return found.cast("trunc", out.element)

    with loop(0, stored.size, _SPAN) as at:
        stop, start = (at + _SPAN).at_most(stored.size), Variables([at])
        with when(stop.equals(at + _SPAN)):
            # Nearly every span of a label map holds only the classes at its two ends.
            values, first, last = stored.load(at, _SPAN), stored[at], stored[stop - 1]
            is_first = values.equals(first)
            out.store(at, looked_up(first).spread(_SPAN).where(is_first, looked_up(last)))
            start.set([stop.where((is_first | values.equals(last)).viewed(INT32).equals(-1), at)])
        with loop(next(iter(start)), stop) as x:
            out.store(x, looked_up(stored[x]))
    return next(iter(flags)) > -1


@kernel
def remap(stored: Array, table: Array, out: Array) -> bool:
    """out = table[stored], all 1-D. Returns False if a value met −1 in `table`, which spans the stored type."""
    return bool(_remap(stored, table, out))


@inline()
def _count_row(
    source: Memory, at: Lanes, start: Lanes, stop: Lanes, shown_before: Memory, repeats: Lanes, counts: Memory
) -> None:
    """A run of equal values counts as often as columns are shown before its end, less those before its start."""
    row = source.from_index(at)

    def add(x: Lanes, amount: Lanes) -> None:
        value = row[x].cast("zext", INT64)
        counts.store(value, counts[value] + amount)

    def cross(x: Lanes) -> None:
        shown = shown_before[x + 1] * repeats
        add(x, shown)
        add(x + 1, shown * -1)

    # The last vector reaches past `stop` if the array allows, and what it finds there is masked.
    in_vectors = (stop - 1).where(at + stop + _RUN_BITS < source.size, start)
    with loop(start, in_vectors, _RUN_BITS) as x:
        differs = (row.load(x, _RUN_BITS).equals(row.load(x + 1, _RUN_BITS)) ^ 1).viewed(INT64)
        left = stop - 1 - x
        edges = Variables([differs.where(left > _RUN_BITS - 1, differs & (x.filled(1) << (left & 63)) - 1)])
        with loop(0, next(iter(edges)).call("ctpop")):
            (bits,) = edges
            cross(x + bits.trailing_zeros())
            edges.set([bits & bits - 1])
    with loop(in_vectors, stop - 1) as x:
        cross(x)
    add(stop - 1, shown_before[stop] * repeats)


@kernel
def largest_class(source: Array, program: Array, window: tuple[int, int, int, int], ignore: int) -> tuple[int, int]:
    """Pixels of the commonest class, and of all classes but `ignore`, in a window after the moves of `program`.

    The window, (top, left, height, width), is never made: runs of equal values in `source`, (H, W) uint8 or uint16,
    are weighted by how often it shows them. Padding is skipped.
    """
    rows, columns = _trace_window(program, window)
    width = source.shape[1]
    shown_before = np.empty(width + 1, np.int64)
    clear(shown_before)
    start, stop = width, 0
    for column in columns:
        if column >= 0:
            shown_before[column + 1] += 1
            start, stop = min(start, column), max(stop, column + 1)
    for x in range(start, stop):
        shown_before[x + 1] += shown_before[x]
    counts = np.empty(1 << 8 * source.itemsize, np.int64)
    clear(counts)
    repeats = 0
    for y in range(rows.size if start < stop else 0):
        repeats += 1
        if y + 1 < rows.size and rows[y + 1] == rows[y]:
            continue
        if rows[y] >= 0:
            _count_row(source, rows[y] * width, start, stop, shown_before, repeats, counts)
        repeats = 0
    largest, total = 0, 0
    for value in range(counts.size):
        if value != ignore:
            largest = max(largest, counts[value])
            total += counts[value]
    return largest, total

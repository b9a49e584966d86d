"""Label maps: index tracing, nearest-neighbour gathering, remapping and counting."""

import numpy as np

from streamseg._kernels.compiler import brief_kernel, helper, kernel
from streamseg._kernels.lanes import FLOAT32, FLOAT64, INT64, Lanes, Memory, inline, loop, when
from streamseg._kernels.memory import STREAMED_BYTES, clear, load_uint64, settle, store_uint64, stream
from streamseg._typing import Array

_GROUP, _SPAN, _COLUMNS = 16, 32, 7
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


@kernel
def remap(stored: Array, table: Array, out: Array) -> bool:
    """out = table[stored], all 1-D. Returns False if a value met −1 in `table`, which spans the stored type."""
    per_word = 8 // stored.itemsize
    whole = stored.size - stored.size % per_word if out.itemsize == stored.itemsize else 0
    flags = 0
    at, end = 0, whole * stored.itemsize
    while at < end:
        first = np.uint64(at // stored.itemsize)
        for i in range(first, first + np.uint64(per_word)):
            value = table[stored[i]]
            flags |= value
            out[i] = value
        current, mapped = load_uint64(stored, at), load_uint64(out, at)
        at += 8
        # Most of a label map repeats its neighbour.
        while at + 32 <= end and not (
            load_uint64(stored, at) ^ current
            | load_uint64(stored, at + 8) ^ current
            | load_uint64(stored, at + 16) ^ current
            | load_uint64(stored, at + 24) ^ current
        ):
            for offset in range(0, 32, 8):
                store_uint64(out, at + offset, mapped)
            at += 32
        while at < end and load_uint64(stored, at) == current:
            store_uint64(out, at, mapped)
            at += 8
    for i in range(whole, stored.size):
        value = table[stored[i]]
        flags |= value
        out[i] = value
    return flags >= 0


@kernel
def largest_class(source: Array, program: Array, window: tuple[int, int, int, int], ignore: int) -> tuple[int, int]:
    """Pixels of the commonest class, and of all classes but `ignore`, in a window after the moves of `program`.

    The window, (top, left, height, width), is never made: runs of equal values in `source`, (H, W) uint8 or uint16,
    are weighted by how often it shows them. Padding is skipped.
    """
    rows, columns = _trace_window(program, window)
    width, itemsize = source.shape[1], source.itemsize
    shown_before = np.empty(width + 1, np.int64)
    clear(shown_before)
    start, stop = width, 0
    for column in columns:
        if column >= 0:
            shown_before[column + 1] += 1
            start, stop = min(start, column), max(stop, column + 1)
    for x in range(start, stop):
        shown_before[x + 1] += shown_before[x]
    counts = np.empty(1 << 8 * itemsize, np.int64)
    clear(counts)
    per_word = 8 // itemsize
    repeats = 0
    for y in range(rows.size):
        repeats += 1
        if y + 1 < rows.size and rows[y + 1] == rows[y]:
            continue
        if rows[y] >= 0:
            values = source[rows[y]]
            x = start
            while x < stop:
                run = x
                while x + per_word < stop and (
                    load_uint64(values, x * itemsize) == load_uint64(values, (x + 1) * itemsize)
                ):
                    x += per_word
                while x < stop and values[x] == values[run]:
                    x += 1
                counts[values[run]] += repeats * (shown_before[x] - shown_before[run])
        repeats = 0
    largest, total = 0, 0
    for value in range(counts.size):
        if value != ignore:
            largest = max(largest, counts[value])
            total += counts[value]
    return largest, total

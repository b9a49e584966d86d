"""Label maps: index tracing, nearest-neighbour gathering, remapping and counting."""

import numpy as np

from streamseg._kernels.compiler import brief_kernel, helper, kernel
from streamseg._kernels.lanes import Lanes, Memory, inline, loop
from streamseg._kernels.memory import load_uint64, store_uint64
from streamseg._typing import Array

_GROUP, _SPAN = 16, 32
SHIFT, CENTER, OPENCV, TORCH = range(4)
"""Kinds of move. SHIFT reads index a + b·i. The others resize to `a` pixels, each with its nearest rule."""


@helper
def _trace_axis(program: Array, column: int, length: int) -> Array:
    indices = np.empty(length, np.int64)
    for i in range(length):
        indices[i] = i
    for move in range(program.shape[0] - 1, -1, -1):
        kind = program[move, 0]
        size, a, b = program[move, column], program[move, column + 1], program[move, column + 2]
        for i in range(length):
            index = indices[i]
            if index < 0:
                continue
            if kind == SHIFT:
                index = a + b * index
                indices[i] = index if 0 <= index < size else -1
            elif kind == CENTER:
                indices[i] = (2 * index + 1) * size // (2 * a)
            elif kind == OPENCV:
                indices[i] = min(int(index * (1.0 / (a / size))), size - 1)
            else:
                indices[i] = min(int(np.float32(index) * (np.float32(size) / np.float32(a))), size - 1)
    return indices


@brief_kernel
def trace(program: Array, height: int, width: int) -> tuple[Array, Array]:
    """Follow each output row and column back to its source index, or to −1 in padding.

    `program` is (moves, 7) int64: the kind, then (input size, a, b) for rows and for columns.
    """
    return _trace_axis(program, np.int64(1), height), _trace_axis(program, np.int64(4), width)  # type: ignore[arg-type]


@inline()
def _look_up_row(source: Memory, at: Lanes, bases: Memory, places: Memory, line: Memory, to: Lanes) -> None:
    """For bytes. Each _GROUP of the line comes from the _SPAN that begins at its base, by its `places` in that."""
    if getattr(source.element, "width", 0) == 8:
        with loop(0, bases.size) as group:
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
    bases, row_in_line = bases[:groups], -1
    for y in range(out.shape[0]):
        row = rows[y] if y < rows.size else -1
        if row < 0:
            for x in range(line.size):
                out[y, x] = padding
            continue
        if row != row_in_line:
            row_in_line = row
            _look_up_row(source, row * width, bases, places, line, start)
            for x in range(start + groups * _GROUP, stop):
                line[np.uint64(x)] = source[np.uint64(row), np.uint64(columns[np.uint64(x)])]
        for x in range(line.size):
            out[y, x] = line[x]


@kernel
def mark_outside(out: Array, top: int, left: int, bottom: int, right: int) -> None:
    """Set `out`, (H, W) bool, to False in a box and to True around it."""
    for y in range(out.shape[0]):
        row = out[y]
        start, stop = (left, right) if top <= y < bottom else (0, 0)
        for span, value in ((row[:start], True), (row[start:stop], False), (row[stop:], True)):
            for x in range(span.size):
                span[x] = value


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
def largest_class(source: Array, rows: Array, columns: Array, ignore: int) -> tuple[int, int]:
    """Pixels of the commonest class, and of all classes but `ignore`, in `source[rows][:, columns]`.

    The window is never made: runs of equal values in `source`, (H, W) uint8 or uint16, are weighted
    by how often the window shows them. Indices of −1 are skipped.
    """
    width, itemsize = source.shape[1], source.itemsize
    shown_before = np.zeros(width + 1, np.int64)
    start, stop = width, 0
    for column in columns:
        if column >= 0:
            shown_before[column + 1] += 1
            start, stop = min(start, column), max(stop, column + 1)
    for x in range(start, stop):
        shown_before[x + 1] += shown_before[x]
    counts = np.zeros(1 << 8 * itemsize, np.int64)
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

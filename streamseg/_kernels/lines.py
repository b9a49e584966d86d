"""Rows of an (H, W, C) image as lines of floats, with their channels interleaved, and back."""

import math
from collections.abc import Callable

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.lanes import FLOAT32, INT32, INT64, Lanes, Memory, inline, loop
from streamseg._typing import Array

STRIDE = 32
"""Values in a step. Lines need this much room past their end."""


def _each(count: Lanes, work: Callable[[Lanes, int], None]) -> None:
    whole = count & -STRIDE
    with loop(0, whole, STRIDE) as x:
        work(x, STRIDE)
    with loop(whole, count) as x:
        work(x, 1)


@inline()
def read_line(source: Memory, at: Lanes, count: Lanes, line: Memory, to: Lanes) -> None:
    def work(x: Lanes, width: int) -> None:
        values = source.load(at + x, width)
        if not values.is_integer:
            values = values.cast("fptrunc" if line.element.intrinsic_name == "f32" else "fpext", line.element)
        elif values.element.width < 32:
            values = values.cast("sext" if source.is_signed else "zext", INT32).cast("sitofp", line.element)
        else:
            values = values.cast("sitofp" if source.is_signed else "uitofp", line.element)
        line.store(to + x, values)

    _each(count, work)


@inline()
def write_line(line: Memory, count: Lanes, bounds: Memory, out: Memory, at: Lanes) -> None:
    """Clip to `bounds`, (lowest, highest) in the line's type, and round for an integer type. NaN stays."""
    lowest, highest = bounds[0], bounds[1]

    def work(x: Lanes, width: int) -> None:
        values = line.load(x, width)
        values = values.filled(lowest).where(values < lowest, values)
        values = values.filled(highest).where(values > highest, values)
        if not hasattr(out.element, "width"):
            values = values.cast("fpext", out.element)
        elif out.element.width < 32:
            values = values.call("rint").cast("fptosi", INT32).cast("trunc", out.element)
        else:
            values = values.call("rint").cast("fptosi" if out.is_signed else "fptoui", out.element)
        out.store(at + x, values)

    _each(count, work)


@inline()
def _rescale(values: Memory, origins: Memory, units: Memory, clips: Lanes) -> None:
    with loop(0, values.size, origins.size) as at:

        def work(x: Lanes, width: int) -> None:
            scaled = (values.load(at + x, width) - origins.load(x, width)) / units.load(x, width)
            finite = scaled.where(scaled.cast("fptrunc", FLOAT32).call("fabs") < math.inf, 0)
            values.store(at + x, scaled.clipped(0, 1).where(clips, finite))

        _each(origins.size, work)


@kernel
def rescale(values: Array, origins: Array, units: Array, clips: bool) -> None:
    """Make each row of N floats in `values` into (row − origins) / units, which are both (N,) of the same type.

    `clips` keeps it within 0..1. What would then be no finite float32 becomes 0.
    """
    _rescale(values, origins, units, clips)


@inline(types.int64)
def _marks_at(marks: Memory, at: Lanes) -> Lanes:
    """STRIDE booleans as bits."""
    return (marks.load(at, STRIDE) > 0).viewed(INT32).cast("zext", INT64)


@row_helper
def real_span(padding: Array, y: int, width: int) -> tuple[int, int]:
    """The first column and the length of a span that holds all real pixels of a row. `padding` may be empty."""
    start, stop, every = 0, width, (1 << STRIDE) - 1
    while padding.size and start + STRIDE <= stop and _marks_at(padding, y * width + start) == every:
        start += STRIDE
    while padding.size and start + STRIDE <= stop and _marks_at(padding, y * width + stop - STRIDE) == every:
        stop -= STRIDE
    return start, stop - start


@kernel
def sum_columns(source: Array, padding: Array, sums: Array) -> None:
    """Add each row of (H, W × C) to the float64 `sums`, apart from NaN and from `padding`, (H, W) bool."""
    height, width = padding.shape
    channels = source.shape[1] // width
    for y in range(height):
        x, length = real_span(padding, y, width)
        stop = x + length
        while x < stop:
            start = x
            while x + STRIDE <= stop and not _marks_at(padding, y * width + x):
                x += STRIDE
            while x < stop and not padding[y, x]:
                x += 1
            for at in range(np.uint64(start * channels), np.uint64(x * channels)):
                value = source[y, at]
                sums[at] += value if value == value else 0
            x += 1


@inline()
def _copy_steps(source: Memory, at: Lanes, count: Lanes, out: Memory) -> None:
    with loop(at, at + count, STRIDE) as x:
        out.store(x, source.load(x, STRIDE))


@kernel
def copy_marked(source: Array, marks: Array, out: Array) -> None:
    """Copy the pixels where the flat `marks` are true. `source` and `out` are their flat bytes."""
    size = source.size // marks.size
    for start in range(0, marks.size, STRIDE):
        bits = _marks_at(marks, start) if start + STRIDE <= marks.size else 1
        if bits == (1 << STRIDE) - 1:
            _copy_steps(source, start * size, STRIDE * size, out)
        elif bits:
            for pixel in range(start, min(start + STRIDE, marks.size)):
                for at in range(pixel * size, (pixel + marks[pixel]) * size):
                    out[at] = source[at]

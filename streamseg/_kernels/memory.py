"""Memory access that Numba has no words for."""

from numba.core import types

from streamseg._kernels.lanes import INT8, INT64, LINE_BYTES, Lanes, Memory, inline, loop

STREAMED_BYTES = 1 << 19
"""An output this large outgrows a core's own cache."""


@inline(types.uint64)
def load_uint64(array: Memory, byte_offset: Lanes) -> Lanes:
    """Eight bytes of an array, as one little-endian word."""
    return array.as_bytes().load(byte_offset, 8).viewed(INT64)


@inline()
def store_uint64(array: Memory, byte_offset: Lanes, word: Lanes) -> None:
    array.as_bytes().store(byte_offset, word.viewed(INT8, 8))


@inline()
def clear(array: Memory) -> None:
    """For integers. `np.zeros` takes a tenth of a second to compile for each type."""
    with loop(0, array.size) as index:
        array.store(index, index.filled(0).cast("trunc", array.element))


@inline()
def stream(source: Memory, at: Lanes, count: Lanes, target: Memory, to: Lanes) -> None:
    """Copy `count` elements past the cache. `settle` must follow the last call."""
    origin, out = source.from_index(at).as_bytes(), target.from_index(to).as_bytes()
    size = count * source.itemsize
    begin = out.to_next_line(0)
    end = size - ((size - begin) & (LINE_BYTES - 1))
    with loop(begin, end, LINE_BYTES) as x:
        out.stream(x, origin.load(x, LINE_BYTES))
    for start, stop in ((size.filled(0), begin.at_most(size)), (end.at_least(begin), size)):
        with loop(start, stop) as x:
            out.store(x, origin[x])


@inline()
def settle(array: Memory) -> None:
    array.settle()


@inline()
def prefetch(array: Memory, flat_index: Lanes) -> None:
    array.prefetch(flat_index)

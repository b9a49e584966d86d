"""Memory access that Numba has no words for."""

from numba.core import types

from streamseg._kernels.lanes import INT8, INT64, Lanes, Memory, inline, loop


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
def prefetch(array: Memory, flat_index: Lanes) -> None:
    array.prefetch(flat_index)

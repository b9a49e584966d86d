"""Memory for batches. Fresh memory costs a page fault every 4 KiB, so blocks are used again once let go."""

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from streamseg._typing import Array

Allocate: TypeAlias = Callable[[tuple[int, ...], Any], Array]
"""Like `np.empty`: (shape, dtype) to an uninitialised array."""

ALIGNMENT = 64
SMALL_BYTES = 1 << 16
_SPARE_BLOCKS_PER_SIZE = 16

# glibc keeps free memory up to twice the largest block below 32 MiB that it has freed. Without this untouched one, it
# may give back what each batch's files were decoded into, and the next batch then faults that in again.
np.empty(31 << 20, np.uint8)


def lease(buffer: Any, on_release: Callable[..., object], *arguments: Any) -> Array:
    """`buffer` as a uint8 array. `on_release` runs once no array or tensor made from it is left."""
    # With a memoryview in between, NumPy makes this array, not the buffer's owner, the base of all its views.
    array = np.frombuffer(memoryview(buffer), np.uint8)
    weakref.finalize(array, on_release, *arguments).atexit = False
    return array


def capacity_for(size: int) -> int:
    """The next power of two. Pages that are never touched cost nothing."""
    return 1 << (size - 1).bit_length()


class MemoryPool:
    """An `Allocate` for any thread. It needs no lock: a deque's append and pop are atomic."""

    def __init__(self) -> None:
        self._spare: defaultdict[int, deque[Array]] = defaultdict(lambda: deque(maxlen=_SPARE_BLOCKS_PER_SIZE))

    def __call__(self, shape: tuple[int, ...], dtype: Any) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < SMALL_BYTES:
            return np.empty(shape, dtype)
        capacity = capacity_for(size)
        spare = self._spare[capacity]
        try:
            block = spare.pop()
        except IndexError:
            block = np.empty(capacity + ALIGNMENT, np.uint8)
            block = block[-block.ctypes.data % ALIGNMENT :]
        return np.ndarray(shape, dtype, lease(block[:size], _give_back, weakref.ref(spare), block))


def _give_back(spare: "weakref.ref[deque[Array]]", block: Array) -> None:
    if (blocks := spare()) is not None:
        blocks.append(block)

"""Shared memory: one slab for each result. A worker renders into it, and the parent uses it in place.

Slabs have no name and are not in /dev/shm, so its size is no limit and a kill leaves nothing behind.
"""

import math
import mmap
import os
import tempfile
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from streamseg._batching.memory import ALIGNMENT, SMALL_BYTES, capacity_for, lease
from streamseg._typing import Array

_MOST_LENT = 4
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


class Returned(NamedTuple):
    """A slab that the parent has let go. If it forked meanwhile, the child may still hold the batch in it."""

    slab: int
    may_be_held: bool


class Parcel(NamedTuple):
    """Where a result's buffers lie. `capacity` is set when a file descriptor for new memory follows."""

    slab: int
    spans: list[tuple[int, int]]
    capacity: int


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def _anonymous_file(size: int) -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("streamseg")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


class SlabWriter:
    """The worker's side. It is an `Allocate` between `begin` and `pack`."""

    def __init__(self) -> None:
        self._slabs: list[mmap.mmap | None] = []
        self._lent: set[int] = set()
        self._in_use: set[int] = set()  # a user's function may keep an array of an earlier batch
        self._number = 0
        self._memory: Array = np.empty(0, np.uint8)
        self._used = 0

    def begin(self, returned: list[Returned]) -> None:
        for number, may_be_held in returned:
            self._lent.discard(number)
            if may_be_held:
                self._slabs[number] = None
        busy = self._lent | self._in_use
        self._number = next(number for number in range(len(self._slabs) + 1) if number not in busy)
        if self._number == len(self._slabs):
            self._slabs.append(None)
        self._used = 0
        if (slab := self._slabs[self._number]) is not None:
            self._in_use.add(self._number)
            self._memory = lease(slab, self._in_use.discard, self._number)

    def __call__(self, shape: tuple[int, ...], dtype: Any) -> Array:
        start, size = self._used, math.prod(shape) * np.dtype(dtype).itemsize
        if start + size > len(self._memory):
            return np.empty(shape, dtype)
        self._used += _aligned(size)
        return np.ndarray(shape, dtype, self._memory, start)

    def pack(self, buffers: list[memoryview]) -> tuple[Parcel, int | None]:
        """Copy in what was not rendered in place. Returns a descriptor too, if the slab had to be made or grown."""
        memory, self._memory = self._memory, np.empty(0, np.uint8)
        arrays = [np.frombuffer(buffer, np.uint8) for buffer in buffers]
        offsets = [array.ctypes.data - memory.ctypes.data for array in arrays]
        outside = [i for i, offset in enumerate(offsets) if not 0 <= offset < self._used]
        used, descriptor = self._used, None
        needed = used + sum(_aligned(len(arrays[i])) for i in outside)
        if needed > len(memory):
            needed = max(needed, sum(_aligned(len(array)) for array in arrays))
            descriptor = _anonymous_file(capacity_for(max(needed, mmap.PAGESIZE)))
            self._slabs[self._number] = slab = mmap.mmap(descriptor, 0)
            memory, used, outside = np.frombuffer(slab, np.uint8), 0, list(range(len(arrays)))
        for i in outside:
            memory[used : used + len(arrays[i])] = arrays[i]
            offsets[i], used = used, used + _aligned(len(arrays[i]))
        self._lent.add(self._number)
        spans = [(offset, offset + len(array)) for offset, array in zip(offsets, arrays, strict=True)]
        return Parcel(self._number, spans, 0 if descriptor is None else len(memory)), descriptor


def _give_back(returned: deque[Returned], slab: int, forks: int) -> None:
    returned.append(Returned(slab, forks != _forks))


class SlabReader:
    """The parent's side, for one worker."""

    def __init__(self) -> None:
        self._slabs: dict[int, mmap.mmap] = {}
        self._returned: deque[Returned] = deque()  # filled by finalizers, in any thread
        self._lent = 0

    def attach(self, parcel: Parcel, descriptor: int) -> None:
        try:
            self._slabs[parcel.slab] = mmap.mmap(descriptor, parcel.capacity)
        finally:
            os.close(descriptor)

    def unpack(self, parcel: Parcel) -> list[Array]:
        """The buffers in place, or copies if they are small or the user keeps many batches: slabs cost descriptors."""
        must_copy = self._lent - len(self._returned) >= _MOST_LENT
        self._lent += 1
        memory = lease(self._slabs.get(parcel.slab, b""), _give_back, self._returned, parcel.slab, _forks)
        return [memory[a:b].copy() if must_copy or b - a < SMALL_BYTES else memory[a:b] for a, b in parcel.spans]

    def take_returned(self) -> list[Returned]:
        returned = [self._returned.popleft() for _ in range(len(self._returned))]
        self._lent -= len(returned)
        return returned

    def close(self) -> None:
        self._slabs.clear()  # a batch that the user holds keeps its own slab mapped

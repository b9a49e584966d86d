"""Results that are costly to make, kept in memory for a while."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import cache, lru_cache, partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_ENTRY_BYTES = 4096


class Recent(Generic[T]):
    """The values used last, up to `budget` bytes. Threads that want the same one make it once. A copy starts empty."""

    def __init__(self, budget: int, size_of: Callable[[T], int], always_kept: int = 2) -> None:
        self._budget, self._size_of, self._always_kept = budget, size_of, always_kept
        self._empty()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self._budget, self._size_of, self._always_kept)

    def _empty(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._pending: dict[Hashable, Future[T]] = {}
        self._bytes, self._process = 0, os.getpid()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if self._process != os.getpid():  # the threads that others would wait for did not survive the fork
            self._empty()
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key][0]
            pending = self._pending.setdefault(key, own := Future[T]())
        if pending is not own:
            # After a failure each thread meets its own error, since steps add notes to it.
            return make() if pending.exception() else pending.result()
        try:
            value = make()
            self._keep(key, value)
            own.set_result(value)
            return value
        except BaseException as error:
            own.set_exception(error)
            raise
        finally:
            self._pending.pop(key, None)

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._bytes -= self._kept.pop(key, (None, 0))[1]

    def forget_oldest(self, is_spent: Callable[[Any], bool]) -> None:
        """As long as `is_spent` holds of the oldest one's key."""
        if self._process != os.getpid():
            self._empty()
        with self._lock:
            while self._kept and is_spent(next(iter(self._kept))):
                self._bytes -= self._kept.popitem(last=False)[1][1]

    def _keep(self, key: Hashable, value: T) -> None:
        size = self._size_of(value) + _ENTRY_BYTES
        with self._lock:
            self._kept[key] = value, size
            self._bytes += size
            while self._bytes > self._budget and len(self._kept) > self._always_kept:
                self._bytes -= self._kept.popitem(last=False)[1][1]


class LargeReads(Generic[T]):
    """What can only be read whole, and serves many samples. All copies that reach one process share their memory there.

    Args:
        name: Stands for all that decides how the values are read.
        at_once: How many are read at a time, since those are not yet in the `budget` of bytes.
    """

    def __init__(self, name: str, budget: int, size_of: Callable[[T], int], at_once: int) -> None:
        self.name, self.budget, self._size_of, self._at_once = name, budget, size_of, at_once
        self._recent = Recent(budget, size_of)

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopted, (self.name, self.budget, self._size_of, self._at_once)

    def get(self, key: Hashable, read: Callable[[], T]) -> T:
        return self._recent.get(key, partial(self._in_turn, read))

    def _in_turn(self, read: Callable[[], T]) -> T:
        with _turns(os.getpid(), self._at_once):
            return read()


@lru_cache(16)
def _adopted(*arguments: Any) -> LargeReads[Any]:
    return LargeReads(*arguments)


@cache
def _turns(_process: int, count: int) -> threading.Semaphore:
    return threading.Semaphore(count)

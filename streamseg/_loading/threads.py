"""The executor whose workers are threads.

ThreadPoolExecutor is not used, since it waits at exit for a thread that is stuck. Nor is torchdata's ParallelMapper,
which aborts the interpreter if a worker is in a torch call at exit.
"""

import atexit
import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from streamseg._batching.memory import Allocate
from streamseg._loading.executors import SECONDS_TO_STOP, THREAD_NAME, Pending
from streamseg._loading.whereabouts import Whereabouts, whereabouts_of
from streamseg._storage.waiting import result_of

_started: "weakref.WeakSet[Threads]" = weakref.WeakSet()


class Threads:
    """A job is a function of an `Allocate`. With no workers, it runs in the caller's thread when it is asked for."""

    is_reusable = False

    def __init__(self, allocate: Allocate, workers: int = 0, prefetch: int = 1) -> None:
        self.depth = workers * prefetch
        self._allocate, self._workers = allocate, workers
        self._changed = threading.Condition()
        self._waiting: deque[tuple[Future[Any], Any]] = deque()
        self._running: dict[threading.Thread, Future[Any]] = {}  # the oldest first
        self._threads: set[threading.Thread] = set()
        self._is_ending = self._is_interrupted = self._is_closed = False

    @property
    def is_busy(self) -> bool:
        with self._changed:
            return bool(self._waiting) or not all(future.done() for future in self._running.values())

    def submit(self, job: Any) -> Pending:
        return partial(result_of, self.start(job)) if self._workers else partial(job, self._allocate)

    def start(self, job: Callable[[Allocate], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with self._changed:
            if self._is_interrupted:
                raise _ended()
            self._is_ending = False
            self._waiting.append((future, job))
            if len(self._threads) < self._workers:
                thread = threading.Thread(target=self._work, name=f"{THREAD_NAME} {len(self._threads)}", daemon=True)
                _started.add(self)
                thread.start()
                self._threads.add(thread)
            self._changed.notify()
        return future

    def whereabouts(self) -> Whereabouts | None:
        with self._changed:
            oldest = next(iter(self._running), None)
        return whereabouts_of(oldest) if oldest else None

    def pause(self) -> None:
        _join(self.let_end(), SECONDS_TO_STOP)

    def interrupt(self) -> None:
        with self._changed:
            self._is_interrupted = True
            for future in [*(future for future, _ in self._waiting), *self._running.values()]:
                with suppress(InvalidStateError):
                    future.set_exception(_ended())
            self._waiting.clear()

    def close(self) -> list[threading.Thread]:
        """Returns the threads that are left to finish their jobs alone, since no thread can be killed."""
        self.interrupt()
        was_closed, self._is_closed, threads = self._is_closed, True, self.let_end()
        return threads if was_closed else _join(threads, SECONDS_TO_STOP)

    def let_end(self) -> list[threading.Thread]:
        """Like `pause`, without waiting for the threads, which it returns."""
        with self._changed:
            self._is_ending = True
            self._changed.notify_all()
            return list(self._threads)

    def _work(self) -> None:
        while self._run_one(threading.current_thread()):
            pass

    def _run_one(self, thread: threading.Thread) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_ending)
            if not self._waiting:
                self._threads.discard(thread)
                return False
            future, job = self._waiting.popleft()
            self._running[thread] = future
        with suppress(InvalidStateError):  # it was interrupted
            try:
                future.set_result(job(self._allocate))
            except BaseException as error:
                future.set_exception(error)
        del future, job  # an error's traceback holds this frame
        with self._changed:
            del self._running[thread]
        return True


def _ended() -> RuntimeError:
    return RuntimeError("the loader's workers were ended")


def _join(threads: Iterable[threading.Thread], seconds: float) -> list[threading.Thread]:
    """Returns those that have not ended in time."""
    # The garbage collector can end a pass from within one of its own workers, which cannot be joined.
    if not threading.current_thread().name.startswith(THREAD_NAME):
        deadline = monotonic() + seconds
        for thread in threads:
            thread.join(max(deadline - monotonic(), 0))
    return [thread for thread in threads if thread.is_alive()]


@atexit.register
def _end_all() -> None:
    """A thread that comes back from torch or LLVM while the interpreter shuts down would abort it."""
    pools = list(_started)
    for pool in pools:
        pool.interrupt()
    if left := [thread for pool in pools for thread in pool.close()]:
        with global_compiler_lock:  # compiling ends by itself, and writes to a cache
            for thread in left:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
                )
        _join(left, SECONDS_TO_STOP / 4)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_started.clear)

"""Executors run jobs. They decide where and when, never what."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar

from streamseg._batching.memory import Allocate

Tag = TypeVar("Tag")
Pending: TypeAlias = Callable[[], Any]
"""Waits for a job, and returns its result or raises its error."""

THREAD_NAME = "streamseg"


class Executor(Protocol):
    depth: int
    """How many jobs may run or wait ahead of the one that is being used."""

    def submit(self, job: Any) -> Pending: ...


class Threads:
    """With no workers, a job runs in the caller's thread when its result is asked for.

    torchdata's ParallelMapper is not used: it aborts the interpreter if a worker is in a torch call at exit.
    """

    def __init__(self, allocate: Allocate, workers: int = 0, prefetch: int = 1) -> None:
        self.depth = workers * prefetch
        self._allocate, self._workers = allocate, workers
        self._pool: ThreadPoolExecutor | None = None

    def submit(self, job: Any) -> Pending:
        """`job` is a function of an `Allocate`."""
        if not self._workers:
            return partial(job, self._allocate)
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self._workers, THREAD_NAME)
        return self._pool.submit(job, self._allocate).result

    def close(self) -> None:
        self._end_threads(cancel=True)

    def pause(self) -> None:
        """End the threads once they have done their jobs. The next job starts new ones."""
        self._end_threads(cancel=False)

    def _end_threads(self, cancel: bool) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            # The garbage collector can end a pass from within one of its own workers, which cannot be joined.
            pool.shutdown(wait=not threading.current_thread().name.startswith(THREAD_NAME), cancel_futures=cancel)


def map_in_order(executor: Executor, jobs: Iterable[tuple[Tag, Any]]) -> Generator[tuple[Tag, Any], None, None]:
    """(tag, result) for each (tag, job). An error, even one from `jobs`, comes after all earlier results."""
    pending: deque[tuple[Any, Pending]] = deque()
    source = iter(jobs)
    while True:
        try:
            while len(pending) <= executor.depth and (tagged := next(source, None)):
                pending.append((tagged[0], executor.submit(tagged[1])))
        except Exception as error:
            pending.append((None, partial(_raise, error)))
            source = iter(())
        if not pending:
            return
        yield pending[0][0], pending.popleft()[1]()


def _raise(error: Exception) -> NoReturn:
    raise error

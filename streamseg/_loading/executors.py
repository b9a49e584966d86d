"""Executors run jobs. They decide where and when, never what."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar

from streamseg._loading.whereabouts import Whereabouts

Tag = TypeVar("Tag")
Pending: TypeAlias = Callable[[], Any]
"""Waits for a job, and returns its result or raises its error."""

THREAD_NAME = "streamseg"
SECONDS_TO_STOP = 2.0
"""How long the end of a pass waits for jobs under way."""


class Executor(Protocol):
    depth: int
    """How many jobs may run or wait ahead of the one that is being used."""

    def submit(self, job: Any) -> Pending: ...


class Workers(Executor, Protocol):
    """An executor, as the one who starts and ends it sees it."""

    @property
    def is_reusable(self) -> bool:
        """Whether it is worth keeping for another pass, and fit for one."""

    def whereabouts(self) -> Whereabouts | None:
        """Of the worker that has the oldest job, if it can tell. Any thread may ask."""

    def pause(self) -> None:
        """End the workers, but lose no job. The next job starts new ones."""

    def interrupt(self) -> None:
        """Give up all jobs, so that another thread that waits for one wakes up."""

    def close(self) -> object: ...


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

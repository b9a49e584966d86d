"""The one way in which plans and streams get their work done."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, Protocol

from streamseg._batching.memory import MemoryPool
from streamseg._loading.error_log import ErrorLog
from streamseg._loading.executors import Executor, Pending, Tag, map_in_order
from streamseg._loading.fetching import Awaited
from streamseg._loading.jobs import Epoch, Job, Mark
from streamseg._loading.threads import Threads
from streamseg._plan.ranks import Place
from streamseg._steps.step import Chain


class InOrder(Protocol):
    """A stage that must see the items one after another, so that it cannot be a job."""

    @property
    def call(self) -> Callable[..., Any]: ...


class Runner:
    """Maps jobs in order on an executor: by default, in the caller's thread. Inspection overrides it to look on."""

    def __init__(self, errors: ErrorLog, executor: Executor | None = None, in_processes: bool = False) -> None:
        self.in_processes, self.awaited = in_processes, Awaited()
        self.errors, self._executor = errors, executor or Threads(MemoryPool())
        self.depth = self._executor.depth

    @property
    def collects_errors(self) -> bool:
        return self.errors.limit is not None

    def submit(self, job: Job) -> Pending:
        return self._executor.submit(job)

    def map(self, jobs: Iterable[tuple[Tag, Job]]) -> Generator[tuple[Tag, Any], None, None]:
        return map_in_order(self, jobs)

    def call_of(self, stage: InOrder) -> Callable[..., Any]:
        """What to call for each of the stage's items."""
        return stage.call


class Sweep(NamedTuple):
    """One rank's way through a source, from the position `start` on. `next_steps` await its items."""

    runner: Runner
    epoch: Epoch
    place: Place = Place()
    start: int = 0
    mark: Mark = Mark()
    next_steps: Chain = Chain()

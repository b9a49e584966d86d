"""`loader(timeout=)`. A thread of its own makes the pass, so that the loop can stop waiting wherever that is stuck."""

from collections import deque
from collections.abc import Callable, Generator
from contextvars import copy_context
from functools import partial
from typing import Any

from streamseg._errors import printable, some_of
from streamseg._listings.listing import Listing
from streamseg._listings.sequence import lazy_ends
from streamseg._loading.executors import Pending, Workers
from streamseg._loading.fetching import Awaited
from streamseg._loading.jobs import Entry, Item, Job
from streamseg._loading.passes import Delivery
from streamseg._loading.program import Program
from streamseg._loading.streams import Mapped, Planned, Stream
from streamseg._loading.threads import Threads
from streamseg._storage.waiting import is_done_within
from streamseg._structures.sample import Sample

_MOST_NAMED = 64


class Watchdog:
    """An executor around another, which knows the job that the pass waits for."""

    def __init__(self, program: Program, executor: Workers, maker: Threads, seconds: float) -> None:
        self.depth = executor.depth
        self._program, self._executor, self._maker, self._seconds = program, executor, maker, seconds
        self._awaited: Job | None = None
        self._recent: deque[Job] = deque(maxlen=self.depth + 1)

    def submit(self, job: Job) -> Pending:
        # A worker that is stuck may not even take a job. The oldest is then the one that it is stuck in.
        self._recent.append(job)
        pending = self._awaiting(self._recent[0], partial(self._executor.submit, job))
        return partial(self._awaiting, job, pending)

    def timed(self, deliveries: Generator[Delivery, None, None], fetch: Awaited) -> Generator[Delivery, None, None]:
        """Each is made only when it is asked for, as without a timeout."""
        context = copy_context()
        while (delivery := self.result_of(partial(context.run, next, deliveries, None), fetch)) is not None:
            yield delivery
            del delivery  # so that its memory can be used again while the next one is awaited

    def result_of(self, call: Callable[[], Any], fetch: Awaited | None = None) -> Any:
        """Raises TimeoutError if it takes too long. The time starts again after any compiling."""
        made, was_compiling = self._maker.start(lambda _: call()), False
        while not is_done_within(made, self._seconds):
            job = self._awaited
            found = (self._executor if job else self._maker).whereabouts()
            is_compiling = found is not None and found.is_compiling
            if not (is_compiling or was_compiling or made.done()):
                work = (found and found.work) or self._work(job, fetch.sample if fetch else None)
                error = TimeoutError(f"no batch came within timeout={self._seconds:g} s; the loader is {work}")
                if found:
                    error.add_note(f"It is at:\n{found.stack}")
                raise error
            was_compiling = is_compiling
        return made.result()

    def _awaiting(self, job: Job, call: Pending) -> Any:
        self._awaited = job
        try:
            return call()
        finally:
            self._awaited = None

    def _work(self, job: Job | None, fetched: tuple[Listing, int] | None) -> str:
        if job is not None:
            return f"waiting for a worker that has {named_inputs(self._program, job)}"
        return f"fetching {printable(_listed(*fetched))}" if fetched else "reading its source"


def named_inputs(program: Program, job: Job) -> str:
    """The job's samples, for a message."""
    stages = (stage for stage in program.last.stages(beside=True) if isinstance(stage, Mapped))
    source = next((stage.upstream for stage in stages if stage.task is job.task), None)
    return printable(some_of([_named(one, source) for one in job.inputs], _MOST_NAMED))


def _named(one: Entry | Item, source: Stream | None) -> str:
    if isinstance(one, Item):
        return f"sample {one.value.key!r}" if isinstance(one.value, Sample) else f"item {one.end - 1}"
    return _listed(source.listing, one.listed_at) if isinstance(source, Planned) else f"item {one.listed_at}"


def _listed(listing: Listing, index: int) -> str:
    """It reads no lazy sequence, which may be what is stuck."""
    return f"item {index}" if lazy_ends(listing) else f"sample {listing.key(index)!r}"

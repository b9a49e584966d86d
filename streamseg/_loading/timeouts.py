"""`loader(timeout=)`. A thread of its own makes the pass, so that the loop can stop waiting wherever that is stuck."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import wait
from contextvars import copy_context
from functools import partial
from typing import Any

from streamseg._errors import printable, some_of
from streamseg._listings.sequence import lazy_ends
from streamseg._loading.executors import Pending, Workers
from streamseg._loading.jobs import Entry, Item, Job
from streamseg._loading.passes import Delivery
from streamseg._loading.program import Program
from streamseg._loading.streams import Mapped, Planned
from streamseg._loading.threads import Threads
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

    def timed(self, deliveries: Generator[Delivery, None, None]) -> Generator[Delivery, None, None]:
        """Each is made only when it is asked for, as without a timeout."""
        context = copy_context()
        while (delivery := self.result_of(partial(context.run, next, deliveries, None))) is not None:
            yield delivery
            del delivery  # so that its memory can be used again while the next one is awaited

    def result_of(self, call: Callable[[], Any]) -> Any:
        """Raises TimeoutError if it takes too long. The time starts again after any compiling."""
        made, was_compiling = self._maker.start(lambda _: call()), False
        while not wait([made], self._seconds).done:
            job = self._awaited
            found = (self._executor if job else self._maker).whereabouts()
            is_compiling = found is not None and found.is_compiling
            if not (is_compiling or was_compiling or made.done()):
                work = (found and found.work) or self._work(job)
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

    def _work(self, job: Job | None) -> str:
        if job is None:
            return "reading its source"
        return f"waiting for a worker that has {named_inputs(self._program, job)}"


def named_inputs(program: Program, job: Job) -> str:
    """The job's samples, for a message. It calls no code of the user's, which may be what is stuck."""
    stages = (stage for stage in program.last.stages(beside=True) if isinstance(stage, Mapped))
    plan = next((stage.upstream for stage in stages if stage.task is job.task), None)
    listing = plan.listing if isinstance(plan, Planned) and not lazy_ends(plan.listing) else None

    def name(one: Entry | Item) -> str:
        if isinstance(one, Entry):
            return f"sample {listing.key(one.listed_at)!r}" if listing else f"item {one.listed_at}"
        return f"sample {one.value.key!r}" if isinstance(one.value, Sample) else f"item {one.end - 1}"

    return printable(some_of([name(one) for one in job.inputs], _MOST_NAMED))

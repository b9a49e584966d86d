"""Streams made by users' generators and DataPipes, which may yield any number of items for each that they take."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from streamseg._errors import printable
from streamseg._loading.executors import Executor, Pending, Work
from streamseg._loading.fetching import fetch_for
from streamseg._loading.jobs import Item
from streamseg._loading.passes import Route, job_runner, planned_pass, stream_steps
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned, Reading, Stage, Stream, nested
from streamseg._loading.thread_budget import single_threaded
from streamseg._plan.ranks import Tail
from streamseg._steps.step import subject
from streamseg._structures.sample import Sample
from streamseg._structures.shown import with_classes


class Intake:
    """What one pass of a `Through` reads.

    Attributes:
        last: The latest item that was taken from upstream.
        error: What reading raised, and its arguments then, since torch's DataPipes rewrite those that pass them.
    """

    def __init__(self, upstream: Stream, reading: Reading) -> None:
        self._upstream, self.reading, self._rounds = upstream, reading, count()
        self.last = Item(None, f"{reading.epoch_name}\0rank{reading.place.rank}")
        self.error: tuple[Exception, tuple[Any, ...]] | None = None

    def __iter__(self) -> Iterator[Any]:
        """Each further reading has its own shuffle and draws."""
        number = next(self._rounds)
        name = self.reading.epoch_name + (f"/again{number}" if number else "")
        for item in self.items(self._upstream, self.reading._replace(epoch_name=name)):
            self.last = item
            yield item.value

    def items(self, stream: Stream, reading: Reading) -> Iterator[Item]:
        try:
            yield from stream.open(reading)
        except Exception as error:
            self.error = error, error.args
            raise


@dataclass(frozen=True)
class Through(Stage):
    """Attributes:
    written: The call, for messages.
    make: Gives one pass's items.
    pull: Takes the next of them. A profile replaces it.
    """

    written: str
    make: Callable[[Intake], Iterable[Any]]
    pull: Callable[[Iterator[Any], object], Any] = next

    def quota(self, world_size: int, tail: Tail, start: int = 0) -> None:
        return None

    def open(self, reading: Reading) -> Iterator[Item]:
        intake, end = Intake(self.upstream, reading), object()
        values, source, number = self._values(intake), intake.last, 0
        for position in count():
            if (value := self._next(values, end, intake)) is end:
                break
            # Named after what it was made from, so that later draws do not depend on the rank.
            source, number = intake.last, number + 1 if intake.last is source else 0
            if isinstance(value, Sample) and not value.key:
                value = value._with(_key=str(position * reading.place.world_size + reading.place.rank))
            yield Item(value, f"{source.name}\0through{number}", False, source.end, source.mark)
        if self.is_endless and reading.place.world_size > 1:
            raise RuntimeError(f"{self.written} ended an endless pipe, so other ranks would wait; end it with take(n)")

    def _values(self, intake: Intake) -> Iterator[Any]:
        made = self.make(intake)
        if not isinstance(made, Iterable):
            raise TypeError(f"{self.written} must yield its items, but it returned {made!r:.60}")
        yield from made

    def _next(self, values: Iterator[Any], end: object, intake: Intake) -> Any:
        try:
            with single_threaded():
                return nested(self.pull, values, end)
        except Exception as error:
            if intake.error and error is intake.error[0]:
                error.args = intake.error[1]
            else:
                error.add_note(printable(f"in step {self.written}{subject(intake.last.value, 'after')}"))
            raise


@dataclass(frozen=True)
class Inner(Stream):
    """All that a pipe yields, batches too, in the epoch and on the rank and the threads of the pipe around it."""

    program: Program

    @property
    def is_endless(self) -> bool:
        return self.program.source.is_endless

    def open(self, reading: Reading) -> Iterator[Item]:
        program, name = replace(self.program, error_limit=reading.errors.limit), reading.epoch_name
        if isinstance(source := program.source, Planned):
            threads = _OnThreads(job_runner(program, source, renders=False), reading.threads, reading.threads.depth)
            shares, fetch = program.schedule(reading.place).shares(0), fetch_for(source.listing, program.chain)
            deliveries = planned_pass(source, name, shares, threads, reading.errors, fetch)
        else:
            deliveries = stream_steps(program, reading, Route(reading.place))
        for number, delivery in enumerate(deliveries):
            value = with_classes(delivery.value, program.classes)
            yield Item(value, f"{name}\0rank{reading.place.rank}\0step{number}", False, delivery.end)


class Beside:
    """Another pipe that a DataPipe reads, as in `zip`. It keeps a seed or an epoch that it was given."""

    def __init__(self, program: Program, intake: Intake) -> None:
        self._program, self._intake, self._rounds = program, intake, count()

    def __iter__(self) -> Iterator[Any]:
        program, reading, number = self._program, self._intake.reading, next(self._rounds)
        seed, _, epoch = reading.epoch_name.partition("/")
        name = f"{program.seed or seed}/{epoch if program.epoch is None else program.epoch}"
        name += f"/again{number}" if number else ""
        return (item.value for item in self._intake.items(Inner(program), reading._replace(epoch_name=name)))


@dataclass
class _OnThreads:
    """A plan's jobs on a stream's threads."""

    work: Work
    threads: Executor
    depth: int

    def submit(self, job: Any) -> Pending:
        return self.threads.submit(partial(self.work, job))

    def close(self) -> None:
        """They belong to the stream."""

"""Streams made by users' generators and DataPipes, which may yield any number of items for each that they take."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from streamseg._errors import printable
from streamseg._loading.callers import nested
from streamseg._loading.jobs import Epoch, Item
from streamseg._loading.passes import deliveries
from streamseg._loading.program import Program
from streamseg._loading.runner import Sweep
from streamseg._loading.streams import Stage, Stream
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

    def __init__(self, upstream: Stream, sweep: Sweep) -> None:
        self._upstream, self.sweep, self._rounds = upstream, sweep, count()
        self.last = Item(None, f"{sweep.epoch.name}\0rank{sweep.place.rank}")
        self.error: tuple[Exception, tuple[Any, ...]] | None = None

    def __iter__(self) -> Iterator[Any]:
        """Each further reading has its own shuffle and draws."""
        for item in self.items(self._upstream, self.sweep.epoch, next(self._rounds)):
            self.last = item
            yield item.value

    def items(self, stream: Stream, epoch: Epoch, again: int) -> Iterator[Item]:
        epoch = epoch._replace(name=f"{epoch.name}/again{again}") if again else epoch
        try:
            yield from stream.open(self.sweep._replace(epoch=epoch))
        except Exception as error:
            self.error = error, error.args
            raise


@dataclass(frozen=True)
class Through(Stage):
    """Attributes:
    written: The call, for messages.
    make: Gives one pass's items.
    others: The further pipes that `make` reads.
    """

    written: str
    make: Callable[[Intake], Iterable[Any]]
    others: tuple[Program, ...] = ()

    call = staticmethod(next)
    has_user_code = True

    def stages(self, beside: bool = False) -> Iterator[Stream]:
        for other in self.others if beside else ():
            yield from other.last.stages(beside)
        yield from super().stages(beside)

    def quota(self, world_size: int, tail: Tail, start: int = 0) -> None:
        return None

    def open(self, sweep: Sweep) -> Iterator[Item]:
        intake, end = Intake(self.upstream, sweep), object()
        values, source, number = self._values(intake), intake.last, 0
        for position in count():
            if (value := self._next(values, end, intake)) is end:
                break
            # Named after what it was made from, so that later draws do not depend on the rank.
            source, number = intake.last, number + 1 if intake.last is source else 0
            if isinstance(value, Sample) and not value.key:
                value = value.identified(key=str(position * sweep.place.world_size + sweep.place.rank))
            yield Item(value, f"{source.name}\0through{number}", False, source.end, source.mark, None, source.rounds)
        if self.is_endless and sweep.place.world_size > 1:
            raise RuntimeError(f"{self.written} ended an endless pipe, so other ranks would wait; end it with take(n)")

    def _values(self, intake: Intake) -> Iterator[Any]:
        made = self.make(intake)
        if not isinstance(made, Iterable):
            raise TypeError(f"{self.written} must yield its items, but it returned {made!r:.60}")
        yield from made

    def _next(self, values: Iterator[Any], end: object, intake: Intake) -> Any:
        try:
            with single_threaded():
                return nested(intake.sweep.runner.call_of(self), values, end)
        except Exception as error:
            if intake.error and error is intake.error[0]:
                error.args = intake.error[1]
            else:
                error.add_note(printable(f"in step {self.written}{subject(intake.last.value, 'after')}"))
            raise


@dataclass(frozen=True)
class Inner(Stream):
    """All that a pipe yields, batches too, in the epoch and on the rank and the workers of the pipe around it."""

    program: Program

    @property
    def is_endless(self) -> bool:
        return self.program.source.is_endless

    def stages(self, beside: bool = False) -> Iterator[Stream]:
        return self.program.last.stages(beside)

    def open(self, sweep: Sweep) -> Iterator[Item]:
        for number, delivery in enumerate(deliveries(self.program, sweep)):
            value = with_classes(delivery.value, self.program.classes)
            name = f"{sweep.epoch.name}\0rank{sweep.place.rank}\0step{number}"
            yield Item(value, name, False, delivery.end, rounds=delivery.rounds)


class Beside:
    """Another pipe that a DataPipe reads, as in `zip`. It keeps a seed or an epoch that it was given."""

    def __init__(self, program: Program, intake: Intake) -> None:
        self._program, self._intake, self._rounds = program, intake, count()

    def __iter__(self) -> Iterator[Any]:
        program, outer = self._program, self._intake.sweep.epoch
        epoch = outer if program.epoch is None else program.epoch_at()
        epoch = epoch._replace(name=f"{program.seed or outer.name.partition('/')[0]}/{epoch.name.partition('/')[2]}")
        return (item.value for item in self._intake.items(Inner(program), epoch, next(self._rounds)))

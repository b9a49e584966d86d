"""A job is a pure function from a few samples to what a stretch of the pipe makes of them."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast

from streamseg._batching.collate import Batching
from streamseg._batching.memory import Allocate
from streamseg._errors import DataError
from streamseg._formats.paged import Paged
from streamseg._loading.memo import Memo, Turn
from streamseg._loading.thread_budget import single_threaded
from streamseg._plan.partners import reach, worker_for
from streamseg._rendering.limits import TooLarge, require_renderable
from streamseg._steps.custom import call
from streamseg._steps.draws import Occasion, Supply
from streamseg._steps.step import Chain
from streamseg._storage import Reads
from streamseg._structures.sample import Sample


class Epoch(NamedTuple):
    """Attributes:
    name: Stands for the seed, the epoch and any round in it. The order and all draws come from it.
    scheduled: Its number for `during`.
    is_endless: Whether the whole pipe is, so that `during` counts its rounds.
    """

    number: int
    name: str
    scheduled: int = 0
    is_endless: bool = False

    def round(self, number: int, times: int | None) -> "Epoch":
        """One of `times` rounds of a stream, which counts as an epoch of its own."""
        scheduled = self.scheduled if times else self.scheduled_after(number)
        return Epoch(self.number * (times or 1) + number, f"{self.name}/{number}", scheduled)

    def name_of(self, occurrence: int, key: str) -> str:
        """What a listed sample's draws come from."""
        return f"{self.name}\0{occurrence}\0{key}"

    def scheduled_after(self, rounds: int) -> int:
        return self.scheduled + rounds if self.is_endless else self.scheduled


class Mark(NamedTuple):
    """A place from which a user's iterable can be read again.

    Attributes:
        position: In the epoch's global sequence.
        round, offset: Which reading of the iterable, and how many of its items lie behind.
        state: The iterable's own, as text. It is empty if it has none, and None if it cannot be stored.
    """

    position: int = 0
    round: int = 0
    offset: int = 0
    state: str | None = ""


class Item(NamedTuple):
    """A sample on its way.

    Attributes:
        name: Stands for this occurrence of this sample under this seed and epoch. Its draws come from it.
        end: The position in the source that follows it.
        mark: The last one at or before `end`.
        files: Its bytes by path, if they were fetched ahead.
        rounds: How many rounds of an endless `repeat` lie behind it.
        partners: What the next steps may combine it with.
    """

    value: Any
    name: str
    is_filler: bool = False
    end: int = 0
    mark: Mark = Mark()
    files: dict[str, bytes] | None = None
    rounds: int = 0
    partners: tuple[Any, ...] = ()


class Entry(NamedTuple):
    """A sample that is yet to be read, at the position before `end` in the epoch's global sequence."""

    record: Any
    listed_at: int
    occurrence: int
    end: int
    is_filler: bool
    files: dict[str, bytes] | None = None
    mark: Mark = Mark()
    rounds: int = 0
    partners: tuple[Any, ...] = ()


Input = TypeVar("Input", Entry, Item)


def without_partner(one: Input, number: int) -> Input:
    """The sample itself stands in for its bad partner, with other draws."""
    return one._replace(partners=(*one.partners[:number], one._replace(partners=()), *one.partners[number + 1 :]))


class Failures(dict[tuple[int, int | None], DataError]):
    """A job's result if some samples are bad: the errors by place in the job, and by number if it is a partner."""


@dataclass(frozen=True, eq=False)
class Task:
    """A stretch of a pipe that workers run. It holds no listing, and a worker process gets it only once.

    Attributes:
        reader: Turns an entry's record into its sample. None if the samples come as items.
        chain, after: The steps before and after `batching`.
    """

    reader: Callable[[Any], Sample] | None
    chain: Chain
    batching: Batching | None = None
    after: Chain = field(default_factory=Chain)

    @cached_property
    def has_user_code(self) -> bool:
        return self.chain.has_user_code or getattr(self.reader, "has_user_code", False)

    @cached_property
    def partners(self) -> int:
        """How many each sample needs."""
        return self.chain.partners_needed()

    @cached_property
    def memo(self) -> Memo | None:
        """For the first steps, if they can be run once for a listed sample, however often it is a partner."""
        steps = self.chain.reusable() if self.partners and self.reader else None
        return steps and Memo(self.chain, steps)

    def finish(self, items: Sequence[Item], allocate: Allocate, renders: bool) -> Any:
        """What the user gets for one step's items."""
        if self.batching is None:
            value = items[0].value
            if isinstance(value, Sample):
                value = value.rendered() if renders else value
                value = value.as_filler() if items[0].is_filler else value
            return value
        batch = self.batching.collate([item.value for item in items], [item.is_filler for item in items], allocate)
        if not self.after.steps:
            return batch
        with single_threaded():
            return self.after.run(batch, Occasion("\0".join(item.name for item in items)))


class Mode(NamedTuple):
    """How much of its task a job does.

    Attributes:
        runs_chain: False if the inputs have been through the task's chain.
        finishes: Whether the result is what the user gets. Otherwise it is the list of items.
        renders: Do an unbatched sample's pending work, and do not leave it to the user's thread.
        collects_errors: Return `Failures` for bad samples, and do not raise.
    """

    runs_chain: bool = True
    finishes: bool = True
    renders: bool = False
    collects_errors: bool = False


class Job(NamedTuple):
    """In a plan, `end` is the position that follows the global step, and so names that step on every rank."""

    task: Task
    mode: Mode
    epoch: Epoch
    inputs: Sequence[Entry | Item]
    end: int = 0
    ranks: int = 0
    """How many share that step, or 0 if it is none of a plan's."""

    def best_worker(self, workers: int) -> int | None:
        """The one whose memo holds its partners, among so many that have a memo each."""
        return worker_for(self.end, len(self.inputs) * self.ranks, workers) if self.ranks and self.task.memo else None

    def __call__(self, allocate: Allocate) -> Any:
        task, (runs_chain, finishes, renders, collects_errors), _, inputs, *_ = self
        errors: dict[int, DataError] | None = {} if collects_errors else None
        blamed: dict[int, int] = {}
        items = cast("list[Item]", inputs)
        if runs_chain:
            with single_threaded() if task.has_user_code else nullcontext():
                items = self._through_chain(errors, blamed)
        if finishes:
            _check_sizes(items, errors)
        if errors is not None and finishes:
            _read_windows(items, errors)
        if errors:
            return Failures({(slot, blamed.get(slot)): error for slot, error in errors.items()})
        return task.finish(items, allocate, renders) if finishes else items

    def _through_chain(self, errors: dict[int, DataError] | None, blamed: dict[int, int]) -> list[Item]:
        """It adds to `errors`, and to `blamed` the partners that caused some of them."""
        task, _, epoch, inputs, end, _ = self
        files: dict[str, bytes] = {}
        reads, step, values, occasions = Reads(files), f"{epoch.name}\0step{end}", [], []
        if task.memo:
            task.memo.forget_before(epoch.name, inputs[0].end - reach(task.partners))
        for slot, one in enumerate(inputs):
            for own in (one, *one.partners):
                if own.files:
                    files.update(own.files)
            try:
                value, name = self._started(one, reads)
            except DataError as error:
                if errors is None:
                    raise
                errors[slot], value, name = error, None, ""
            supply = Supply(partial(self._partner, one, reads), len(one.partners)) if one.partners else None
            values.append(value)
            occasions.append(Occasion(name, step, reads, epoch.scheduled_after(one.rounds), supply))
        values = task.chain.run_all(values, occasions, errors, slice(task.memo and task.memo.steps.stop, None))
        for slot in errors or ():
            number = None if (supply := occasions[slot].supply) is None else supply.blamed
            if number is not None and _identity(inputs[slot].partners[number]) != _identity(inputs[slot]):
                blamed[slot] = number
        keeps_files = not task.chain.steps  # for a later stage's decode
        return [
            Item(
                value, occasion.sample, one.is_filler, one.end, one.mark, one.files if keeps_files else None, one.rounds
            )
            for one, value, occasion in zip(inputs, values, occasions, strict=True)
        ]

    def _partner(self, one: Entry | Item, reads: Reads, number: int) -> tuple[Any, str]:
        return self._started(one.partners[number], reads, is_partner=True)

    def _started(self, one: Entry | Item, reads: Reads, is_partner: bool = False) -> tuple[Any, str]:
        """The sample after the steps that the task's memo runs, and its name."""
        if isinstance(one, Item):
            return one.value, one.name
        if memo := self.task.memo:
            name_of = partial(self.epoch.name_of, one.occurrence)
            turn = Turn(self.epoch.name, one.end, one.listed_at, one.is_filler)
            return memo.started(
                turn, partial(self._listed, one), name_of, Occasion("", reads=reads, is_partner=is_partner)
            )
        return (sample := self._listed(one)), self.epoch.name_of(one.occurrence, sample.key)

    def _listed(self, entry: Entry) -> Sample:
        assert self.task.reader is not None
        sample: Sample = call(self.task.reader, entry.record).identified(index=entry.listed_at)
        return sample.as_filler() if entry.is_filler else sample  # for a map that turns it into something else


def _identity(one: Entry | Item) -> object:
    return one.listed_at if isinstance(one, Entry) else one.name


def _check_sizes(items: list[Item], failures: dict[int, DataError] | None) -> None:
    """Before anything is rendered, while a sample can still be replaced."""
    for slot, item in enumerate(items):
        if isinstance(value := item.value, Sample) and slot not in (failures or ()):
            try:
                for own in value.views or (value,):
                    if own.geometry:
                        require_renderable(own.geometry.shape, own.geometry.original)
            except TooLarge as error:
                named = value.error(str(error), error.fix, "limit")
                if failures is None:
                    raise named from None
                failures[slot] = named


def _read_windows(items: list[Item], failures: dict[int, DataError]) -> None:
    """A large TIFF is read when it is rendered. In a batch, that would be too late to replace its sample."""
    for slot, (value, *_) in enumerate(items):
        if slot not in failures and isinstance(value, Sample) and any(isinstance(s, Paged) for s in value.sources()):
            try:
                items[slot] = items[slot]._replace(value=value.rendered())
            except DataError as error:
                failures[slot] = error

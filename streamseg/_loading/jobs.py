"""A job is a pure function from a few samples to what a stretch of the pipe makes of them."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

from streamseg._batching.collate import Batching
from streamseg._batching.memory import Allocate
from streamseg._errors import DataError
from streamseg._formats.paged import Paged
from streamseg._loading.thread_budget import single_threaded
from streamseg._steps.custom import call
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain
from streamseg._storage import Reads
from streamseg._structures.sample import Sample


class Epoch(NamedTuple):
    """`name` stands for the seed, the epoch and any round in it. The order and all draws come from it."""

    number: int
    name: str

    def round(self, number: int, times: int | None) -> "Epoch":
        """One of `times` rounds of a stream, which counts as an epoch of its own."""
        return Epoch(self.number * (times or 1) + number, f"{self.name}/{number}")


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
    """

    value: Any
    name: str
    is_filler: bool = False
    end: int = 0
    mark: Mark = Mark()
    files: dict[str, bytes] | None = None


class Entry(NamedTuple):
    """A sample that is yet to be read, at the position before `end` in the epoch's global sequence."""

    record: Any
    listed_at: int
    occurrence: int
    end: int
    is_filler: bool
    files: dict[str, bytes] | None = None
    mark: Mark = Mark()


class Failures(dict[int, DataError]):
    """A job's result if some of its samples are bad: their errors, by place in the job."""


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

    def __call__(self, allocate: Allocate) -> Any:
        task, (runs_chain, finishes, renders, collects_errors), _, inputs, _ = self
        failures, items = Failures() if collects_errors else None, cast("list[Item]", inputs)
        if runs_chain:
            with single_threaded() if task.has_user_code else nullcontext():
                items = self._through_chain(failures)
        if failures is not None and finishes:
            _read_windows(items, failures)
        return failures or (task.finish(items, allocate, renders) if finishes else items)

    def _through_chain(self, failures: Failures | None) -> list[Item]:
        task, _, epoch, inputs, end = self
        files: dict[str, bytes] = {}
        reads, step, values, occasions = Reads(files), f"{epoch.name}\0step{end}", [], []
        for slot, one in enumerate(inputs):
            value, name = one[:2] if isinstance(one, Item) else self._read(one, slot, failures)
            if one.files:
                files.update(one.files)
            values.append(value)
            occasions.append(Occasion(name, step, reads))
        made = zip(inputs, task.chain.run_all(values, occasions, failures), occasions, strict=True)
        keeps_files = not task.chain.steps  # for a later stage's decode
        return [
            Item(value, occasion.sample, one.is_filler, one.end, one.mark, one.files if keeps_files else None)
            for one, value, occasion in made
        ]

    def _read(self, entry: Entry, slot: int, failures: Failures | None) -> tuple[Sample | None, str]:
        """The sample and its name."""
        assert self.task.reader is not None
        try:
            sample = call(self.task.reader, entry.record).identified(index=entry.listed_at)
        except DataError as error:
            if failures is None:
                raise
            failures[slot] = error
            return None, ""
        sample = sample.as_filler() if entry.is_filler else sample  # for a map that turns it into something else
        return sample, f"{self.epoch.name}\0{entry.occurrence}\0{sample.key}"


def _read_windows(items: list[Item], failures: Failures) -> None:
    """A large TIFF is read when it is rendered. In a batch, that would be too late to replace its sample."""
    for slot, (value, *_) in enumerate(items):
        if slot not in failures and isinstance(value, Sample) and any(isinstance(s, Paged) for s in value.sources()):
            try:
                items[slot] = items[slot]._replace(value=value.rendered())
            except DataError as error:
                failures[slot] = error

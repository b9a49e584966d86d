"""A job is a pure function from one step's entries to a batch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from streamseg._batching.collate import Batching
from streamseg._batching.memory import Allocate
from streamseg._errors import DataError
from streamseg._formats.paged import Paged
from streamseg._loading.thread_budget import openmp_libraries, single_threaded
from streamseg._steps.custom import call
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain
from streamseg._storage import Reads
from streamseg._storage.urls import adopt, credentials
from streamseg._structures.sample import Sample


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
    """A sample that is yet to be read."""

    record: Any
    listed_at: int
    occurrence: int
    is_filler: bool
    files: dict[str, bytes] | None = None


class Job(NamedTuple):
    """`end` is the position that follows the global step, and so names that step on every rank."""

    epoch_name: str
    end: int
    entries: list[Entry]


class Failures(dict[int, DataError]):
    """A job's result if some of its samples are bad: their errors, by place in the job."""


def read_item(reader: Callable[[Any], Sample], epoch_name: str, entry: Entry) -> Item:
    sample = call(reader, entry.record)._with(_index=entry.listed_at)
    sample = _as_filler(sample) if entry.is_filler else sample  # for a map that turns it into something else
    return Item(sample, f"{epoch_name}\0{entry.occurrence}\0{sample.key}", entry.is_filler)


class Finisher:
    """Turns one step's items into what the user gets."""

    def __init__(self, batching: Batching | None, after: Chain, renders: bool) -> None:
        """With `renders`, an unbatched sample's pending work is done here and not left to the user's thread."""
        self._batching, self._after, self._renders = batching, after, renders

    def __call__(self, items: Sequence[Item], allocate: Allocate) -> Any:
        if self._batching is None:
            value = items[0].value
            if isinstance(value, Sample):
                value = value._rendered() if self._renders else value
                value = _as_filler(value) if items[0].is_filler else value
            return value
        batch = self._batching.collate([item.value for item in items], [item.is_filler for item in items], allocate)
        if not self._after.steps:
            return batch
        with single_threaded():
            return self._after.run(batch, Occasion("\0".join(item.name for item in items)))


def _as_filler(sample: Sample) -> Sample:
    return sample._with(_is_filler=True, _views=tuple(map(_as_filler, sample._views)))


def run_chain(chain: Chain, item: Item) -> Item:
    return item._replace(value=chain.run(item.value, Occasion(item.name, reads=Reads(item.files))), files=None)


def thread_budget(has_user_code: bool) -> AbstractContextManager[None]:
    return single_threaded() if has_user_code else nullcontext()


class JobRunner:
    """All that a worker needs. It holds no listing."""

    def __init__(self, reader: Callable[[Any], Sample], chain: Chain, finish: Finisher, collects_errors: bool) -> None:
        self._reader, self._chain, self._finish, self._collects_errors = reader, chain, finish, collects_errors
        self._has_user_code = chain.has_user_code or getattr(reader, "has_user_code", False)
        openmp_libraries()  # the search takes the dynamic loader's lock, which must not be held across a fork

    def __getstate__(self) -> tuple[Any, Any]:
        return vars(self), credentials()

    def __setstate__(self, pickled: tuple[Any, Any]) -> None:
        vars(self).update(pickled[0])
        adopt(pickled[1])

    def __call__(self, job: Job, allocate: Allocate) -> Any:
        reads = Reads({path: data for entry in job.entries if entry.files for path, data in entry.files.items()})
        failures = Failures() if self._collects_errors else None
        with thread_budget(self._has_user_code):
            items = [self._read(job, slot, failures) for slot in range(len(job.entries))]
            occasions = [Occasion(item.name, f"{job.epoch_name}\0step{job.end}", reads) for item in items]
            values = self._chain.run_all([item.value for item in items], occasions, failures)
        if failures is not None:
            _read_windows(values, failures)
        done = [Item(value, item.name, item.is_filler) for value, item in zip(values, items, strict=True)]
        return failures or self._finish(done, allocate)

    def _read(self, job: Job, slot: int, failures: Failures | None) -> Item:
        try:
            return read_item(self._reader, job.epoch_name, job.entries[slot])
        except DataError as error:
            if failures is None:
                raise
            failures[slot] = error
            return Item(None, "")


def _read_windows(values: list[Any], failures: Failures) -> None:
    """A large TIFF is read when it is rendered. In a batch, that would be too late to replace its sample."""
    for slot, value in enumerate(values):
        if slot not in failures and isinstance(value, Sample) and any(isinstance(s, Paged) for s in value._sources()):
            try:
                values[slot] = value._rendered()
            except DataError as error:
                failures[slot] = error

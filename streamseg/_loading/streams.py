"""Sources of items in order. A pipe whose source is more than a plan is a stream: its length is unknown."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._listings.listing import Listing
from streamseg._loading.error_log import ErrorLog
from streamseg._loading.executors import Executor, map_in_order
from streamseg._loading.fetching import fetch_for, fetched_ahead
from streamseg._loading.jobs import Entry, Item, Mark, read_item, run_chain, thread_budget
from streamseg._plan.keys import derive
from streamseg._plan.order import Order
from streamseg._plan.ranks import Place, Tail
from streamseg._steps.custom import passes_filter
from streamseg._steps.step import Chain

if TYPE_CHECKING:
    from streamseg._loading.feeds import Fed

_MOST_FAILURES_IN_A_ROW = 1000
_nested_in: ContextVar[int | None] = ContextVar("nested_in", default=None)


def nested(function: Callable[..., Any], *arguments: Any) -> Any:
    """Do a pipe's work. Another pipe that user code iterates in it must not split itself among DataLoader workers."""
    token = _nested_in.set(os.getpid())  # a DataLoader that it forks is not inside this call
    try:
        return function(*arguments)
    finally:
        _nested_in.reset(token)


def is_nested() -> bool:
    return _nested_in.get() == os.getpid()


class Reading(NamedTuple):
    """One pass over a stream. `threads` runs jobs that are functions, and `next_steps` await its items."""

    epoch_name: str
    place: Place
    start: int
    threads: Executor
    errors: ErrorLog
    mark: Mark = Mark()
    next_steps: Chain = Chain()

    def run(self, jobs: Iterable[tuple[Any, Callable[[], Item]]], has_user_code: bool) -> Iterator[Item]:
        """Run (sample's identity, job) pairs in threads. Under `replace_errors`, bad samples are left out."""
        guarded = ((sample, partial(self._attempt, job, has_user_code)) for sample, job in jobs)
        failures = 0
        for sample, result in map_in_order(self.threads, guarded):
            if not isinstance(result, DataError):
                failures = 0
                yield result
                continue
            self.errors.add(sample, result)
            if (failures := failures + 1) > max(_MOST_FAILURES_IN_A_ROW, self.errors.limit or 0):
                result.add_note(f"{failures} samples in a row were bad")
                raise result

    def _attempt(self, job: Callable[[], Item], has_user_code: bool, _allocate: object) -> Item | DataError:
        try:
            with thread_budget(has_user_code):
                return job()
        except DataError as error:
            if self.errors.limit is None:
                raise
            return error


class Stream(ABC):
    @abstractmethod
    def open(self, reading: Reading) -> Iterator[Item]:
        """This rank's items."""

    @property
    @abstractmethod
    def is_endless(self) -> bool: ...

    @property
    def plan(self) -> "Planned | None":
        """The plan below, if each item depends on one of its entries alone. Then it can resume and be reordered."""
        return None

    def reordered(self, order: Order) -> "Stream":
        """The same stream over another order. It must have a `plan`."""
        raise NotImplementedError

    @property
    def fed(self) -> "Fed | None":
        """The user's iterable below, if each item depends on one of its items alone."""
        return None

    def refed(self, **changes: Any) -> "Stream":
        """The same stream with these changes to its `fed`, which it must have."""
        raise NotImplementedError

    def quota(self, world_size: int, tail: Tail, start: int = 0) -> int | None:
        """How many items each rank must yield from position `start`, if the user gave a count."""
        return None


def share_of(length: int, world_size: int, tail: Tail) -> int:
    return length // world_size if tail == "drop" else -(-length // world_size)


@dataclass(frozen=True)
class Planned(Stream):
    listing: Listing
    order: Order

    @property
    def is_endless(self) -> bool:
        return self.order.length is None

    @property
    def plan(self) -> "Planned":
        return self

    def reordered(self, order: Order) -> "Planned":
        return Planned(self.listing, order)

    def entries(self, positions: Any, epoch_name: str, fillers: list[bool]) -> list[Entry]:
        indices, occurrences = (array.tolist() for array in self.order.locate(positions, derive(epoch_name)))
        return list(map(Entry, map(self.listing.record, indices), indices, occurrences, fillers))

    def open(self, reading: Reading) -> Iterator[Item]:
        def read(entry: Entry, position: int) -> Item:
            item = read_item(self.listing.reader, reading.epoch_name, entry)
            return item._replace(end=position + 1, files=entry.files)

        def planned() -> Iterator[tuple[int, list[Entry]]]:
            first, every = reading.start + reading.place.rank, reading.place.world_size
            for position in count(first, every) if self.is_endless else range(first, self.order.finite_length, every):
                yield position, self.entries(np.array([position]), reading.epoch_name, [False])

        def jobs() -> Iterator[tuple[Any, Callable[[], Item]]]:
            with closing(fetched_ahead(planned(), fetch_for(self.listing, reading.next_steps))) as fetched:
                for position, (entry,) in fetched:
                    yield self.listing.origin(entry.listed_at), partial(read, entry, position)

        return reading.run(jobs(), getattr(self.listing.reader, "has_user_code", False))


@dataclass(frozen=True)
class Stage(Stream):
    upstream: Stream

    @property
    def is_endless(self) -> bool:
        return self.upstream.is_endless

    def quota(self, world_size: int, tail: Tail, start: int = 0) -> int | None:
        return self.upstream.quota(world_size, tail, start)


class _PerItem(Stage):
    @property
    def plan(self) -> Planned | None:
        return self.upstream.plan

    def reordered(self, order: Order) -> Stream:
        return replace(self, upstream=self.upstream.reordered(order))

    @property
    def fed(self) -> "Fed | None":
        return self.upstream.fed

    def refed(self, **changes: Any) -> Stream:
        return replace(self, upstream=self.upstream.refed(**changes))


def _origin(item: Item) -> str:
    """What a bad item is counted under. An image's tiles count once."""
    tile = getattr(item.value, "_tile", None)
    return str(tile.whole_key if tile else getattr(item.value, "_key", item.name))


@dataclass(frozen=True)
class Mapped(_PerItem):
    chain: Chain

    def open(self, reading: Reading) -> Iterator[Item]:
        if not self.chain.steps:
            return self.upstream.open(reading)
        items = self.upstream.open(reading._replace(next_steps=self.chain))
        jobs = ((_origin(item), partial(run_chain, self.chain, item)) for item in items)
        return reading.run(jobs, self.chain.has_user_code)


@dataclass(frozen=True)
class Kept(_PerItem):
    predicate: Callable[[Any], object]

    def open(self, reading: Reading) -> Iterator[Item]:
        plan, dropped, last_round = self.plan, 0, reading.mark.round
        for item in self.upstream.open(reading):
            try:
                is_kept = passes_filter(self.predicate, item.value)
            except DataError as error:
                if reading.errors.limit is None:
                    raise
                reading.errors.add(_origin(item), error)
                is_kept = False
            if is_kept:
                dropped, last_round = 0, item.mark.round
                yield item
            elif self.is_endless and item.mark.round > last_round + 1 and (dropped := dropped + 1) > 1000:
                raise ValueError("filter dropped a whole round, so repeat() would never yield")
            elif plan and plan.is_endless and (dropped := dropped + 1) > max(2 * len(plan.listing), 1000):
                raise ValueError(f"filter dropped {dropped} samples in a row, so repeat() would never yield")


@dataclass(frozen=True)
class Head(Stage):
    length: int

    @property
    def is_endless(self) -> bool:
        return False

    def quota(self, world_size: int, tail: Tail, start: int = 0) -> int:
        own = share_of(self.length, world_size, tail)
        upstream = self.upstream.quota(world_size, tail)
        return own if upstream is None else min(own, upstream)

    def open(self, reading: Reading) -> Iterator[Item]:
        rank, world_size = reading.place
        return islice(self.upstream.open(reading), len(range(rank, self.length, world_size)))


@dataclass(frozen=True)
class Rounds(Stage):
    times: int | None

    @property
    def is_endless(self) -> bool:
        return self.times is None

    def quota(self, world_size: int, tail: Tail, start: int = 0) -> int | None:
        each = self.upstream.quota(world_size, tail)
        return None if each is None or self.times is None else each * self.times

    def open(self, reading: Reading) -> Iterator[Item]:
        for number in count() if self.times is None else range(self.times):
            item = None
            for item in self.upstream.open(reading._replace(epoch_name=f"{reading.epoch_name}/{number}")):
                yield item
            if item is None and self.times is None:
                raise ValueError("repeat() has nothing to repeat: a whole round was empty")

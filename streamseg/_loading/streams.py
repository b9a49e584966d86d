"""Sources of items in order. A pipe whose source is more than a plan is a stream: its length is unknown."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from streamseg._batching.collate import Batching
from streamseg._errors import DataError
from streamseg._listings.listing import Listing
from streamseg._loading.fetching import fetch_for, fetched_ahead
from streamseg._loading.jobs import Entry, Epoch, Failures, Item, Job, Mode, Task, without_partner
from streamseg._loading.runner import Sweep
from streamseg._plan.keys import derive
from streamseg._plan.order import Order, one_round
from streamseg._plan.partners import partner_positions
from streamseg._plan.ranks import Tail
from streamseg._steps.custom import function_name, passes_filter
from streamseg._steps.step import Chain
from streamseg._structures.sample import Sample
from streamseg._typing import Array

if TYPE_CHECKING:
    from streamseg._loading.feeds import Fed

_MOST_FAILURES_IN_A_ROW = 1000


class Stream(ABC):
    has_user_code: ClassVar[bool] = False
    """Whether this stage's items are what a user's generator makes of them."""

    @abstractmethod
    def open(self, sweep: Sweep) -> Iterator[Item]:
        """This rank's items."""

    def stages(self, beside: bool = False) -> Iterator["Stream"]:
        """Itself and all that it reads, the source first. With `beside`, also the other pipes of a `zip`."""
        yield self

    @property
    def shuffles(self) -> bool:
        """Whether this stage gives each epoch an order of its own."""
        return False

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

    @property
    def shuffles(self) -> bool:
        return self.order.shuffles > 0

    def entries(self, positions: Array, epoch: Epoch, fillers: list[bool], partners: int = 0) -> list[Entry]:
        """Each with so many `partners`."""
        indices, occurrences = (array.tolist() for array in self.order.locate(positions, derive(epoch.name)))
        records, ends = map(self.listing.record, indices), (positions + 1).tolist()
        entries = list(map(Entry, records, indices, occurrences, ends, fillers))
        if not (partners or self.is_endless):
            return entries
        length = one_round(self.order).finite_length
        own: list[tuple[Entry, ...]] = [()] * len(entries)
        if partners:
            chosen = partner_positions(positions, partners, length, derive(epoch.name, "partners"))
            different, places = np.unique(chosen, return_inverse=True)
            known = self.entries(different, epoch, [False] * len(different))
            own = [tuple(known[place] for place in row) for row in places.reshape(chosen.shape)]
        return [
            one._replace(rounds=(one.end - 1) // length, partners=its) for one, its in zip(entries, own, strict=True)
        ]

    def unread(self, sweep: Sweep, partners: int) -> Iterator[Entry]:
        """This rank's entries one by one."""
        first, every = sweep.start + sweep.place.rank, sweep.place.world_size
        positions = count(first, every) if self.is_endless else range(first, self.order.finite_length, every)
        planned = ((None, self.entries(np.array([at]), sweep.epoch, [False], partners)) for at in positions)
        fetch = fetch_for(self.listing, sweep.next_steps, sweep.epoch, sweep.runner.in_processes)
        with closing(fetched_ahead(planned, fetch, self.listing, sweep.runner.awaited)) as fetched:
            yield from (entry for _, (entry,) in fetched)

    def open(self, sweep: Sweep) -> Iterator[Item]:
        raise NotImplementedError("the stage after a plan reads its entries, in the same job as its steps")


@dataclass(frozen=True)
class Stage(Stream):
    upstream: Stream

    def stages(self, beside: bool = False) -> Iterator[Stream]:
        yield from self.upstream.stages(beside)
        yield self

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
    if not isinstance(item.value, Sample):
        return item.name
    return tile.whole_key if (tile := item.value.identity.tile) else item.value.key


@dataclass(frozen=True)
class Mapped(_PerItem):
    """The steps that workers run. Only a program's last stage has `batching`, which is left to its pass."""

    chain: Chain
    batching: Batching | None = None
    after: Chain = field(default_factory=Chain)

    @cached_property
    def task(self) -> Task:
        reader = self.upstream.listing.reader if isinstance(self.upstream, Planned) else None
        return Task(reader, self.chain, self.batching, self.after)

    def open_upstream(self, sweep: Sweep) -> Iterator[Item]:
        return self.upstream.open(self._awaiting(sweep))

    def open(self, sweep: Sweep) -> Iterator[Item]:
        if isinstance(self.upstream, Planned):
            return self._run(self.upstream.unread(self._awaiting(sweep), self.task.partners), sweep)
        items = self.open_upstream(sweep)
        return self._run(items, sweep) if self.chain.steps else items

    def _awaiting(self, sweep: Sweep) -> Sweep:
        return sweep._replace(next_steps=self.chain) if self.chain.steps else sweep

    def _run(self, inputs: Iterator[Any], sweep: Sweep) -> Iterator[Item]:
        """One job for each entry or item. Under `replace_errors`, bad ones are left out."""
        runner, failures = sweep.runner, 0
        mode = Mode(finishes=False, collects_errors=runner.collects_errors)
        for one, result in runner.map((one, Job(self.task, mode, sweep.epoch, [one])) for one in inputs):
            while isinstance(result, Failures):
                (((_, partner), error),) = result.items()
                bad = one if partner is None else one.partners[partner]
                plan = self.upstream
                runner.errors.add(
                    plan.listing.origin(bad.listed_at) if isinstance(plan, Planned) else _origin(bad), error
                )
                if partner is None:
                    break
                result = runner.submit(Job(self.task, mode, sweep.epoch, [one := without_partner(one, partner)]))()
            else:
                failures = 0
                yield result[0]
                continue
            if (failures := failures + 1) > max(_MOST_FAILURES_IN_A_ROW, runner.errors.limit or 0):
                error.add_note(f"{failures} samples in a row were bad")
                raise error


@dataclass(frozen=True)
class Kept(_PerItem):
    call: Callable[[Any], object]

    @property
    def written(self) -> str:
        return f"filter({function_name(self.call)})"

    def open(self, sweep: Sweep) -> Iterator[Item]:
        predicate = sweep.runner.call_of(self)
        plan, dropped, last_round = self.plan, 0, sweep.mark.round
        for item in self.upstream.open(sweep):
            try:
                is_kept = passes_filter(predicate, item.value)
            except DataError as error:
                if not sweep.runner.collects_errors:
                    raise
                sweep.runner.errors.add(_origin(item), error)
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

    def open(self, sweep: Sweep) -> Iterator[Item]:
        (rank, world_size), plan, fed = sweep.place, self.upstream.plan, self.upstream.fed
        lacking = len(range(rank, self.length, world_size))
        for item in islice(self.upstream.open(sweep), lacking):
            lacking -= 1
            yield item
        # Each rank filters its own samples, so another may have more than its share, unless that is all that it got.
        most = plan.order.length if plan else fed.length if fed else None
        if lacking and world_size > 1 and (most is None or most > self.length):
            raise ValueError(
                f"this rank's stream ended {lacking} short of its share of take({self.length}), while other ranks may "
                "leave samples out; take fewer, put repeat() before take, or filter before decode()"
            )


@dataclass(frozen=True)
class Rounds(Stage):
    times: int | None

    @property
    def is_endless(self) -> bool:
        return self.times is None

    def quota(self, world_size: int, tail: Tail, start: int = 0) -> int | None:
        each = self.upstream.quota(world_size, tail)
        return None if each is None or self.times is None else each * self.times

    def open(self, sweep: Sweep) -> Iterator[Item]:
        for number in count() if self.times is None else range(self.times):
            item = None
            for item in self.upstream.open(sweep._replace(epoch=sweep.epoch.round(number, self.times))):
                yield item if self.times else item._replace(rounds=number)
            if item is None and self.times is None:
                raise ValueError("repeat() has nothing to repeat: a whole round was empty")

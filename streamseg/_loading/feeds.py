"""Streams that start from a user's iterable: shuffled through a buffer, dealt to the ranks, and resumed."""

import base64
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, TypeVar

import numpy as np
from torchdata.nodes import BaseNode

from streamseg._kernels.permutation import permute
from streamseg._loading.callers import undivided
from streamseg._loading.jobs import Epoch, Item, Mark
from streamseg._loading.runner import Sweep
from streamseg._loading.streams import Stage, Stream, share_of
from streamseg._plan.keys import derive
from streamseg._plan.ranks import Tail
from streamseg._steps.draws import Draws
from streamseg._structures.flat import flatten, unflatten
from streamseg._structures.sample import Sample

T = TypeVar("T")
_STATE_BYTES_PER_ITEM = 1024
_RECENT_ITEMS = 64
_MOST_EPOCHS = 2**31
"""Under a DataLoader the epoch is a large seed, which a source's `set_epoch` may not take."""


class Feed:
    """An iterable, or the function that makes one.

    Attributes:
        is_repeatable: Whether every reader of an epoch is sure to get the same items.
        shuffles: Whether it is known to have an order for each epoch.
    """

    digest = "stream"
    """Names the data in loader state."""

    def __init__(
        self, source: Iterable[Any] | Callable[[], Iterable[Any]], is_endless: bool, is_repeatable: bool
    ) -> None:
        self._source, self.is_endless, self._is_used = source, is_endless, False
        self._is_single_use = isinstance(source, Iterator) and not hasattr(source, "reset")
        self.is_repeatable = isinstance(source, Sequence) or (is_repeatable and not self._is_single_use)
        self.can_resume, self.shuffles = _has_state(source) or self.is_repeatable, hasattr(source, "set_epoch")
        self._began: tuple[int, str | None] = -1, None  # the latest epoch, and the source's state at its start

    def made(self, shuffle_key: int | None) -> Iterable[Any]:
        """For one round. A feed with parts of its own takes them in the order of `shuffle_key`."""
        source = self._source
        if self._is_single_use and not self.is_endless:
            if self._is_used:
                raise RuntimeError("an iterator can be read only once; give stream() the function that makes it")
            self._is_used = True
        return source if isinstance(source, Iterable) else source()

    def in_epoch(self, source: Any, epoch: int) -> Any:
        """`source`, at the start of `epoch`."""
        if hasattr(source, "set_epoch"):
            source.set_epoch(epoch)
        is_kept = source is self._source and not self.is_endless
        if is_kept and _has_state(source) and not isinstance(source, BaseNode):
            # It would go on from where a peek left it, or from a state that it has kept since a resume.
            if self._began[0] != epoch:
                with suppress(Exception):  # some have no state before they are iterated
                    self._began = epoch, _saved(source)
            elif self._began[1]:
                source.load_state_dict(_loaded(self._began[1]))
        return source

    def read(
        self, epoch: int, start: Mark, shuffle_key: int | None, every: int | None
    ) -> Iterator[tuple[int, Any, Mark, Mark]]:
        """From `start` to the round's end: each item's number, the item, and the last marks before and after it."""
        source = undivided(self.in_epoch, undivided(self.made, shuffle_key), epoch % _MOST_EPOCHS)
        iterator, mark, due, end = undivided(_opened, source, start), start, 0, object()
        has_state = self.can_resume and _has_state(source)
        for number in count(start.offset):
            if (value := undivided(next, iterator, end)) is end:
                break
            before, read = mark, number + 1
            if read % every == 0 if every else read >= due:
                state = _saved(source) if has_state else ""
                mark = Mark(start.position + read - start.offset, start.round, read, state)
                # A large state is taken less often. One that cannot be stored is not asked for again.
                due, has_state = read + 1 + len(state or "") // _STATE_BYTES_PER_ITEM, has_state and state is not None
                if state is None:
                    every, due = None, 2**63
            yield number, value, before, mark
        if self.is_endless:
            raise RuntimeError("the stream was declared endless, but it ended; drop endless=True, or add repeat()")


def _has_state(source: object) -> bool:
    return isinstance(source, BaseNode) or (hasattr(source, "state_dict") and hasattr(source, "load_state_dict"))


def _saved(source: Any) -> str | None:
    state = undivided(source.state_dict)
    try:
        return base64.b64encode(zlib.compress(b"".join(flatten(state)), 1)).decode()
    except TypeError:
        return None


def _loaded(text: str) -> Any:
    try:
        return unflatten(zlib.decompress(base64.b64decode(text)))
    except Exception as error:  # each layer has its own type
        raise ValueError(f"the state of the stream's source is damaged ({error})") from error


def _opened(source: Any, start: Mark) -> Any:
    state = _loaded(start.state) if start.state else None
    if hasattr(source, "set_epoch") and isinstance(state, dict) and type(state.get("epoch")) is int:
        source.set_epoch(state["epoch"])  # Hugging Face's datasets pass over the state of another epoch
    if isinstance(source, BaseNode):
        source.reset(state)
    elif start.state:
        source.load_state_dict(state)
    if start.state or not start.offset:
        return iter(source)
    if isinstance(source, Sequence) and start.offset <= len(source):
        return map(source.__getitem__, range(start.offset, len(source)))
    iterator = iter(source)
    if sum(1 for _ in islice(iterator, start.offset)) < start.offset:
        raise ValueError(f"the state is at item {start.offset}, but the stream ends before that; has it changed?")
    return iterator


def _shuffled_runs(items: Iterator[T], size: int, name: str, first_run: int = 0) -> Iterator[T]:
    """Each run of `size` items in a random order. The next run is read as this one empties, so `size` are held."""
    run = list(islice(items, size))
    for number in count(first_run):
        if not run:
            return
        order = permute(np.arange(len(run)), len(run), derive(name, "buffer", number)).tolist()
        waiting, run = [run[place] for place in reversed(order)], []
        while waiting:
            yield waiting.pop()
            run += islice(items, 1)


@dataclass(frozen=True)
class Fed(Stream):
    """A feed that is shuffled, then repeated, then cut off. Every rank reads this one sequence and keeps its share.

    Attributes:
        times: The rounds in an epoch, or None for no end.
    """

    feed: Feed
    buffer: int | None = None
    times: int | None = 1
    length: int | None = None

    @property
    def is_endless(self) -> bool:
        return self.length is None and (self.feed.is_endless or self.times is None)

    @property
    def fed(self) -> "Fed":
        return self

    @property
    def shuffles(self) -> bool:
        return self.buffer is not None or self.feed.shuffles

    @property
    def description(self) -> str:
        return f"stream(buffer={self.buffer}, times={self.times}, take={self.length})"

    def refed(self, **changes: Any) -> "Fed":
        return replace(self, **changes)

    def quota(self, world_size: int, tail: Tail, start: int = 0) -> int | None:
        return None if self.length is None else share_of(self.length - start, world_size, tail)

    def open(self, sweep: Sweep) -> Iterator[Item]:
        (rank, world_size), start = sweep.place, sweep.mark
        stop = None if self.length is None else max(self.length, sweep.start) - start.position
        items = islice(self._sequence(sweep.epoch, start), sweep.start - start.position, stop)
        while len(dealt := list(islice(items, world_size))) > rank:
            yield dealt[rank]._replace(end=dealt[-1].end, mark=dealt[-1].mark)  # the same on every rank

    def _sequence(self, epoch: Epoch, start: Mark) -> Iterator[Item]:
        position = start.position
        while self.times is None or start.round < self.times:
            turn, name, *_ = epoch if self.times == 1 else epoch.round(start.round, self.times)
            rounds = 0 if self.times else start.round
            read = self.feed.read(turn, start, derive(name, "parts") if self.buffer else None, self.buffer)
            if self.buffer:
                read = _shuffled_runs(read, self.buffer, name, start.offset // self.buffer)
            for number, value, before, after in read:
                if isinstance(value, Sample):
                    index = number if value.index is None else value.index
                    value = value.identified(key=value.key or str(number), index=index)
                position += 1
                yield Item(value, f"{name}\0{number}", False, position, before if self.buffer else after, None, rounds)
            if self.times is None and position == start.position and not start.offset:
                raise ValueError("repeat() has nothing to repeat: a whole round was empty")
            start = Mark(position, start.round + 1)


@dataclass(frozen=True)
class Partnered(Stage):
    """Gives each item partners from this rank's recent ones, where the global sequence is out of reach."""

    def open(self, sweep: Sweep) -> Iterator[Item]:
        needed, recent = sweep.next_steps.partners_needed(), deque[Item](maxlen=_RECENT_ITEMS)
        for item in self.upstream.open(sweep):
            draws, known = Draws(f"{item.name}\0partners"), recent or [item]
            yield item._replace(partners=tuple(known[draws.integer(0, len(known) - 1)] for _ in range(needed)))
            recent.append(item)


@dataclass(frozen=True)
class Buffered(Stage):
    """Shuffles this rank's own items, where the global sequence is out of reach."""

    size: int

    @property
    def shuffles(self) -> bool:
        return True

    def open(self, sweep: Sweep) -> Iterator[Item]:
        return _shuffled_runs(self.upstream.open(sweep), self.size, f"{sweep.epoch.name}/rank{sweep.place.rank}")

"""Cutting the global sequence into steps, and each step into the ranks' shares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamseg._plan.ranks import Place, Tail
from streamseg._typing import Array


class Share(NamedTuple):
    """One rank's part of one step.

    Attributes:
        positions: (N,) int64, in the global sequence.
        real: How many of them, from the first, are not fillers.
        end: Where the next step starts, on every rank.
        is_last: Whether the epoch has no next step.
    """

    positions: Array
    real: int
    end: int
    is_last: bool


@dataclass(frozen=True)
class Schedule:
    length: int | None
    size: int
    place: Place
    tail: Tail
    drop_last: bool

    def count(self, start: int = 0) -> int | None:
        """Steps from position `start` to the epoch's end: the same on every rank."""
        if self.length is None:
            return None
        world_size = self.place.world_size
        whole, rest = divmod(max(self.length - start, 0), self.size * world_size)
        return whole + (not self.drop_last and rest >= (world_size if self.tail == "drop" else 1))

    def samples(self) -> int:
        """Those of an epoch on all ranks, without fillers."""
        if (count := self.count()) is None:
            raise TypeError("repeat() has no end, so the pipe has no length; give it one with take(n)")
        return self.share(0, count - 1).end if count else 0

    def share(self, start: int, step: int, is_last: bool = False) -> Share:
        """Step number `step` of a pass that began at position `start`."""
        rank, world_size = self.place
        begin, entries = start + step * self.size * world_size, self.size * world_size
        if self.length is not None and self.length - begin < entries:
            entries = self.length - begin
            entries -= entries % world_size if self.tail == "drop" else 0
        each, extra = divmod(entries, world_size)
        first = begin + rank * each + min(rank, extra)
        positions = np.arange(first, first + each + (extra > 0))
        real = each + (rank < extra)
        if real < len(positions) and self.length:
            positions[-1] = (rank - extra) % self.length
        return Share(positions, real, begin + entries, is_last)

    def shares(self, start: int, first: int = 0, every: int = 1) -> Iterator[Share]:
        count, step = self.count(start), first
        while count is None or step < count:
            yield self.share(start, step, step + 1 == count)
            step += every

"""Everything that a pipe says, as one immutable value."""

from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from streamseg._batching.collate import Batching
from streamseg._loading.streams import Planned, Stream
from streamseg._plan.ranks import Place, Sharding, Tail, find_place
from streamseg._plan.schedule import Schedule
from streamseg._steps.step import Chain
from streamseg._storage.urls import adopt, credentials
from streamseg._structures.classes import Classes


@dataclass(frozen=True)
class Program:
    """Attributes:
    source: The samples in order. Anything but a `Planned` makes the pipe a stream.
    calls: The calls that built it, for `repr`.
    chain, after: The steps before and after `batching`.
    may_have_pixels: False while the samples are known to be undecoded.
    epoch: The epoch that it is pinned to.
    error_limit: How many bad samples may be replaced. None replaces none.
    """

    source: Stream
    calls: tuple[str, ...]
    classes: Classes = field(default_factory=Classes)
    chain: Chain = field(default_factory=Chain)
    batching: Batching | None = None
    after: Chain = field(default_factory=Chain)
    may_have_pixels: bool = False
    seed: int = 0
    epoch: int | None = None
    sharding: Sharding | None = None
    error_limit: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # So that lambdas reach the workers of torch's DataLoader, which uses plain pickle.
        fields = cloudpickle.dumps(self.__dict__)
        return _unpickle, (fields, credentials(used_in=fields))

    @property
    def is_stream(self) -> bool:
        return not isinstance(self.source, Planned)

    @property
    def size(self) -> int:
        """Samples in one step of one rank."""
        return 1 if self.batching is None else self.batching.size

    @property
    def drop_last(self) -> bool:
        return self.batching is not None and self.batching.drop_last

    @property
    def tail(self) -> Tail:
        return "pad" if self.sharding is None else self.sharding.tail

    def place(self, found: Place | None = None) -> Place:
        """This process's share, given the place where it was `found` to run."""
        return Place() if self.sharding is None else self.sharding.place or found or find_place()

    def schedule(self, place: Place) -> Schedule:
        if not isinstance(self.source, Planned):
            raise TypeError("a stream has no length and no indices; filter before decode() to keep both")
        return Schedule(self.source.order.length, self.size, place, self.tail, self.drop_last)

    def length(self) -> int:
        count = self.schedule(self.place()).count()
        if count is None:
            raise TypeError("repeat() has no end, so the pipe has no length; give it one with take(n)")
        return count


def _unpickle(fields: bytes, needed: Any) -> Program:
    adopt(needed)
    return Program(**cloudpickle.loads(fields))

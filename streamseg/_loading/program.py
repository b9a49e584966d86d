"""Everything that a pipe says, as one immutable value."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import cloudpickle

from streamseg._batching.collate import Batching
from streamseg._loading.jobs import Epoch, Task
from streamseg._loading.streams import Mapped, Planned, Stream
from streamseg._plan.ranks import Place, Sharding, Tail, find_place
from streamseg._plan.schedule import Schedule
from streamseg._steps.step import Chain, Step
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
        pickled = cloudpickle.dumps({one.name: getattr(self, one.name) for one in fields(self)})
        return _unpickle, (pickled, credentials(used_in=pickled))

    @cached_property
    def last(self) -> Mapped:
        """The stage whose task makes what the user gets."""
        return Mapped(self.source, self.chain, self.batching, self.after)

    def tasks(self) -> list[Task]:
        """All that its jobs may name."""
        return [stage.task for stage in self.last.stages(beside=True) if isinstance(stage, Mapped)]

    @cached_property
    def shuffles(self) -> bool:
        """Whether each epoch has an order of its own."""
        return any(stage.shuffles for stage in self.last.stages(beside=True))

    @property
    def varies(self) -> bool:
        """Whether each epoch has an order or draws of its own."""
        return self.shuffles or any(step.is_random for step in self.all_steps())

    def all_steps(self) -> Iterator[Step]:
        return (step for task in self.tasks() for chain in (task.chain, task.after) for step in chain.all_steps())

    @property
    def has_user_code(self) -> bool:
        """Whether a user's function or another library's transform may change what it yields."""
        has_through = any(stage.has_user_code for stage in self.last.stages())
        return has_through or any(task.has_user_code or task.after.steps for task in self.tasks())

    @property
    def has_epochs(self) -> bool:
        """False if it is pinned to one, or endless."""
        return self.epoch is None and not self.source.is_endless

    def epoch_at(self, number: int | None = None) -> Epoch:
        """By default the first, or the pinned one."""
        number = (self.epoch or 0) if number is None else number
        return Epoch(number, f"{self.seed}/{number}", number, self.source.is_endless)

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


def _unpickle(pickled: bytes, needed: Any) -> Program:
    adopt(needed)
    return Program(**cloudpickle.loads(pickled))

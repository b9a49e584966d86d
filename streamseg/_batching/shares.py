"""One step that is a batch for each of several pipes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamseg._batching.collate import Batching
from streamseg._batching.memory import Allocate
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._structures.shown import with_classes


class Share(NamedTuple):
    name: str
    batching: Batching
    classes: Classes


@dataclass(frozen=True)
class SharedBatching(Batching):
    """A step's samples come in the order of `shares`. It gives a dict of batches by name, or else a tuple."""

    shares: tuple[Share, ...] = ()
    is_named: bool = True

    def collate(self, samples: Sequence[Sample], is_filler: Sequence[bool], allocate: Allocate) -> Any:
        batches, start = {}, 0
        for name, batching, classes in self.shares:
            own = slice(start, start := start + batching.size)
            batches[name] = with_classes(batching.collate(samples[own], is_filler[own], allocate), classes)
        return batches if self.is_named else tuple(batches.values())

"""Samples that are kept after their first steps, since they will be partners again. It changes speed, never content."""

import pickle
import weakref
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec.structs import replace

from streamseg._listings.kept import KeptSamples
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain
from streamseg._storage import Reads
from streamseg._structures.sample import Sample

_kept = KeptSamples(768 << 20)
"""For all the pipes of a process."""


class Turn(NamedTuple):
    """A sample's place in an epoch, as `Entry` has it."""

    epoch: str
    end: int
    listed_at: int
    is_filler: bool


class Memo:
    """For `steps` of `chain`. The steps before them are users' maps, which run each time."""

    def __init__(self, chain: Chain, steps: slice) -> None:
        self.steps, self._chain, self._is_fixed = steps, chain, Chain(chain.steps[steps]).is_fixed

    def forget_before(self, epoch: str, end: int) -> None:
        """Those of pipes that are gone are dropped too."""

        def is_spent(key: Any) -> bool:
            owner, turn = key[0](), key[1]
            return owner is None or (owner is self and (turn.epoch != epoch or turn.end < end))

        _kept.forget_oldest(is_spent)

    def started(
        self, turn: Turn, listed: Callable[[], Sample], name_of: Callable[[str], str], occasion: Occasion
    ) -> tuple[Sample, str]:
        """The sample after `steps`, and its name, which comes from its listed key."""
        if not self.steps.start:
            sample = _kept.get(
                (weakref.ref(self), turn), partial(self._from_listing, listed, name_of, occasion), occasion.reads
            )
            return sample, name_of(sample.key)
        value = listed()
        occasion = replace(occasion, sample=name_of(value.key))
        value = self._chain.run_all([value], [occasion], None, slice(self.steps.start))[0]
        make, digest = partial(self._made, value, occasion), _digest(value)
        sample = _kept.get((weakref.ref(self), turn, digest), make, occasion.reads) if digest else make(occasion.reads)
        return sample, occasion.sample

    def _from_listing(
        self, listed: Callable[[], Sample], name_of: Callable[[str], str], occasion: Occasion, reads: Reads
    ) -> Sample:
        return self._made(sample := listed(), replace(occasion, sample=name_of(sample.key)), reads)

    def _made(self, value: Any, occasion: Occasion, reads: Reads) -> Sample:
        sample: Sample = self._chain.run_all([value], [replace(occasion, reads=reads)], None, self.steps)[0]
        # What a random step has drawn stays pending, since later steps may merge with it.
        return sample.rendered() if self._is_fixed and sample.geometry and sample.geometry.moves else sample


def _digest(value: Any) -> bytes | None:
    """A map may give something else each time. None if that cannot be told, or if it has read the pixels itself."""
    if not isinstance(value, Sample) or value.sources():
        return None
    try:
        return blake2b(pickle.dumps(value)).digest()
    except Exception:  # each object fails in its own way
        return None

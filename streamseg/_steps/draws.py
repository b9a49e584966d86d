"""Random numbers that depend on a name alone."""

import struct
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from streamseg._arguments import integer
from streamseg._storage import DIRECT, Reads

if TYPE_CHECKING:
    from streamseg._steps.step import Chain

_WORDS = struct.Struct("<8Q")


class Draws:
    """A stream of random numbers: BLAKE2 of `name` and a counter. It is far cheaper to start than NumPy's."""

    __slots__ = ("_blocks", "_words", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._words: list[int] = []
        self._blocks = 0

    def _refilled(self) -> list[int]:
        """The next eight words, which are used from the last to the first."""
        message = f"{self._blocks}\0{self.name}".encode("utf-8", "surrogatepass")
        self._words = words = [*_WORDS.unpack(blake2b(message).digest())]
        self._blocks += 1
        return words

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * ((self._words or self._refilled()).pop() >> 11) * 2.0**-53

    def integer(self, low: int, high: int) -> int:
        """Both ends included."""
        return low + ((self._words or self._refilled()).pop() * (high - low + 1) >> 64)

    def chance(self, probability: float) -> bool:
        return (self._words or self._refilled()).pop() < probability * 2.0**64

    def generator(self) -> np.random.Generator:
        high, low = self.integer(0, 2**64 - 1), self.integer(0, 2**64 - 1)
        return np.random.Generator(np.random.PCG64(high << 64 | low))


class Supply:
    """One leading sample's partners, in the order in which its steps ask for them.

    Attributes:
        start: Gives the partner of a number below `count`, as it enters the job's steps, and the name of its own turn.
        is_rehearsal: Whether the steps only take their partners, to tell how many they will use.
        blamed: The partner that was bad, if one was.
    """

    def __init__(self, start: Callable[[int], tuple[Any, str]], count: int, is_rehearsal: bool = False) -> None:
        self.start, self.count, self.is_rehearsal, self.taken = start, count, is_rehearsal, 0
        self.blamed: int | None = None

    def take(self) -> int:
        self.taken += 1
        return self.taken - 1

    def blame(self, number: int) -> None:
        """A partner's own partner is the first to be blamed."""
        self.blamed = number if self.blamed is None else self.blamed


class Above(NamedTuple):
    """The `steps` of `chain` that come before a step, and the occasion on which the sample entered that chain."""

    chain: "Chain"
    steps: slice
    occasion: "Occasion"


class Occasion(msgspec.Struct, frozen=True):
    """Names to draw from: one for this sample in this epoch, and one that its whole global batch shares.

    Attributes:
        reads: The way to the files of the job that the sample is in.
        epoch: As `during` counts them.
        supply, above, is_partner: For steps that combine samples.
    """

    sample: str
    batch: str = ""
    reads: Reads = DIRECT
    epoch: int = 0
    supply: Supply | None = None
    above: Above | None = None
    is_partner: bool = False

    def under(self, label: str) -> "Occasion":
        sample, batch = self.sample + label, self.batch + label
        return Occasion(sample, batch, self.reads, self.epoch, self.supply, self.above, self.is_partner)


def one_among(values: Sequence[Any], draws: Draws) -> Any:
    return values[draws.integer(0, len(values) - 1)]


def checked_seed(seed: object) -> int:
    return integer("seed", seed, 0) % 2**63


def drawn_seed(draws: Draws) -> int:
    return draws.integer(0, 2**63 - 1)

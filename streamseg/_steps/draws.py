"""Random numbers that depend on a name alone."""

import struct
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from streamseg._storage import DIRECT, Reads

_WORDS = struct.Struct("<8Q")


class Draws:
    """A stream of random numbers: BLAKE2 of `name` and a counter. It is far cheaper to start than NumPy's."""

    __slots__ = ("_blocks", "_words", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self._words: list[int] = []
        self._blocks = 0

    def _word(self) -> int:
        if not self._words:
            message = f"{self._blocks}\0{self.name}".encode(errors="surrogatepass")
            self._words = list(_WORDS.unpack(blake2b(message).digest()))
            self._blocks += 1
        return self._words.pop()

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * (self._word() >> 11) * 2.0**-53

    def integer(self, low: int, high: int) -> int:
        """Both ends included."""
        return low + (self._word() * (high - low + 1) >> 64)

    def chance(self, probability: float) -> bool:
        return self._word() < probability * 2.0**64

    def generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(self._word() << 64 | self._word()))


class Occasion(NamedTuple):
    """Names to draw from: one for this sample in this epoch, and one that its whole global batch shares.

    `reads` is the way to the files of the job that the sample is in.
    """

    sample: str
    batch: str = ""
    reads: Reads = DIRECT

    def under(self, label: str) -> "Occasion":
        return Occasion(self.sample + label, self.batch + label, self.reads)

"""Shuffling samples that can only be read a chunk at a time."""

from collections.abc import Sequence

import numpy as np

from streamseg._plan.keys import derive, fractions
from streamseg._plan.order import LastTwo, Order, Shuffled, digest
from streamseg._structures.chunks import Chunks
from streamseg._typing import Array


def shuffled(order: Order, chunks: Sequence[Chunks]) -> Order:
    return ShuffledNearby(order, chunks) if chunks else Shuffled(order)


class ShuffledNearby(Order):
    """A shuffle in which only a window of chunks is in use at any position.

    Each source's chunks are laid end to end in a random order, and each entry lands anywhere within half a window of
    its chunk. So chunks open and close one at a time. Every source is then spread evenly over the epoch.
    """

    def __init__(self, inner: Order, chunks: Sequence[Chunks]) -> None:
        numbers = np.concatenate([part for own in chunks for part in (own.starts, own.sizes, [own.window])])
        self._extend(inner, f"shuffle(nearby {digest(numbers, '<i8')})")
        self.length, self.shuffles = inner.finite_length, inner.shuffles + 1
        self._chunks, self._recent = chunks, LastTwo[tuple[Array, Array]]()

    def locate(self, positions: Array, key: int) -> tuple[Array, Array]:
        indices, occurrences = self._recent.get(self._epoch, key)
        return indices[positions], occurrences[positions]

    def _epoch(self, key: int) -> tuple[Array, Array]:
        positions = np.arange(self.finite_length)
        indices, occurrences = self.inner.locate(positions, key)
        times = fractions(positions, derive(key, "nearby", self.shuffles))
        for number, chunks in enumerate(self._chunks):
            own = np.flatnonzero((indices >= chunks.starts[0]) & (indices < chunks.starts[-1]))
            places = _places(chunks, indices[own], times[own], derive(key, "chunks", self.shuffles, number))
            times[own[np.argsort(places, kind="stable")]] = np.sort(times[own])
        order = np.argsort(times, kind="stable")
        return indices[order], occurrences[order]


def _places(chunks: Chunks, indices: Array, draws: Array, key: int) -> Array:
    """Where each entry lands, in bytes along the chunks that have any. `draws` are uniform from 0 to 1."""
    owners = np.searchsorted(chunks.starts, indices, "right") - 1
    sizes = chunks.sizes * (np.bincount(owners, minlength=len(chunks.sizes)) > 0)
    order, middles = np.argsort(fractions(np.arange(len(sizes)), key), kind="stable"), np.empty(len(sizes))
    middles[order] = sizes[order].cumsum() - sizes[order] / 2
    lows, highs = (np.clip(middles + side * chunks.window / 2, 0, sizes.sum())[owners] for side in (-1, 1))
    places: Array = lows + draws * (highs - lows)
    return places

"""Which other positions of the global sequence a sample is combined with. A seed's partners must never change."""

import numpy as np

from streamseg._plan.keys import fractions
from streamseg._typing import Array

_STRIDE = 128
"""The usual global batch sizes divide it, so positions this far apart fall to one rank, which has just decoded them."""
_LAGS, _GROUP = 3, 4


def reach(count: int) -> int:
    """A bound on how far a sample lies from any of its `count` partners, in positions."""
    return _STRIDE * (1 + _LAGS * -(-count // (_LAGS * _GROUP)))


def worker_for(end: int, size: int, workers: int) -> int | None:
    """Which worker has decoded the partners of the step that ends at `end`, if steps of `size` can be dealt so."""
    steps, rest = divmod(_STRIDE, size)
    return None if rest or steps < workers else (end - 1) // size % steps % workers


def partner_positions(positions: Array, count: int, length: int, key: int) -> Array:
    """(N, count) int64. `length` is the epoch's, or one round's if it has no end. `key` stands for the epoch."""
    slots = np.arange(count)
    if length < (window := reach(count)):
        rounds, within = np.divmod(positions[:, None], length)
        steps = 1 + (fractions(positions[:, None] * count + slots, key) * (length - 1)).astype(np.int64)
        return np.asarray(rounds * length + (within + steps) % length)
    # Neighbours share their draws, so that no two of them get the same partner.
    drawn = (fractions(positions // _GROUP, key) * _LAGS * _GROUP**_LAGS).astype(np.int64)[:, None]
    lags = (drawn + slots) % _LAGS
    swaps = (drawn // _LAGS // _GROUP**lags + slots // _LAGS) % _GROUP
    earlier = (positions[:, None] - _STRIDE * (1 + lags + slots // (_LAGS * _GROUP) * _LAGS)) ^ swaps
    return np.asarray(earlier + window * (earlier < 0))

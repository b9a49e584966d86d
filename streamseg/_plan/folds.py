"""Dealing groups of samples into folds. The same groups must give the same folds in every release.

It makes the sum of the squares of the folds' shares small: of all samples, and of each class. The shares are integers,
so that no rank's arithmetic can differ from another's.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from streamseg._plan.keys import fractions
from streamseg._typing import Array

_WHOLE, _COARSE = 1 << 40, 1 << 20
_MOST_REFINED, _MOST_RESTARTED, _RESTARTS = 400, 40, 32
_ALL = ""

_Shares = list[tuple[int, int]]
"""A group's share of each class that it has, by the class's number."""


def balanced_folds(groups: Sequence[Sequence[frozenset[str]]], k: int) -> Array:
    """(groups,) int64. A group is its samples' classes. Their order breaks ties. No fold is left empty."""
    counts = [Counter(f"={name}" for own in group for name in own) + Counter({_ALL: len(group)}) for group in groups]
    totals = Counter[str]()
    for own in counts:
        totals.update(own)
    numbers = {name: number for number, name in enumerate(sorted(totals))}
    shares = [sorted((numbers[name], count * _WHOLE // totals[name]) for name, count in own.items()) for own in counts]
    folds = _largest_first(shares, len(numbers), k)
    if len(groups) > _MOST_REFINED:
        return folds
    vectors = np.zeros((len(groups), len(numbers)), np.int64)
    for vector, held in zip(vectors, shares, strict=True):
        for number, share in held:
            vector[number] = max(share // _COARSE, 1)
    products, places = vectors @ vectors.T, np.arange(len(groups))
    restarts = range(_RESTARTS if len(groups) <= _MOST_RESTARTED else 0)
    starts = [folds, *(np.argsort(fractions(places, key), kind="stable") % k for key in restarts)]
    refined = (_refined(start, products, k) for start in starts)
    return min(refined, key=lambda own: int(products[own[:, None] == own].sum()))


def _largest_first(shares: list[_Shares], classes: int, k: int) -> Array:
    loads, folds = [[0] * classes for _ in range(k)], np.empty(len(shares), np.int64)
    for group in sorted(range(len(shares)), key=lambda at: (-max(share for _, share in shares[at]), shares[at])):
        costs = [sum(load[number] * share for number, share in shares[group]) for load in loads]
        folds[group] = fold = costs.index(min(costs))
        for number, share in shares[group]:
            loads[fold][number] += share
    return folds


def _refined(folds: Array, products: Array, k: int) -> Array:
    """Move one group, or swap two, for as long as that helps."""
    folds, own = folds.copy(), products.diagonal()
    while True:
        pulls = products @ (folds[:, None] == np.arange(k)).astype(np.int64)
        moves = pulls - pulls[np.arange(len(folds)), folds][:, None] + own[:, None]
        swaps = moves[:, folds] + moves[:, folds].T - 2 * products
        if min(moves.min(), swaps.min()) >= 0:
            return folds
        if moves.min() <= swaps.min():
            group, fold = divmod(int(moves.argmin()), k)
            folds[group] = fold
        else:
            one, other = divmod(int(swaps.argmin()), len(folds))
            folds[[one, other]] = folds[[other, one]]

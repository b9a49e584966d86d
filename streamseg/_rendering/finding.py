"""Finding classes in a label map without rendering it."""

import math
from collections.abc import Callable

import numpy as np

from streamseg._formats.paged import BLOCK, Paged, paged_block_counts, paged_classes, value_counts
from streamseg._rendering.nearest import NearestRaster
from streamseg._typing import Array


def classes_in(labels: NearestRaster) -> list[int]:
    """Without the ignore value."""
    if isinstance(labels.source, Paged) and not labels.moves:
        found = paged_classes(labels.source)
    else:
        found = value_counts(labels.array())[0].tolist()
    return [value for value in found if value != labels.fill]


def random_pixel(
    labels: NearestRaster, value: int, fractions: Callable[[Array], Array], below: Callable[[int], int]
) -> tuple[int, int] | None:
    """The (row, column) of a uniformly drawn pixel of class `value`, or None if there is none.

    It depends on the moved map alone, so it is the same whether or not a cache or a map has rendered that. Each block
    of it gets an exponential wait, divided by its pixels of the class, and the shortest wins. Bounds on those counts
    rule most blocks out unseen.

    Args:
        fractions: A fixed uniform number below 1 for each block's number.
        below: `below(n)` draws from 0..n − 1.
    """
    height, width = labels.shape
    tops, lefts = (grid.ravel() for grid in np.mgrid[:height:BLOCK, :width:BLOCK])
    most = _most_pixels(labels, value, tops, lefts)
    blocks = np.flatnonzero(most)
    waits = -np.log1p(-fractions(blocks))
    soonest = waits / most[blocks]
    shortest, winner = math.inf, None
    for place in np.argsort(soonest).tolist():
        if soonest[place] >= shortest:
            break
        top, left = tops.item(blocks[place]), lefts.item(blocks[place])
        block = labels.window(top, left, min(BLOCK, height - top), min(BLOCK, width - left))
        pixels = np.flatnonzero(block.array() == value)
        if pixels.size and (wait := waits[place] / pixels.size) < shortest:
            shortest, winner = wait, (top, left, block.shape[1], pixels)
    if winner is None:
        return None
    top, left, across, pixels = winner
    y, x = divmod(int(pixels[below(pixels.size)]), across)
    return top + y, left + x


def _most_pixels(labels: NearestRaster, value: int, tops: Array, lefts: Array) -> Array:
    """For each block of the moved map, a number that its pixels of the class cannot exceed."""
    counts = _block_counts(labels.source, value)
    if not labels.moves:
        return counts.ravel()
    low, copies = np.column_stack([lefts, tops]).astype(np.float64), 1.0
    high = np.minimum(low + BLOCK, labels.shape[::-1])
    for move in reversed(labels.moves):
        (low, high), stray = move.source_bounds(low, high), not move.is_exact  # a nearest rule, by a pixel of its input
        low, high = np.maximum(np.floor(low - stray), 0), np.minimum(np.ceil(high + stray), move.before[::-1])
        if (matrix := move.affine()) is None or move.makes_copies:
            copies = BLOCK * BLOCK
        elif not move.is_exact:
            copies *= np.floor(np.abs(matrix)[:, :2].sum(1) + 1.01).prod()
    sums = np.zeros(np.add(counts.shape, 1), np.int64)
    sums[1:, 1:] = counts.cumsum(0).cumsum(1)
    (left, top), (right, bottom) = (low.T // BLOCK).astype(int), np.ceil(high.T / BLOCK).astype(int)
    found = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    most: Array = np.minimum(found * copies, BLOCK * BLOCK)
    return most


def _block_counts(source: Array | Paged, value: int) -> Array:
    if isinstance(source, Paged):
        return paged_block_counts(source, value)
    matches = source == value
    rows, columns = (range(0, side, BLOCK) for side in matches.shape)
    return np.array([[np.count_nonzero(matches[y : y + BLOCK, x : x + BLOCK]) for x in columns] for y in rows])

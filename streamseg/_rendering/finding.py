"""Finding classes in a label map without rendering it."""

import math
from collections.abc import Callable

import numpy as np

from streamseg._formats.paged import BLOCK, Paged, PagedLabels, value_counts
from streamseg._rendering.geometry import Box, covering_box
from streamseg._rendering.moves import Mirror, Window, matrix_of
from streamseg._rendering.nearest import NearestRaster
from streamseg._typing import Array


def classes_in(labels: NearestRaster) -> list[int]:
    """Without the ignore value."""
    if isinstance(labels.source, PagedLabels) and not labels.moves:
        found = labels.source.classes()
    else:
        found = value_counts(labels.array())[0].tolist()
    return [value for value in found if value != labels.fill]


def random_pixel(labels: NearestRaster, value: int, below: Callable[[int], int]) -> tuple[int, int] | None:
    """The (row, column) of a pixel of class `value`, or None if there is none. `below(n)` draws from 0..n − 1.

    A block of the source is drawn by its pixels of that class, and only that block is moved and searched.
    """
    counts = _block_counts(labels.source, value)
    if not counts.any():
        return None
    matrix = matrix_of(labels.moves)
    is_exact = all(isinstance(move, Window | Mirror) for move in labels.moves)
    # Each nearest rule may stray from the matrix by a pixel of its input.
    margin = 0 if is_exact else len(labels.moves) * math.ceil(max(np.abs(matrix[:2, :2]).sum(1).max(), 1))
    height, width = labels.source.shape[:2]
    shown = covering_box(
        np.linalg.inv(matrix), Box(-margin, -margin, *np.add(labels.shape, margin)), 1, (height, width)
    )
    first_row, first_column = shown.top // BLOCK, shown.left // BLOCK
    counts = counts[first_row : (shown.bottom - 1) // BLOCK + 1, first_column : (shown.right - 1) // BLOCK + 1]
    while total := int(counts.sum()):
        row, column = divmod(int(np.searchsorted(counts.cumsum(), below(total), "right")), counts.shape[1])
        y, x = (first_row + row) * BLOCK, (first_column + column) * BLOCK
        top, left, bottom, right = covering_box(matrix, Box(y, x, y + BLOCK, x + BLOCK), margin, labels.shape)
        places = np.flatnonzero(labels.window(top, left, bottom - top, right - left).array() == value)
        if places.size:
            y, x = divmod(int(places[below(places.size)]), right - left)
            return top + y, left + x
        counts[row, column] = 0  # a crop or a shrinking has lost them
    return None


def _block_counts(source: Array | Paged, value: int) -> Array:
    if isinstance(source, PagedLabels):
        return source.block_counts(value)
    matches = np.asarray(source) == value
    rows, columns = (range(0, side, BLOCK) for side in matches.shape)
    return np.array([[np.count_nonzero(matches[y : y + BLOCK, x : x + BLOCK]) for x in columns] for y in rows])

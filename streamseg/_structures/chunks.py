"""Samples that can only be read together, such as a Parquet file's row groups."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._typing import Array

_FEWEST_KEPT = 3
_KEPT_PER_WINDOW = 1.5
"""A chunk that is still in use may lie idle for a while, and must outlive those that are spent."""


class Chunks(NamedTuple):
    """Those of one source.

    Attributes:
        starts: (N + 1,) int64. Chunk i holds the listing's indices from starts[i] to starts[i + 1] − 1.
        sizes: (N,) int64 bytes.
        window: The bytes of the chunks that an order may draw from at one time.
    """

    starts: Array
    sizes: Array
    window: int


def chunks_within(
    budget: int, starts: Sequence[int], sizes: Array, whole: int, too_large: Callable[[int, int], DataError]
) -> list[Chunks]:
    """As `Listing.chunks`, for `budget` bytes of memory. All chunks together take `whole`.

    `too_large` makes the error from the largest chunk's number, and the megabytes that would be enough.
    """
    if whole <= budget:
        return []
    if (largest := int(sizes.max())) * _FEWEST_KEPT > budget:
        raise too_large(int(sizes.argmax()), -(-min(largest * _FEWEST_KEPT, whole) // 10**6))
    return [Chunks(np.array(starts), sizes, int((budget - largest) / _KEPT_PER_WINDOW))]

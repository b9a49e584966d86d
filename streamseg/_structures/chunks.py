"""Samples that can only be read together, such as a Parquet file's row groups."""

from typing import NamedTuple

from streamseg._typing import Array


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

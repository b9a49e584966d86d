"""Where a window meets a grid of equal blocks, such as a file's tiles."""

from collections.abc import Iterator
from itertools import product
from typing import TypeAlias

from streamseg._typing import Shape

Part: TypeAlias = tuple[slice, slice]


def blocks_under(top: int, left: int, bottom: int, right: int, block: Shape) -> Iterator[tuple[int, int, Part, Part]]:
    """Row by row: each block's top and left, and the pixels that both have, as the block's and as the window's."""
    for (y, rows, own_rows), (x, columns, own_columns) in product(
        _spans(top, bottom, block[0]), _spans(left, right, block[1])
    ):
        yield y, x, (rows, columns), (own_rows, own_columns)


def _spans(start: int, stop: int, side: int) -> Iterator[tuple[int, slice, slice]]:
    for at in range(start - start % side, stop, side):
        first, last = max(at, start), min(at + side, stop)
        yield at, slice(first - at, last - at), slice(first - start, last - start)

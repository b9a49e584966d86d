"""Where a tile lies in its image."""

from typing import NamedTuple

from streamseg._typing import Shape


class TileGrid(NamedTuple):
    """Sliding windows as mmsegmentation places them: the last along each axis moves back to end at the edge."""

    size: Shape
    stride: Shape

    def starts(self, shape: Shape, axis: int) -> list[int]:
        last = max(shape[axis] - self.size[axis], 0)
        return [*range(0, last, self.stride[axis]), last]

    def count(self, shape: Shape) -> int:
        return len(self.starts(shape, 0)) * len(self.starts(shape, 1))

    def corner(self, shape: Shape, number: int) -> tuple[int, int]:
        """Tiles are numbered row by row."""
        lefts = self.starts(shape, 1)
        return self.starts(shape, 0)[number // len(lefts)], lefts[number % len(lefts)]

    def tile_shape(self, shape: Shape) -> Shape:
        return min(self.size[0], shape[0]), min(self.size[1], shape[1])


class Tile(NamedTuple):
    """Attributes:
    whole_key, whole_shape: Those of the sample that it was cut from.
    depth: How many moves of its geometry came before the cut.
    """

    whole_key: str
    whole_shape: Shape
    grid: TileGrid
    number: int
    depth: int = 0

"""A voxel grid, and voxelizing arrays on it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamseg._arguments import integer, numbers, positive
from streamseg._kernels.voxels import AXIS_BITS, assign, assign_on_any_grid, point_cells
from streamseg._typing import Array

_MOST_CELLS = 1 << AXIS_BITS
_MOST_SLOTS = (1 << 31) - 1


def checked_range(point_cloud_range: Any) -> tuple[float, ...]:
    bounds = numbers("point_cloud_range", point_cloud_range)
    if len(bounds) != 6 or not all(low < high for low, high in zip(bounds[:3], bounds[3:], strict=True)):
        raise ValueError(f"point_cloud_range must be (x_min, y_min, z_min, x_max, y_max, z_max), got {bounds}")
    return bounds


def checked_cap(name: str, value: object) -> int:
    if integer(name, value, -1) == 0:
        raise ValueError(f"{name} must be above 0, or −1 for dynamic voxelization")
    return integer(name, value)


class Grid(NamedTuple):
    """Everything is in x, y, z order. With either cap at −1 it is dynamic, and neither cap holds."""

    low: tuple[float, ...]
    size: tuple[float, ...]
    cells: tuple[int, ...]
    max_points: int
    max_voxels: int

    @staticmethod
    def of(voxel_size: Sequence[float], point_cloud_range: Sequence[float], max_points: int, max_voxels: int) -> "Grid":
        size = tuple(positive("voxel_size", side) for side in numbers("voxel_size", voxel_size))
        if len(size) != 3:
            raise ValueError(f"voxel_size must be (x, y, z), got {voxel_size!r}")
        bounds = checked_range(point_cloud_range)
        low, high = np.array(bounds, np.float32).reshape(2, 3)
        # In float32, with halves rounded up, as mmcv's kernels count them.
        cells = np.floor(((high - low) / np.array(size, np.float32)).astype(np.float64) + 0.5)
        if not ((cells >= 1) & (cells <= _MOST_CELLS)).all():
            raise ValueError(f"the grid must have 1 to {_MOST_CELLS:,} cells on each axis, got {cells.tolist()}")
        caps = checked_cap("max_num_points", max_points), checked_cap("max_voxels", max_voxels)
        return Grid(bounds[:3], size, tuple(map(int, cells)), *caps)

    @staticmethod
    def from_plain(plain: Any) -> "Grid":
        low, size, cells, *caps = msgspec.convert(plain, Grid)
        checked = Grid.of(size, (*low, *np.add(low, np.multiply(size, cells))), *caps)
        if len(cells) != 3 or max(cells) > _MOST_CELLS:
            raise ValueError(f"a grid has {cells} cells")
        return checked._replace(cells=cells)

    @property
    def is_dynamic(self) -> bool:
        return -1 in (self.max_points, self.max_voxels)

    def cells_of(self, points: Array) -> Array:
        """(N, 3) int32 z, y, x; −1 outside."""
        cells = np.empty((len(points), 3), np.int32)
        point_cells(points, np.array(self[:3], np.float32), cells)
        return cells

    def occupied(self, points: Array) -> tuple[Array, Array]:
        """The centres (M, 3) as x, y, z, and the counts (M,), of the voxels that these points get."""
        self.assign(points, voxel_of := np.empty(len(points), np.int32))
        _, firsts, counts = np.unique(voxel_of, return_index=True, return_counts=True)
        firsts, counts = firsts[voxel_of[firsts] >= 0], counts[voxel_of[firsts] >= 0]
        centres = (self.cells_of(points)[firsts, ::-1] + 0.5) * self.size + self.low
        return centres, counts if self.is_dynamic else counts.clip(max=self.max_points)

    def assign(self, points: Array, voxel_of: Array) -> tuple[Array, int, int]:
        """Number the voxels by first appearance, and write each point's into `voxel_of`, (N,) int32, or −1.

        Returns the voxels' packed cells, the points outside the grid, and those that found no voxel left.
        """
        most = len(points) if self.is_dynamic else min(len(points), self.max_voxels)
        # Sized by the points, and not by the grid.
        table, keys = (
            np.empty((min(3 * most, 2 * len(points), _MOST_SLOTS) + 1, 2), np.uint32),
            np.empty(most + 2, np.int64),
        )
        kernel = assign if math.prod(self.cells) <= 1 << 32 else assign_on_any_grid
        count = kernel(points, np.array(self[:3], np.float32), table, voxel_of, keys)
        return keys[1 : count + 1], keys.item(0), keys.item(-1)

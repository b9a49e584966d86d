"""mmcv's Voxelization, without its extension."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from streamseg._arguments import flag
from streamseg._batching.memory import MemoryPool
from streamseg._kernels.voxels import AXIS_BITS, scatter
from streamseg._rendering.grid import Grid, checked_cap

_memory = MemoryPool()


class Voxelization(nn.Module):
    """A drop-in for `mmcv.ops.Voxelization`, with the results of its CPU kernel on any device.

    Args:
        voxel_size: (x, y, z).
        point_cloud_range: (x_min, y_min, z_min, x_max, y_max, z_max). The grid has range over size cells
            on each axis, rounded to the nearest, with halves up.
        max_num_points: Points that a voxel keeps: its first.
        max_voxels: Voxels that are kept: the first to appear. A pair is for (training, evaluation).
        deterministic: Accepted for compatibility. The result is always deterministic.

    Called on (N, F) points that begin with x, y, z, it returns `voxels` (M, max_num_points, F), `coords`
    (M, 3) int32 as z, y, x, and `counts` (M,) int32. With either cap at −1 it returns just each point's
    (N, 3) `coords`, all −1 outside the range. No gradient flows through it.
    """

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int | Sequence[int] = 20000,
        deterministic: bool = True,
    ) -> None:
        super().__init__()
        pair = tuple(max_voxels) if isinstance(max_voxels, Sequence) else (max_voxels, max_voxels)
        if len(pair) != 2:
            raise ValueError(f"max_voxels must be a number or a (training, evaluation) pair, got {max_voxels!r}")
        grid = Grid.of(voxel_size, point_cloud_range, max_num_points, pair[0])
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.max_num_points, self.max_voxels = grid.max_points, (grid.max_voxels, checked_cap("max_voxels", pair[1]))
        self.deterministic = flag("deterministic", deterministic)
        self.grid_size = torch.tensor(grid.cells)
        self.pcd_shape = [1, grid.cells[1], grid.cells[0]]
        self._low, self._size, self._cells = list(grid.low), list(grid.size), list(grid.cells)

    def forward(self, input: Tensor) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        if input.ndim != 2 or input.shape[1] < 3 or not input.is_floating_point():
            raise ValueError(f"expected float points of shape (N, 3 or more), got {tuple(input.shape)} {input.dtype}")
        max_voxels = self.max_voxels[0 if self.training else 1]
        grid = input.detach(), self._low, self._size, self._cells
        if self.max_num_points < 0 or max_voxels < 0:  # torch 2.6 compiles `-1 in (…)` wrongly
            return _dynamic(*grid)  # type: ignore[no-any-return]
        is_eager = type(input) is Tensor and not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]
        voxelize = _voxelize if is_eager and input.is_cpu else _hard  # the operator's dispatch costs a tenth
        return voxelize(*grid, self.max_num_points, max_voxels)

    def extra_repr(self) -> str:
        names = ("voxel_size", "point_cloud_range", "max_num_points", "max_voxels", "deterministic")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def _has_kernel(points: Tensor) -> bool:
    return points.is_cpu and points.dtype in (torch.float32, torch.float64)


def _as_array(points: Tensor) -> np.ndarray[tuple[int, ...], np.dtype[np.floating]]:
    array = points.contiguous().numpy()
    array.flags.writeable = False  # as a sample's points are, so that both share one compilation
    return array


# As custom operators, torch.compile calls these and does not try to trace them. torch 2.6 cannot infer their schemas.
_ON_GRID = "Tensor points, float[] low, float[] size, SymInt[] cells"
_HARD_SCHEMA = f"({_ON_GRID}, SymInt max_points, SymInt max_voxels) -> (Tensor, Tensor, Tensor)"


@torch.library.custom_op("streamseg::voxel_coords", mutates_args=(), schema=f"({_ON_GRID}) -> Tensor")
def _dynamic(points: Tensor, low: list[float], size: list[float], cells: list[int]) -> Tensor:
    grid = Grid(tuple(low), tuple(size), tuple(cells), -1, -1)
    return (
        torch.from_numpy(grid.cells_of(_as_array(points))) if _has_kernel(points) else _cells_with_torch(points, grid)
    )


def _voxelize(
    points: Tensor, low: list[float], size: list[float], cells: list[int], max_points: int, max_voxels: int
) -> tuple[Tensor, Tensor, Tensor]:
    grid = Grid(tuple(low), tuple(size), tuple(cells), max_points, max_voxels)
    if not _has_kernel(points):
        return voxelize_with_torch(points, grid)
    array, voxel_of = _as_array(points), _memory((len(points),), np.int32)
    keys, _, _ = grid.assign(array, voxel_of)
    features = _memory((len(keys), max_points, array.shape[1]), array.dtype)
    coords, counts = _memory((len(keys), 3), np.int32), _memory((len(keys),), np.int32)
    scatter(array, voxel_of, keys, features, coords, counts, 0, 0)
    return torch.from_numpy(features), torch.from_numpy(coords), torch.from_numpy(counts)


_hard = torch.library.custom_op("streamseg::voxelize", _voxelize, mutates_args=(), schema=_HARD_SCHEMA)


@_dynamic.register_fake
def _dynamic_shape(points: Tensor, *grid: object) -> Tensor:
    return points.new_empty((points.shape[0], 3), dtype=torch.int32)


@_hard.register_fake
def _hard_shapes(
    points: Tensor, low: object, size: object, cells: object, max_points: int, max_voxels: int
) -> tuple[Tensor, Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    coords, counts = (points.new_empty(shape, dtype=torch.int32) for shape in ((count, 3), (count,)))
    return points.new_empty((count, max_points, points.shape[1])), coords, counts


def _cells_with_torch(points: Tensor, grid: Grid) -> Tensor:
    # Tensors, since torch would divide by a plain number by multiplying with its reciprocal.
    low, size, cells = torch.tensor([grid.low, grid.size, grid.cells], dtype=torch.float32, device=points.device)
    found = ((points[:, :3] - low) / size).floor()
    return torch.where(((found >= 0) & (found < cells)).all(1, keepdim=True), found, -1).flip(1).int().contiguous()


def voxelize_with_torch(points: Tensor, grid: Grid) -> tuple[Tensor, Tensor, Tensor]:
    """A stable sort groups each cell's points in their order; the groups are then ranked by their first point."""
    cells = _cells_with_torch(points, grid)
    inside = (cells[:, 0] >= 0).nonzero()[:, 0]
    z, y, x = cells[inside].long().unbind(1)
    keys, order = ((z << 2 * AXIS_BITS) | (y << AXIS_BITS) | x).sort(stable=True)
    rows = inside[order]
    _, group_of, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)  # type: ignore[no-untyped-call]
    starts = sizes.cumsum(0) - sizes
    by_arrival = rows[starts].argsort()
    voxel_of = by_arrival.argsort()[group_of]
    place = torch.arange(len(rows), device=points.device) - starts[group_of]
    is_stored, kept = (voxel_of < grid.max_voxels) & (place < grid.max_points), by_arrival[: grid.max_voxels]
    voxels = points.new_zeros((len(kept), grid.max_points, points.shape[1]))
    voxels[voxel_of[is_stored], place[is_stored]] = points[rows[is_stored]]
    return voxels, cells[rows[starts[kept]]], sizes[kept].clamp(max=grid.max_points).int()

"""Merging a LiDAR's earlier sweeps."""

import numpy as np
from numba import types

from streamseg._kernels.compiler import kernel
from streamseg._kernels.lanes import FLOAT32, FLOAT64, INT64, Lanes, Memory, Variables, inline, loop
from streamseg._typing import Array

_WIDTH = 5


@inline(types.int64)
def _add_rows(points: Memory, columns: Memory, lag: Lanes, reach: Lanes, out: Memory) -> Lanes:
    """Every row is written, and the next one overwrites it if it is close."""
    terms, end = [columns.load(4 * n, 4) for n in range(4)], Variables([points.size.filled(0)])
    with loop(0, points.size, _WIDTH) as i:
        row, (at,) = points.load(i, 4), end
        wide = row.cast("fpext", FLOAT64)
        x, y, z = (terms[axis] * wide.picked([axis] * 4) for axis in range(3))
        out.store(at, (x + y + z + terms[3]).cast("fptrunc", FLOAT32).picked([0, 1, 2, 7], row))
        out.store(at + 4, lag)
        is_near = row.call("fabs") < reach
        end.set([at + ((is_near.lane(0) & is_near.lane(1)) ^ 1).cast("zext", INT64) * _WIDTH])
    return next(iter(end))


@kernel
def add_sweep(points: Array, matrix: Array, lag: float, reach: float, out: Array) -> int:
    """Write (N, 5) float32 `points` through a (4, 4) float64 `matrix` into `out`, with `lag` as their fifth column.

    Those with |x| and |y| both under `reach` are left out. It returns how many were written.
    """
    columns = np.empty(16)
    for n in range(16):
        columns[n] = matrix[n % 4, n // 4]
    written: int = _add_rows(points, columns, np.float32(lag), np.float32(reach), out)
    return written // _WIDTH

"""Merging a LiDAR's earlier sweeps."""

from numba.core import types

from streamseg._kernels.emitted import Buffer, Variable, emitted, quotient
from streamseg._kernels.lanes import FLOAT32, FLOAT64, INT64, Lanes, loop

_WIDTH = 5


@emitted(types.int64)
def add_sweep(points: Buffer, matrix: Buffer, lag: Lanes, reach: Lanes, out: Buffer) -> Lanes:
    """Write (N, 5) float32 `points` through a (4, 4) float64 `matrix` into `out`, with `lag` as their fifth column.

    Those with |x| and |y| both under `reach` are left out: the next row overwrites them. It returns how many are kept.
    """
    terms, end = [matrix.load(0, 16).picked(range(n, 16, 4)) for n in range(4)], Variable(points.size.filled(0))
    with loop(0, points.size, _WIDTH) as i:
        row, at = points.load(i, 4), end.now
        wide = row.cast("fpext", FLOAT64)
        x, y, z = (terms[axis] * wide.picked([axis] * 4) for axis in range(3))
        out.store(at, (x + y + z + terms[3]).cast("fptrunc", FLOAT32).picked([0, 1, 2, 7], row))
        out.store(at + 4, lag.cast("fptrunc", FLOAT32))
        is_near = row.call("fabs") < reach.cast("fptrunc", FLOAT32)
        end.now = at + ((is_near.lane(0) & is_near.lane(1)) ^ 1).cast("zext", INT64) * _WIDTH
    return quotient(end.now, end.now.filled(_WIDTH))

"""A user's affine matrix as moves."""

from typing import Any

import numpy as np

from streamseg._rendering.moves import Mirror, Move, Scale, Warp, Window
from streamseg._typing import Shape

_ROUNDING = 1e-6


def moves_of(matrix: Any, before: Shape, after: Shape) -> list[Move]:
    """A resize, a mirror and a window if it is no more than those, since they fuse and antialias; else one warp."""
    rows = np.asarray(matrix, np.float64)
    rows = rows[:2] if rows.shape == (3, 3) and rows[2].tolist() == [0, 0, 1] else rows
    if rows.shape != (2, 3) or not np.isfinite(rows).all():
        raise ValueError(
            f"matrix must be finite and affine, (2, 3) or (3, 3) ending in 0, 0, 1; got {rows.tolist()!r:.120}"
        )
    (a, b, c), (d, e, f) = rows.tolist()
    if abs(a * e - b * d) < 1e-12:
        raise ValueError(f"matrix must be invertible, got {rows.tolist()}")
    exact = [abs(e) * before[0], abs(a) * before[1], f, c]
    height, width, down, right = map(round, exact)
    if max(abs(b), abs(d), *(abs(value - round(value)) for value in exact)) > _ROUNDING or min(height, width) < 1:
        return [Warp(before, after, ((a, b, c), (d, e, f)))]
    scaled = height, width
    top, left = (height if e < 0 else 0) - down, (width if a < 0 else 0) - right
    moves: list[Move] = [Scale(before, scaled, True, "center")] if scaled != before else []
    if a < 0 or e < 0:
        moves.append(Mirror(scaled, e < 0, a < 0))
    return moves if (top, left, after) == (0, 0, scaled) else [*moves, Window(scaled, after, top, left)]

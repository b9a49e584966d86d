"""The moves that geometry is made of. Everything else speaks to `Move`, and tests for none of their classes."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamseg._rendering.moves.displacement import Displacement
from streamseg._rendering.moves.mirror import Mirror
from streamseg._rendering.moves.move import Affine, Move, matrix_of
from streamseg._rendering.moves.scale import LABEL_RULES, LabelRule, Scale
from streamseg._rendering.moves.tracing import trace
from streamseg._rendering.moves.warp import Projection, Turn, Warp
from streamseg._rendering.moves.window import Window
from streamseg._typing import Shape

__all__ = [
    "LABEL_RULES",
    "Affine",
    "Displacement",
    "LabelRule",
    "Mirror",
    "Move",
    "Projection",
    "Scale",
    "Turn",
    "Warp",
    "Window",
    "matrix_of",
    "trace",
    "warp_of",
]
_ROUNDING = 1e-6


def warp_of(matrix: Any, before: Shape, after: Shape, **sampling: Any) -> Warp | Projection:
    """From a (2, 3) or (3, 3) matrix, which it checks. `sampling` holds the fields of `GeneralMove`.

    Any multiple of a perspective is the same map, so the side of its horizon with the image's middle is shown.
    """
    rows = np.asarray(matrix, np.float64)
    if rows.shape not in ((2, 3), (3, 3)) or not np.isfinite(rows).all():
        raise ValueError(f"matrix must be finite and of shape (2, 3) or (3, 3), got {rows.tolist()!r:.120}")
    if len(rows) == 3 and rows[2].tolist() != [0, 0, 1]:
        depth = rows[2] @ (before[1] / 2, before[0] / 2, 1)
        if depth == 0 or abs(np.linalg.det(rows / depth)) < 1e-12:
            raise ValueError(f"matrix must be invertible, with its horizon off the image's middle; got {rows.tolist()}")
        rows = rows / depth
        if rows[2, :2].any():
            first, second, third = map(tuple, rows.tolist())
            return Projection(before, after, (first, second, third), **sampling)
    (a, b, c), (d, e, f) = rows[:2].tolist()
    if abs(a * e - b * d) < 1e-12:
        raise ValueError(f"matrix must be invertible, got {rows.tolist()}")
    return Warp(before, after, ((a, b, c), (d, e, f)), **sampling)


def moves_of(matrix: Any, before: Shape, after: Shape, fill: tuple[float, ...]) -> list[Move]:
    """A user's matrix as a resize, a mirror and a window if it is no more than those, since they fuse; else a warp."""
    warp = warp_of(matrix, before, after, fill=fill)
    if (rows := warp.affine()) is None:
        return [warp]
    (a, b, c), (d, e, f) = rows
    exact = [abs(e) * before[0], abs(a) * before[1], f, c]
    height, width, down, right = map(round, exact)
    if max(abs(b), abs(d), *(abs(value - round(value)) for value in exact)) > _ROUNDING or min(height, width) < 1:
        return [warp]
    scaled = height, width
    top, left = (height if e < 0 else 0) - down, (width if a < 0 else 0) - right
    moves: list[Move] = [Scale(before, scaled, True, "center")] if scaled != before else []
    if a < 0 or e < 0:
        moves.append(Mirror(scaled, scaled, e < 0, a < 0))
    return moves if (top, left, after) == (0, 0, scaled) else [*moves, Window(scaled, after, top, left, fill)]


def moves_to_plain(moves: Sequence[Move]) -> list[Any]:
    """As JSON's types, each under its class's tag."""
    return [msgspec.json.decode(msgspec.json.encode(move)) for move in moves]


def moves_from_plain(plain: Any) -> tuple[Move, ...]:
    """They may come from a file, and kernels rely on each starting where the last ended."""
    moves: tuple[Move, ...] = msgspec.convert(
        plain, tuple[Scale | Window | Mirror | Warp | Turn | Projection | Displacement, ...]
    )
    for earlier, move in zip((None, *moves), moves, strict=False):
        if min(*move.before, *move.after) < 1 or (earlier and earlier.after != move.before):
            raise ValueError("its moves do not follow one another")
    return moves

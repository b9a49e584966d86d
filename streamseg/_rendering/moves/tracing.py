"""Chains of moves in the forms that kernels follow."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from streamseg._kernels import labels, routes, stage_maps
from streamseg._kernels.finishing import WIDTH
from streamseg._rendering.moves.move import Move
from streamseg._typing import Array, Shape

_IDENTITY = np.eye(3)


def are_separable(moves: Sequence[Move]) -> bool:
    return all(move.is_separable for move in moves)


def trace(moves: Sequence[Move], shape: Shape) -> tuple[Array, Array]:
    """The source row and column of each pixel after `moves`, which end at `shape`. Padding is −1.

    They are (H,) and (W,), or both (H, W) if a move is not separable.
    """
    return _trace_axes(moves, shape) if are_separable(moves) else routes.trace_pixels(*route_of(tuple(moves)))


def _trace_axes(moves: Sequence[Move], shape: Shape) -> tuple[Array, Array]:
    return labels.trace(np.array([move.instruction() for move in moves], np.int64).reshape(-1, 7), *shape)


class _Stages:
    def __init__(self) -> None:
        self._rows: list[Array] = []
        self._nodes: list[Array] = [np.empty(0, np.float32)]

    def add(self, matrix: Array, move: Move | None = None) -> Array:
        """`matrix` leads to the input of `move`, unless that is a grid."""
        stage, kind = (
            np.zeros(stage_maps.COLUMNS),
            stage_maps.AFFINE if matrix[2].tolist() == [0, 0, 1] else stage_maps.PERSPECTIVE,
        )
        if move is not None and (grid := move.grid()) is not None:
            nodes, ((a, c), (e, f)) = grid
            matrix, kind = np.array([(a, 0, c), (0, e, f), (0, 0, 1)]), stage_maps.GRID
            first, longest = sum(map(len, self._nodes)), max(nodes.max(), -nodes.min())
            stage[stage_maps.NODE_COUNT : stage_maps.LOW] = nodes.shape[1], nodes.shape[0], first, longest
            self._nodes.append(nodes.ravel())
        stage[: stage_maps.KIND] = matrix.ravel()
        stage[stage_maps.KIND : stage_maps.NODE_COUNT] = (
            (kind, move.inset, *move.before[::-1]) if move else (kind, -1, 0, 0)
        )
        self._rows.append(stage)
        return stage

    def finished(self) -> tuple[Array, Array]:
        return np.array(self._rows).reshape(-1, stage_maps.COLUMNS), np.concatenate(self._nodes)


@lru_cache(maxsize=16)
def route_of(moves: tuple[Move, ...]) -> tuple[routes.Route, Array, Array, int]:
    """For moves that are not all separable: their route, its `us` and `vs`, and the final width."""
    general = [at for at, move in enumerate(moves) if not move.is_separable]
    stages, tables = _Stages(), list[Array]()
    for earlier, at in reversed(list(zip([-1, *general], general, strict=False))):
        move = moves[at]
        stage = stages.add(_IDENTITY if (matrix := move.backwards()) is None else matrix, move)
        for axis, table in enumerate(_trace_axes(moves[earlier + 1 : at], move.before)[::-1]):
            routes.describe_table(table, sum(map(len, tables)), axis, stage)
            tables.append(table)
    rows, columns = _trace_axes(moves[general[-1] + 1 :], moves[-1].after)
    route = *stages.finished(), np.concatenate(tables)
    return route, routes.centres(columns, WIDTH), routes.centres(rows, 1), len(columns)


def smooth_stages(moves: Sequence[Move]) -> Array:
    """Stages that round nowhere, with matrices multiplied up to each grid or reflection. Nodes are the route's."""
    stages, pending = _Stages(), _IDENTITY
    for move in reversed(moves):
        if (matrix := move.backwards()) is not None:
            pending = matrix @ pending
        elif pending is not _IDENTITY:
            stages.add(pending)
        if matrix is None or move.makes_copies:
            stages.add(pending, move)
            pending = _IDENTITY
    if pending is not _IDENTITY:
        stages.add(pending)
    return stages.finished()[0]

"""Chains of moves in the forms that kernels follow."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

import numpy as np

from streamseg._kernels import labels, routes, stage_maps
from streamseg._rendering.moves.move import IDENTITY, Matrix, Move, product
from streamseg._typing import Array, Shape

_IS_SEPARABLE = attrgetter("is_separable")
_INSTRUCTION = struct.Struct("7q")
_NO_NODES = np.empty(0, np.float32)
_UNFILLED = (0,) * (stage_maps.COLUMNS - stage_maps.LOW)


def are_separable(moves: Sequence[Move]) -> bool:
    return all(map(_IS_SEPARABLE, moves))


def trace(moves: Sequence[Move], shape: Shape) -> tuple[Array, Array]:
    """The source row and column of each pixel after `moves`, which end at `shape`. Padding is −1.

    They are (H,) and (W,), or both (H, W) if a move is not separable.
    """
    if are_separable(moves):
        return labels.trace(program_of(moves), *shape)
    return routes.trace_pixels(*route_of(tuple(moves)))


def program_of(moves: Sequence[Move]) -> Array:
    """(moves, 7) int64. NumPy would take twice as long to read the tuples."""
    packed = bytearray()
    for move in moves:
        if move.is_separable:
            packed += _INSTRUCTION.pack(*move.instruction())
    return np.ndarray((len(packed) // _INSTRUCTION.size, 7), np.int64, packed)


def _stages(steps: Sequence[tuple[Matrix | None, Move | None]]) -> tuple[Array, Array]:
    """The stages and the nodes. Each step has a matrix to a move's input, or else that move's grid."""
    rows, all_nodes = [], [_NO_NODES]
    for matrix, move in steps:
        kind, grid = stage_maps.AFFINE, (0.0, 0.0, 0.0, 0.0)
        if matrix is None and move is not None:
            nodes, ((a, c), (e, f)), longest = move.grid()
            grid = nodes.shape[1], nodes.shape[0], sum(map(len, all_nodes)), longest
            matrix, kind = ((a, 0, c), (0, e, f), (0, 0, 1)), stage_maps.GRID
            all_nodes.append(nodes.ravel())
        first, second, third = matrix or IDENTITY
        kind = kind if third == (0, 0, 1) else stage_maps.PERSPECTIVE
        border = (move.inset, *move.before[::-1]) if move else (-1, 0, 0)
        rows.append((*first, *second, *third, kind, *border, *grid, *_UNFILLED))
    return np.array(rows, np.float64), np.concatenate(all_nodes) if all_nodes[1:] else _NO_NODES


@lru_cache(maxsize=32)
def route_of(moves: tuple[Move, ...]) -> tuple[routes.Route, Array, Array, int]:
    """For moves that are not all separable: their route, its `us` and `vs`, and the final width."""
    general = [at for at, move in enumerate(moves) if not move.is_separable]
    stages, nodes = _stages([(moves[at].backwards(), moves[at]) for at in reversed(general)])
    starts = np.array([0, *(at - number for number, at in enumerate(general))], np.int64)
    tables, us, vs = routes.complete(stages, program_of(moves), starts, *moves[-1].after)
    return (stages, nodes, tables), us, vs, moves[-1].after[1]


def smooth_stages(moves: Sequence[Move]) -> Array:
    """Stages that round nowhere, with matrices multiplied up to each grid or reflection. Nodes are the route's."""
    steps: list[tuple[Matrix | None, Move | None]] = []
    pending = None
    for move in reversed(moves):
        if (matrix := move.backwards()) is None:
            steps += [(pending, None)] if pending else []
        pending = product(matrix, pending) if matrix and pending else matrix
        if matrix is None or move.makes_copies:
            steps.append((pending, move))
            pending = None
    return _stages([*steps, (pending, None)] if pending else steps)[0]

"""Single points under a displacement grid: `nodes`, (h, w, 2) float32 offsets, with h and w at least 2.

`frame` is (2, 2) float64. Its row for x or y holds the factor and the sum that turn a coordinate into a node's number.
"""

import numpy as np

from streamseg._kernels.compiler import helper, kernel
from streamseg._typing import Array

_MOST_STEPS, _CLOSE = 60, 1e-6


@helper
def _source_of(nodes: Array, frame: Array, x: float, y: float) -> tuple[float, float]:
    across, down = x * frame[0, 0] + frame[0, 1], y * frame[1, 0] + frame[1, 1]
    across = min(across, nodes.shape[1] - 1.0) if across > 0 else 0.0
    down = min(down, nodes.shape[0] - 1.0) if down > 0 else 0.0
    column, row = min(int(across), nodes.shape[1] - 2), min(int(down), nodes.shape[0] - 2)
    for i in range(2):
        for j in range(2):
            weight = abs(1 - i - (down - row)) * abs(1 - j - (across - column))
            x, y = x + weight * nodes[row + i, column + j, 0], y + weight * nodes[row + i, column + j, 1]
    return x, y


@helper
def _target_of(nodes: Array, frame: Array, u: float, v: float) -> tuple[float, float]:
    """By Newton's method. Where the grid folds, plain steps against the error lead on to one of the answers."""
    x, y, best = u, v, (np.inf, u, v)
    for step in range(_MOST_STEPS):
        here = _source_of(nodes, frame, x, y)
        du, dv = here[0] - u, here[1] - v
        if abs(du) + abs(dv) < best[0]:
            best = abs(du) + abs(dv), x, y
        if not best[0] > _CLOSE:
            break
        right, below = _source_of(nodes, frame, x + 1e-3, y), _source_of(nodes, frame, x, y + 1e-3)
        a, b, c, d = right[0] - here[0], below[0] - here[0], right[1] - here[1], below[1] - here[1]
        area = (a * d - b * c) * 1e3
        if area > 1e-4 and (step < 8 or step > _MOST_STEPS - 8):
            x, y = x - (d * du - b * dv) / area, y - (a * dv - c * du) / area
        else:
            x, y = x - du / 2, y - dv / 2
    return best[1], best[2]


@kernel
def displaced(nodes: Array, frame: Array, points: Array, forwards: bool) -> Array:
    """Where (N, 2) float64 points go, or else where they come from."""
    moved = np.empty_like(points)
    for i in range(points.shape[0]):
        x, y = points[i, 0], points[i, 1]
        moved[i, 0], moved[i, 1] = _target_of(nodes, frame, x, y) if forwards else _source_of(nodes, frame, x, y)
    return moved


@kernel
def smoothed(noise: Array, down: Array, across: Array) -> Array:
    """(h, w, 2) float32: bytes about their mean, convolved with float32 weights wherever all of those fit."""
    height, width = noise.shape[0] - down.size + 1, noise.shape[1] - across.size + 1
    out, mixed = np.zeros((height, 2 * width), np.float32), np.empty(2 * noise.shape[1], np.float32)
    for y in range(height):
        for x in range(mixed.size):
            mixed[x] = 0
        for tap in range(down.size):
            row, weight = noise[y + tap].ravel(), down[tap]
            for x in range(mixed.size):
                mixed[x] += (np.float32(row[x]) - np.float32(127.5)) * weight
        for tap in range(across.size):
            line, shifted, weight = out[y], mixed[2 * tap :], across[tap]
            for x in range(line.size):
                line[x] += shifted[x] * weight
    return out.reshape(height, width, 2)

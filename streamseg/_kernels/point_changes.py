"""Changes that differ from point to point. Each works in place on (N, F) float32 that begin with x, y, z."""

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.lanes import FLOAT32, Lanes, Memory, inline, when
from streamseg._kernels.memory import prefetch
from streamseg._kernels.voxels import AXIS_BITS
from streamseg._typing import Array

_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@kernel
def jitter(points: Array, noise: Array, std: float, limit: float) -> None:
    """Add `std` × `noise`, (N, 3) float32, but at most `limit` either way."""
    for i in range(points.shape[0]):
        for axis in range(3):
            points[i, axis] += min(max(noise[i, axis] * std, -limit), limit)


@kernel
def column_bounds(points: Array, columns: Array) -> Array:
    """(2, len(columns)) float64: the lowest and the highest values."""
    bounds = np.empty((2, columns.size))
    for at in range(columns.size):
        low, high, column = np.float32(np.inf), np.float32(-np.inf), np.uint64(columns[at])
        for i in range(points.shape[0]):
            low, high = min(low, points[i, column]), max(high, points[i, column])
        bounds[0, at], bounds[1, at] = low, high
    return bounds


@kernel
def recolor(points: Array, columns: Array, gains: Array, offsets: Array, noise: Array, std: float, top: float) -> None:
    """For three `columns`: value × gain + offset, then `std` × `noise`, (N, 3) or empty. Both clip from 0 to `top`."""
    for i in range(points.shape[0]):
        for at in range(3):
            column = np.uint64(columns[at])
            value = min(max(points[i, column] * gains[at] + offsets[at], 0.0), top)
            points[i, column] = min(max(value + noise[i, at] * std, 0.0), top) if len(noise) else value


@inline()
def _interpolate(
    lattice: Memory, at: Lanes, x_step: Lanes, y_step: Lanes, shares: Memory, has_slopes: Lanes, out: Memory
) -> None:
    """`out`, (4, 4), gets the trilinear value in the cell at `at`, and perhaps its slopes along x, y and z."""
    x, y, z = (shares[axis].cast("fptrunc", FLOAT32) for axis in range(3))
    starts = [at + x_step * i + y_step * j for i in range(2) for j in range(2)]
    lows = [lattice.load(start, 4) for start in starts]
    rises = [lattice.load(start + 4, 4) - low for start, low in zip(starts, lows, strict=True)]

    def between(first: Lanes, second: Lanes, share: Lanes) -> Lanes:
        return first + (second - first) * share

    a, b, c, d = (low + rise * z for low, rise in zip(lows, rises, strict=True))
    near, far = between(a, b, y), between(c, d, y)
    out.store(0, between(near, far, x))
    with when(has_slopes):
        out.store(4, far - near)
        out.store(8, between(b - a, d - c, x))
        out.store(12, between(between(rises[0], rises[1], y), between(rises[2], rises[3], y), x))


@kernel
def displace(points: Array, lattice: Array, origin: Array, spacing: float, normals: Array) -> None:
    """Add the trilinear value of `lattice`, (X, Y, Z, 4) float32, whose first node lies at `origin`, (3,) float64.

    Each of `normals`, (some, 3) int64, names three columns that turn with the surface and keep their length.
    """
    y_step = 4 * lattice.shape[2]
    x_step, shares, found = y_step * lattice.shape[1], np.empty(3), np.zeros((4, 4), np.float32)
    steps, last = (x_step, y_step, 4), (lattice.shape[0] - 2, lattice.shape[1] - 2, lattice.shape[2] - 2)
    edges, turned, density = np.empty((3, 3)), np.empty(3), 1 / spacing
    for i in range(points.shape[0]):
        at = 0
        for axis in range(3):
            place = (points[i, axis] - origin[axis]) * density
            node = min(max(int(place), 0), last[axis])
            shares[axis], at = place - node, at + node * steps[axis]
        _interpolate(lattice, at, x_step, y_step, shares, len(normals) > 0, found)
        for axis in range(3):
            points[i, axis] += found[0, axis]
        for normal in range(len(normals)):
            for axis in range(3):
                for part in range(3):
                    edges[axis, part] = found[1 + axis, part] * density + (axis == part)
            # The normal of the plane of two axes becomes the cross product of what those axes become.
            before, turned[:] = 0.0, 0
            for axis in range(3):
                weight, u, v = points[i, normals[normal, axis]], (axis + 1) % 3, (axis + 2) % 3
                before += weight * weight
                for part in range(3):
                    p, q = (part + 1) % 3, (part + 2) % 3
                    turned[part] += weight * (edges[u, p] * edges[v, q] - edges[u, q] * edges[v, p])
            after = turned[0] ** 2 + turned[1] ** 2 + turned[2] ** 2
            for axis in range(3 if after > 0 else 0):
                points[i, normals[normal, axis]] = turned[axis] * np.sqrt(before / after)


@kernel
def group_by_cell(points: Array, size: float, lowest: Array) -> tuple[Array, Array, Array, Array]:
    """Number the cells floor(p / `size`) − `lowest` by first appearance. Each part must lie below 2 ** AXIS_BITS.

    Returns int32: each point's cell (N, 3), that cell's number, the point's rank in it, and each cell's count.
    """
    count, bits = points.shape[0], 4
    while 1 << bits < 2 * count:
        bits += 1
    cells, keys = np.empty((count, 3), np.int32), np.empty(count, np.uint64)
    for i in range(count):
        for axis in range(3):
            cells[i, axis] = np.floor(points[i, axis] / size) - lowest[axis]
        keys[i] = np.int64(cells[i, 0]) << 2 * AXIS_BITS | np.int64(cells[i, 1]) << AXIS_BITS | cells[i, 2]
    table, shift, wrap = np.zeros(1 << bits, np.uint32), np.uint64(64 - bits), np.uint64((1 << bits) - 1)
    numbers, ranks, counts = np.empty(count, np.int32), np.empty(count, np.int32), np.zeros(count, np.int32)
    known, found = np.empty(count + 1, np.uint64), 0
    for i in range(count):
        prefetch(table, keys[min(i + 16, count - 1)] * _SPREAD >> shift)
        slot = keys[i] * _SPREAD >> shift
        while table[slot] != 0 and known[table[slot]] != keys[i]:
            slot = (slot + np.uint64(1)) & wrap
        if table[slot] == 0:
            found += 1
            table[slot], known[found] = found, keys[i]
        numbers[i] = number = np.uint32(table[slot] - 1)
        ranks[i] = counts[number]
        counts[number] += 1
    return cells, numbers, ranks, counts[:found]


@kernel
def squared_distances(points: Array, centre: Array) -> Array:
    """(N,) float32, from (3,) float32."""
    distances = np.empty(points.shape[0], np.float32)
    for i in range(points.shape[0]):
        x, y, z = points[i, 0] - centre[0], points[i, 1] - centre[1], points[i, 2] - centre[2]
        distances[i] = x * x + y * y + z * z
    return distances

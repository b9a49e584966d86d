"""First-come voxelization. Cell arithmetic is mmcv's, in the points' own float type, to the last bit."""

import numpy as np

from streamseg._kernels.compiler import helper, kernel
from streamseg._typing import Array

AXIS_BITS = 21
_AXIS_MASK = (1 << AXIS_BITS) - 1
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 1024


@helper
def _cell_keys(points: Array, low: Array, size: Array, cells: Array, axis_values: Array, keys: Array) -> None:
    """z, y and x packed into one number for each point; negative outside the grid. It goes by axis, to vectorise."""
    for i in range(keys.size):
        keys[i] = 0
    for axis in range(3):
        start, step, limit, shift = low[axis], size[axis], np.float32(cells[axis]), axis * AXIS_BITS
        for i in range(keys.size):
            axis_values[i] = points[i, axis]
        for i in range(keys.size):
            cell = np.floor((axis_values[i] - start) / step)
            is_inside = (cell >= 0) & (cell < limit)
            keys[i] |= np.int64(np.int32(cell if is_inside else start - start)) << shift if is_inside else -1


@kernel
def point_cells(points: Array, low: Array, size: Array, cells: Array, out: Array) -> None:
    """Write each point's (z, y, x) into `out`, (N, 3) int32; all −1 outside the grid."""
    values, keys = np.empty(_BLOCK, points.dtype), np.empty(_BLOCK, np.int64)
    for first in range(0, points.shape[0], _BLOCK):
        block, target = points[first : first + _BLOCK], out[first : first + _BLOCK]
        _cell_keys(block, low, size, cells, values, keys[: block.shape[0]])
        for i in range(block.shape[0]):
            for axis in range(3):
                target[i, 2 - axis] = keys[i] >> axis * AXIS_BITS & _AXIS_MASK if keys[i] >= 0 else -1


@kernel
def assign(
    points: Array, low: Array, size: Array, cells: Array, max_voxels: int, voxel_of: Array
) -> tuple[Array, int, int]:
    """Number the voxels by first appearance, and write each point's into `voxel_of`, (N,) int32, or −1.

    Returns the voxels' packed cells, the points outside the grid, and those that found no voxel left.
    The table is sized by the points. A grid that fits in it is its own index; a larger one is hashed.
    """
    most, bits = min(points.shape[0], max_voxels), 4
    while 1 << bits < 3 * most:
        bits += 1
    cell_count = np.float64(cells[0]) * cells[1] * cells[2]
    is_dense = cell_count <= max(1 << bits, 4 * points.shape[0])
    table = np.zeros(int(cell_count) if is_dense else 1 << bits, np.int32)  # voxel + 1, or 0 for none
    shift, wrap = np.uint64(64 - bits), np.uint64((1 << bits) - 1)
    voxel_keys = np.empty(most + 1, np.int64)
    values, keys, inside = np.empty(_BLOCK, points.dtype), np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.uint32)
    count = outside = refused = 0
    for first in range(0, points.shape[0], _BLOCK):
        block, target = points[first : first + _BLOCK], voxel_of[first : first + _BLOCK]
        _cell_keys(block, low, size, cells, values, keys[: block.shape[0]])
        found = 0
        for i in range(block.shape[0]):  # without a branch, which shuffled points would mispredict
            inside[np.uint64(found)], target[i] = i, -1
            found += keys[i] >= 0
        outside += block.shape[0] - found
        for i in inside[:found]:
            key = keys[i]
            if is_dense:
                z, y, x = key >> 2 * AXIS_BITS, key >> AXIS_BITS & _AXIS_MASK, key & _AXIS_MASK
                slot = np.uint64((z * cells[1] + y) * cells[0] + x)
            else:
                slot = np.uint64(key) * _SPREAD >> shift
                while table[slot] != 0 and voxel_keys[np.uint64(table[slot] - 1)] != key:
                    slot = (slot + np.uint64(1)) & wrap
            entry = table[slot]
            is_new = (entry == 0) & (count < most)
            voxel_keys[np.uint64(count)] = key
            count += is_new
            entry = count if is_new else entry
            table[slot], target[i] = entry, entry - 1
            refused += entry == 0
    return voxel_keys[:count], outside, refused


@kernel
def scatter(points: Array, voxel_of: Array, keys: Array, features: Array, coords: Array, counts: Array) -> int:
    """Write all of `features`, (M, P, F), `counts`, (M,), and the last three columns of `coords`, as z, y, x.

    Returns the points that found their voxel full. With P = 0 nothing is stored, and counts have no cap.
    """
    room, width, last = features.shape[1], features.shape[2], coords.shape[1] - 1
    flat, source = features.reshape(features.size), points.reshape(points.size)
    for i in range(flat.size):
        flat[i] = 0
    for voxel in range(keys.size):
        counts[voxel] = 0
        for axis in range(3):
            coords[voxel, np.uint64(last - axis)] = keys[voxel] >> axis * AXIS_BITS & _AXIS_MASK
    placed, turned_away = np.empty(_BLOCK, np.uint32), 0
    for first in range(0, voxel_of.size, _BLOCK):
        block, found = voxel_of[first : first + _BLOCK], 0
        for i in range(block.size):
            placed[np.uint64(found)] = i
            found += block[i] >= 0
        for i in placed[:found]:
            own = np.uint64(block[i])
            place = counts[own]
            if place < room:
                to, origin = np.uint64((block[i] * room + place) * width), np.uint64((first + i) * width)
                if width == 4:  # a constant width is unrolled
                    for column in range(4):
                        flat[to + np.uint64(column)] = source[origin + np.uint64(column)]
                else:
                    for column in range(width):
                        flat[to + np.uint64(column)] = source[origin + np.uint64(column)]
            is_counted = (place < room) | (room == 0)
            counts[own] = place + is_counted
            turned_away += not is_counted
    return turned_away

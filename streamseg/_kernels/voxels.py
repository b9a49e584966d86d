"""First-come voxelization. Cell arithmetic is mmcv's, in the points' own float type, to the last bit.

Points go through in blocks, in short passes: a pass without branches finds the addresses and asks for
their cache lines, and the next one uses them.
"""

import numpy as np

from streamseg._kernels.compiler import helper, kernel
from streamseg._kernels.memory import prefetch
from streamseg._typing import Array

AXIS_BITS = 21
_AXIS_MASK = (1 << AXIS_BITS) - 1
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 256


@helper
def _tiled(width: int, low: Array, size: Array, cells: Array) -> Array:
    """The grid's numbers for each value of a block, so that one flat loop, which vectorises, does all axes."""
    grid = np.empty((3, _BLOCK * width), np.float32)
    for column in range(width):
        axis = min(column, 2)
        for i in range(column, grid.shape[1], width):
            grid[0, i], grid[1, i], grid[2, i] = low[axis], size[axis], cells[axis]
    return grid


@helper
def _find_cells(block: Array, grid: Array, found: Array) -> None:
    """Each value's cell on its own axis, or −1, into the flat `found`."""
    values, low, size, cells = block.reshape(block.size), grid[0], grid[1], grid[2]
    for i in range(values.size):
        cell = np.floor((values[i] - low[i]) / size[i])
        found[i] = np.int32(cell if (cell >= 0) & (cell < cells[i]) else np.float32(-1))


@kernel
def point_cells(points: Array, low: Array, size: Array, cells: Array, out: Array) -> None:
    """Write each point's (z, y, x) into `out`, (N, 3) int32; all −1 outside the grid."""
    width = points.shape[1]
    grid, found = _tiled(width, low, size, cells), np.empty(_BLOCK * width, np.int32)
    rows = found.reshape((_BLOCK, width))
    for first in range(0, points.shape[0], _BLOCK):
        target = out[first : first + _BLOCK]
        _find_cells(points[first : first + _BLOCK], grid, found)
        for i in range(target.shape[0]):
            x, y, z = rows[i, 0], rows[i, 1], rows[i, 2]
            outside = (x | y | z) >> 31
            target[i, 0], target[i, 1], target[i, 2] = z | outside, y | outside, x | outside


@kernel
def assign(
    points: Array, low: Array, size: Array, cells: Array, max_voxels: int, voxel_of: Array
) -> tuple[Array, int, int]:
    """Number the voxels by first appearance, and write each point's into `voxel_of`, (N,) int32, or −1.

    Returns the voxels' cells with z, y and x packed in one number, the points outside the grid, and those
    that found no voxel left. The table is sized by the points. A grid that fits in it is its own index;
    a larger one is hashed.
    """
    width, most, bits = points.shape[1], min(points.shape[0], max_voxels), 4
    while 1 << bits < 3 * most:
        bits += 1
    cell_count = np.float64(cells[0]) * cells[1] * cells[2]
    is_dense = cell_count <= max(1 << bits, 4 * points.shape[0])
    table = np.zeros(int(cell_count) if is_dense else 1 << bits, np.uint32)  # voxel + 1, or 0 for none
    shift, wrap, one, columns, lines = (
        np.uint64(64 - bits),
        np.uint64((1 << bits) - 1),
        np.uint64(1),
        cells[0],
        cells[1],
    )
    voxel_keys = np.empty(most + 1, np.int64)
    grid, found = _tiled(width, low, size, cells), np.empty(_BLOCK * width, np.int32)
    rows = found.reshape((_BLOCK, width))
    keys, slots, inside = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint32)
    count = outside = refused = 0
    for first in range(0, points.shape[0], _BLOCK):
        target, kept = voxel_of[first : first + _BLOCK], np.uint64(0)
        _find_cells(points[first : first + _BLOCK], grid, found)
        for i in range(target.size):
            key = np.int64(rows[i, 2]) << 2 * AXIS_BITS | np.int64(rows[i, 1]) << AXIS_BITS | rows[i, 0]
            keys[kept], inside[kept], target[i] = key, i, -1
            kept += np.uint64(key >= 0)
        outside += target.size - np.int64(kept)  # type: ignore[assignment]
        for j in range(kept):
            key = keys[j]
            if is_dense:
                slots[j] = ((key >> 2 * AXIS_BITS) * lines + (key >> AXIS_BITS & _AXIS_MASK)) * columns + (
                    key & _AXIS_MASK
                )
            else:
                slots[j] = np.uint64(key) * _SPREAD >> shift
            prefetch(table, slots[j])
        for j in range(kept if not is_dense else np.uint64(0)):
            prefetch(voxel_keys, table[slots[j]])
        for j in range(kept):
            slot, key = slots[j], keys[j]
            entry = table[slot]
            while entry != 0 and not is_dense and voxel_keys[entry] != key:
                slot = (slot + one) & wrap
                entry = table[slot]
            if entry == 0:
                if count == most:
                    refused += 1
                    continue
                count += 1
                entry = np.uint32(count)
                table[slot], voxel_keys[entry] = entry, key
            target[inside[j]] = np.int32(entry) - 1
    return voxel_keys[1 : count + 1], outside, refused


@kernel
def scatter(points: Array, voxel_of: Array, keys: Array, features: Array, coords: Array, counts: Array) -> int:
    """Write all of `features`, (M, P, F), `counts`, (M,), and the last three columns of `coords`, as z, y, x.

    Returns the points that found their voxel full. With P = 0 nothing is stored, and counts have no cap.
    """
    room, width = features.shape[1], features.shape[2]
    flat, source, cells = features.reshape(features.size), points.reshape(points.size), coords[:, coords.shape[1] - 3 :]
    for voxel in range(keys.size):
        key, counts[voxel] = keys[voxel], 0
        cells[voxel, 0], cells[voxel, 1] = key >> 2 * AXIS_BITS, key >> AXIS_BITS & _AXIS_MASK
        cells[voxel, 2] = key & _AXIS_MASK
    placed, targets, origins = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint64)
    turned_away = cleared = 0
    for first in range(0, voxel_of.size, _BLOCK):
        block, kept, stored, newest = voxel_of[first : first + _BLOCK], np.uint64(0), np.uint64(0), cleared
        for i in range(block.size):
            placed[kept] = i
            kept += np.uint64(block[i] >= 0)
            newest = max(newest, block[i] + 1)
        # Voxels are numbered as they appear, so each is zeroed just before its first use, and is then in cache.
        fresh, cleared = flat[cleared * room * width : newest * room * width], newest
        for i in range(fresh.size):
            fresh[i] = 0
        for j in range(kept):
            own = np.uint32(block[placed[j]])
            place = counts[own]
            counts[own] = place + ((place < room) | (room == 0))
            targets[stored], origins[stored] = (own * room + place) * width, (first + placed[j]) * width
            prefetch(flat, targets[stored])
            stored += np.uint64(place < room)
        turned_away += np.int64(kept - stored) if room else 0  # type: ignore[assignment]
        for j in range(stored):
            to, origin = targets[j], origins[j]
            if width == 4:  # a constant width is unrolled
                for column in range(4):
                    flat[to + np.uint64(column)] = source[origin + np.uint64(column)]
            else:
                for column in range(width):
                    flat[to + np.uint64(column)] = source[origin + np.uint64(column)]
    return turned_away

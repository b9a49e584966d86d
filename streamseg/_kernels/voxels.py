"""First-come voxelization. Cell arithmetic is mmcv's, in the points' own float type, to the last bit.

Points go through in blocks, in short passes: a pass without branches finds the addresses and asks for
their cache lines, and the next one uses them.
"""

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.lanes import INT32, INT64, Lanes, Memory, Variables, inline, joined, loop, when
from streamseg._kernels.memory import prefetch
from streamseg._typing import Array

AXIS_BITS = 21
_AXIS_MASK = (1 << AXIS_BITS) - 1
SPREAD = np.uint64(0x9E3779B97F4A7C15)
_BLOCK, _GROUP = 256, 16


@inline()
def _find_keys(
    points: Memory, first: Lanes, count: Lanes, width: Lanes, low: Memory, size: Memory, cells: Memory, keys: Memory
) -> None:
    """Each point's cell, with z, y and x packed in one number, or −1. `keys` has room for whole groups."""
    with loop(0, count, _GROUP) as i:
        values, at = Variables([points[0].spread(4 * _GROUP)]), (first + i) * width
        is_plain = width.equals(4) & (i + (_GROUP - 1) < count)
        with when(is_plain):
            values.set([points.load(at, 4 * _GROUP)])
        with when(is_plain ^ 1):
            starts = ((first + (i + n).at_most(count - 1)) * width for n in range(_GROUP))
            values.set([joined(points.load(start, 3).picked([0, 1, 2, 2]) for start in starts)])
        for line in range(0, 4 * _GROUP, 16):
            points.prefetch(at + width * _BLOCK + line)
        (rows,), found, checks = values, [], []
        for axis in range(3):
            origin, side = (array[axis].cast("fpext", rows.element) for array in (low, size))
            cell = ((rows.picked(range(axis, 4 * _GROUP, 4)) - origin) / side).call("floor")
            checks.append((cell > -1) & (cell < cells[axis].cast("sitofp", rows.element)))
            found.append(cell.where(checks[-1], 0).cast("fptosi", INT32).cast("zext", INT64) << AXIS_BITS * axis)
        keys.store(i, (found[0] | found[1] | found[2]).where(checks[0] & checks[1] & checks[2], -1))


@inline()
def _copy_four(source: Memory, origin: Lanes, target: Memory, to: Lanes) -> None:
    target.store(to, source.load(origin, 4))


@kernel
def point_cells(points: Array, low: Array, size: Array, cells: Array, out: Array) -> None:
    """Write each point's (z, y, x) into `out`, (N, 3) int32; all −1 outside the grid."""
    keys = np.empty(_BLOCK, np.int64)
    for first in range(0, points.shape[0], _BLOCK):
        target = out[first : first + _BLOCK]
        _find_keys(points, first, len(target), points.shape[1], low, size, cells, keys)
        for i in range(len(target)):
            for axis in range(3):
                target[i, 2 - axis] = keys[i] >> AXIS_BITS * axis & _AXIS_MASK | keys[i] >> 63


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
    shift, wrap, one = np.uint64(64 - bits), np.uint64((1 << bits) - 1), np.uint64(1)
    columns, layer = np.uint32(cells[0]), np.uint32(cells[0] * cells[1])
    voxel_keys = np.empty(most + 1, np.int64)
    keys, slots, inside = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint32)
    count = outside = refused = 0
    for first in range(0, points.shape[0], _BLOCK):
        target, kept = voxel_of[first : first + _BLOCK], np.uint64(0)
        _find_keys(points, first, target.size, width, low, size, cells, keys)
        for i in range(target.size):
            key, target[i] = keys[i], -1
            if is_dense:
                slots[i] = np.uint32(key >> 2 * AXIS_BITS) * layer + np.uint32(key >> AXIS_BITS & _AXIS_MASK) * columns
                slots[i] += np.uint64(key & _AXIS_MASK)
            else:
                slots[i] = np.uint64(key) * SPREAD >> shift
        for i in range(target.size):
            prefetch(table, slots[i] if keys[i] >= 0 else np.uint64(0))
            inside[kept] = i
            kept += np.uint64(keys[i] >= 0)
        outside += target.size - np.int64(kept)  # type: ignore[assignment]
        for j in range(kept if not is_dense else np.uint64(0)):
            prefetch(voxel_keys, table[slots[inside[j]]])
        for j in range(kept):
            slot, key = slots[inside[j]], keys[inside[j]]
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
    cap = room or voxel_of.size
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
            counts[own] = place + (place < cap)
            targets[stored], origins[stored] = (own * room + place) * width, (first + placed[j]) * width
            prefetch(flat, targets[stored])
            prefetch(source, origins[stored])
            stored += np.uint64(place < room)
        turned_away += np.int64(kept - stored) if room else 0  # type: ignore[assignment]
        for j in range(stored):
            to, origin = targets[j], origins[j]
            if width == 4:
                _copy_four(source, origin, flat, to)
            else:
                for column in range(width):
                    flat[to + np.uint64(column)] = source[origin + np.uint64(column)]
    return turned_away

"""First-come voxelization. Cell arithmetic is mmcv's, in the points' own float type, to the last bit.

Points go through in blocks, in short passes without branches that depend on the data: one pass finds the addresses and
asks for their cache lines, and the next one uses them.
"""

import numpy as np
from llvmlite import ir
from numba.core import types

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.flagged import GROUP, SET_BITS, append_flagged
from streamseg._kernels.lanes import INT32, INT64, Lanes, Memory, Variables, inline, joined, loop, when
from streamseg._kernels.memory import prefetch
from streamseg._typing import Array

AXIS_BITS = 21
_AXIS_MASK = (1 << AXIS_BITS) - 1
_BLOCK, _AHEAD = 256, 32
_SPREAD = 0x9E3779B1


@inline()
def _find_cells(
    points: Memory, first: Lanes, count: Lanes, width: Lanes, low: Memory, size: Memory, cells: Memory, found: Memory
) -> None:
    """Write each point's x, y and z cell into the rows of `found`, (3, _BLOCK) int32; all −1 outside the grid."""
    element, last = points.element, (first + count - 1) * width
    origins, sides = ([array[axis].cast("fpext", element) for axis in range(3)] for array in (low, size))
    ends = [cells[axis].cast("sitofp", element) for axis in range(3)]
    with loop(0, count, GROUP) as i:
        values, at = Variables([origins[0].spread(4 * GROUP)]), (first + i) * width
        is_plain = width.equals(4) & (i + (GROUP - 1) < count)
        with when(is_plain):
            values.set([points.load(at, 4 * GROUP)])
        with when(is_plain ^ 1):
            starts = ((at + width * n).at_most(last) for n in range(GROUP))
            values.set([joined(points.load(start, 3).picked([0, 1, 2, 2]) for start in starts)])
        for line in range(0, 4 * GROUP, 16):
            points.prefetch(at + width * _BLOCK + line)
        (rows,) = values
        places = [(rows.picked(range(axis, 4 * GROUP, 4)) - origins[axis]) / sides[axis] for axis in range(3)]
        x, y, z = (((place < 0) ^ 1) & (place < end) for place, end in zip(places, ends, strict=True))
        for axis, place in enumerate(places):
            found.store(i + axis * _BLOCK, place.cast("fptosi", INT32).where(x & y & z, -1))


@inline(types.int64)
def _tag_cells(
    found: Memory, count: Lanes, y_step: Lanes, z_step: Lanes, bits: Memory, tags: Memory, inside: Memory
) -> Lanes:
    """Write a 32-bit tag for each cell, and list the points that have one. Returns their number."""
    kept, steps = Variables([count.filled(0)]), [step.cast("trunc", INT32) for step in (y_step, z_step)]
    with loop(0, count, GROUP) as i:
        x, y, z = (found.load(i + axis * _BLOCK, GROUP) for axis in range(3))
        tags.store(i, (x + y * steps[0] + z * steps[1]) * (_SPREAD - (1 << 32)))
        kept.set([append_flagged(x > -1, i, bits, inside, *kept)])
    return next(iter(kept))


@inline(types.int64)
def _list_marked(marks: Memory, count: Lanes, bits: Memory, places: Memory) -> Lanes:
    """List the places of those among `count` int32 `marks` that are not negative. Returns their number."""
    kept, whole = Variables([count.filled(0)]), count & -GROUP
    with loop(0, whole, GROUP) as i:
        kept.set([append_flagged(marks.load(i, GROUP) > -1, i, bits, places, *kept)])
    with loop(whole, count) as i:
        (known,) = kept
        places.store(known, i.cast("trunc", INT32))
        kept.set([known + (marks[i] > -1).cast("zext", INT64)])
    return next(iter(kept))


@inline()
def _copy_four(source: Memory, origin: Lanes, target: Memory, to: Lanes) -> None:
    target.store(to, source.load(origin, 4))


@row_helper
def _key(found: Array, i: int) -> int:
    return np.int64(found[2, i]) << 2 * AXIS_BITS | np.int64(found[1, i]) << AXIS_BITS | found[0, i]  # type: ignore[no-any-return]


def _opaque(value: Lanes) -> Lanes:
    """The same number, of which the compiler knows nothing. It would turn a mask that it can see into a branch."""
    kind = ir.FunctionType(value.element, [value.element])
    return Lanes(value.builder, value.builder.asm(kind, "", "=r,0", [value.value], False))


@inline(types.int64)
def _first_slot(table: Memory, tag: Lanes) -> Lanes:
    return tag * (table.size >> 1) >> 32


@inline(types.boolean)
def _is_anothers(table: Memory, slot: Lanes, tag: Lanes) -> Lanes:
    """Whether `slot` is taken, under another tag. It is one test, since whether it is taken cannot be predicted."""
    is_taken = _opaque((table[slot * 2] * -1) >> 31)
    return ((table[slot * 2 + 1] ^ tag.cast("trunc", INT32)) & is_taken).equals(0) ^ 1


@inline(types.int64)
def _enter(table: Memory, slot: Lanes, tag: Lanes, count: Lanes, most: Lanes, voxel_of: Memory, at: Lanes) -> Lanes:
    """Give the point `at` the voxel in `slot`. An empty one gets the next, until there are `most`: that returns −1."""
    known = table[slot * 2].cast("zext", INT64)
    is_new = _opaque(((known - 1) & (count - most)) >> 63)
    voxel = (known | (count + 1) & is_new).cast("trunc", INT32)
    table.store(slot * 2, voxel)
    table.store(slot * 2 + 1, tag.cast("trunc", INT32))
    voxel_of.store(at, voxel - 1)
    return is_new


@row_helper
def _enter_by_tags(
    table: Array, tags: Array, inside: Array, count: int, most: int, voxel_of: Array, marks: Array
) -> int:
    """Enter a block's points `inside`, mark with 0 those that begin a voxel, and return the new count of voxels."""
    for j in range(inside.size):
        prefetch(table, 2 * _first_slot(table, tags[inside[np.uint64(min(j + _AHEAD, inside.size - 1))]]))
        at = inside[j]
        tag = tags[at]
        slot = _first_slot(table, tag)
        while _is_anothers(table, slot, tag):
            slot = slot + 1 if slot + 1 < len(table) else 0
        is_new = _enter(table, slot, tag, count, most, voxel_of, at)
        marks[j], count = ~is_new, count - is_new
    return count


@row_helper
def _enter_by_keys(
    table: Array,
    tags: Array,
    inside: Array,
    count: int,
    most: int,
    voxel_of: Array,
    found: Array,
    keys: Array,
) -> int:
    """Likewise where two cells may share a tag. It writes the new voxels' `keys` itself."""
    for j, at in enumerate(inside):
        prefetch(table, 2 * _first_slot(table, tags[inside[np.uint64(min(j + _AHEAD, inside.size - 1))]]))
        slot, key = _first_slot(table, tags[at]), _key(found, at)
        while table[slot, 0] != 0 and (table[slot, 1] != tags[at] or keys[table[slot, 0]] != key):
            slot = slot + 1 if slot + 1 < len(table) else 0
        keys[count + 1] = key
        count -= _enter(table, slot, tags[at], count, most, voxel_of, at)
    return count


@kernel
def point_cells(points: Array, low: Array, size: Array, cells: Array, out: Array) -> None:
    """Write each point's (z, y, x) into `out`, (N, 3) int32; all −1 outside the grid."""
    found = np.empty((3, _BLOCK), np.int32)
    for first in range(0, points.shape[0], _BLOCK):
        target = out[first : first + _BLOCK]
        _find_cells(points, first, len(target), points.shape[1], low, size, cells, found)
        for i in range(len(target)):
            for axis in range(3):
                target[i, 2 - axis] = found[axis, i]


@kernel
def assign(
    points: Array, low: Array, size: Array, cells: Array, most: int, table: Array, voxel_of: Array
) -> tuple[Array, int, int]:
    """Number the voxels by first appearance, and write each point's into `voxel_of`, (N,) int32, or −1.

    Returns the voxels' cells with z, y and x packed in one number, the points outside the grid, and those
    that found none of the `most` voxels left. `table`, (over `most`, 2) uint32, is scratch. Each of its entries is a
    voxel + 1, or 0 for none, and its cell's tag. On a grid of up to 2³² cells, a tag names its cell.
    """
    width, entries = points.shape[1], table.reshape(table.size)
    for i in range(entries.size):
        entries[i] = 0
    is_exact = np.float64(cells[0]) * cells[1] * cells[2] <= 2.0**32
    y_step, z_step = (cells[0], cells[0] * cells[1]) if is_exact else (0x2C1B3C6D, 0x297A2D39)
    keys = np.empty(most + 2, np.int64)
    found, tags = np.empty((3, _BLOCK), np.int32), np.empty(_BLOCK, np.uint32)
    inside, firsts = np.empty(_BLOCK + GROUP, np.uint32), np.empty(_BLOCK + GROUP, np.uint32)
    marks = np.empty(_BLOCK, np.int32)
    count = outside = refused = most - most  # with a literal 0, Numba would compile each helper twice
    for first in range(0, points.shape[0], _BLOCK):
        length = min(_BLOCK, points.shape[0] - first)
        _find_cells(points, first, length, width, low, size, cells, found)
        for i in range(length, length + -length % GROUP):
            found[0, i] = -1
        kept, before = _tag_cells(found, length, y_step, z_step, SET_BITS, tags, inside), count
        outside += length - kept
        for j in range(min(kept, _AHEAD)):
            prefetch(table, 2 * _first_slot(table, tags[inside[j]]))
        target = voxel_of[first : first + length]
        for i in range(length):
            target[i] = -1
        if is_exact:
            count = _enter_by_tags(table, tags, inside[:kept], count, most, target, marks)
            for j in range(_list_marked(marks, kept, SET_BITS, firsts)):
                keys[np.uint64(before + 1 + j)] = _key(found, inside[firsts[j]])
        else:
            count = _enter_by_keys(table, tags, inside[:kept], count, most, target, found, keys)
        if count == most:
            for i in range(length):
                refused += target[i] < 0
            refused -= length - kept
    return keys[1 : count + 1], outside, refused


@kernel
def scatter(
    points: Array, voxel_of: Array, keys: Array, features: Array, coords: Array, counts: Array, offset: int
) -> int:
    """Write all of `features`, (M, P, F), `counts`, (M,), and the last three columns of `coords`, as z, y, x.

    Returns the points that found their voxel full. With P = 0 nothing is stored, and counts have no cap. In the end
    `offset` is added to the voxels in `voxel_of`.
    """
    room, width, z_column = np.uint64(features.shape[1]), np.uint64(features.shape[2]), coords.shape[1] - 3
    flat, source, cells = features.reshape(features.size), points.reshape(points.size), coords.reshape(coords.size)
    for voxel in range(keys.size):
        key, at = keys[voxel], np.uint64(voxel * coords.shape[1] + z_column)
        cells[at], cells[at + np.uint64(1)] = key >> 2 * AXIS_BITS, key >> AXIS_BITS & _AXIS_MASK
        cells[at + np.uint64(2)] = key & _AXIS_MASK
    for voxel in range(keys.size):
        counts[voxel] = 0
    placed, fitting = np.empty(_BLOCK + GROUP, np.uint32), np.empty(_BLOCK + GROUP, np.uint32)
    targets, spare = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.int32)
    turned_away, cleared, row = 0, np.int32(0), features.shape[1] * features.shape[2]
    for first in range(0, voxel_of.size, _BLOCK):
        block, newest, origin = voxel_of[first : first + _BLOCK], np.int32(cleared - 1), np.uint64(first) * width
        kept = _list_marked(block, block.size, SET_BITS, placed)
        for i in range(block.size):
            newest = max(newest, block[i])
        # Voxels are numbered as they appear, so each is zeroed just before its first use, and is then in cache.
        fresh, cleared = flat[cleared * row : (newest + 1) * row], np.int32(newest + 1)
        for i in range(fresh.size):
            fresh[i] = 0
        for j in range(kept):
            own = np.uint32(block[placed[j]])
            place = np.uint32(counts[own])
            counts[own], targets[j], spare[j] = place + 1, (own * room + place) * width, np.int64(room) - 1 - place
            prefetch(flat, targets[j])
        stored = _list_marked(spare, kept, SET_BITS, fitting)
        turned_away += kept - stored if room else 0
        # Four values at a time. The last four of a row may overlap those before.
        for column in range(0, features.shape[2] if width > 3 else 0, 4):
            at = np.uint64(min(column, features.shape[2] - 4))
            for j in fitting[:stored]:
                _copy_four(source, origin + at + placed[j] * width, flat, targets[j] + at)
        for j in fitting[: stored if width == 3 else 0]:
            for axis in range(width):
                flat[targets[j] + axis] = source[origin + placed[j] * width + axis]
        for i in range(block.size if offset else 0):
            block[i] += offset if block[i] >= 0 else 0
    for voxel in range(keys.size if room else 0):
        counts[voxel] = min(counts[voxel], np.int32(room))
    return turned_away

"""First-come voxelization. Cell arithmetic is mmcv's, in the points' own float type, to the last bit.

Points go through in blocks, in short passes without branches that depend on the data: one pass finds the addresses and
asks for their cache lines, and the next one uses them. `grid` is (3, 3) float32: the lows, the voxel's size and the
number of cells, each as x, y, z.
"""

from llvmlite import ir
from numba.core import types

from streamseg._kernels.emitted import Buffer, Variable, as_long_as, emitted, folded, spans
from streamseg._kernels.lanes import INT32, INT64, LINE_BYTES, Lanes, loop, when
from streamseg._kernels.memory import STREAMED_BYTES
from streamseg._kernels.point_groups import BLOCK, GROUP, Listed, load_group

AXIS_BITS = 21
_AXIS_MASK = (1 << AXIS_BITS) - 1
_AHEAD = 32
_SPREAD = 0x9E3779B1


def _cells(points: Buffer, first: Lanes, grid: list[Lanes]) -> tuple[list[Lanes], Lanes]:
    """A group's x, y and z cells, and which of them are in the grid."""
    for line in range(0, 4 * GROUP, 16):
        points.prefetch((first + BLOCK) * points.shape[1] + line)
    axes = load_group(points, lambda place: place, first, points.shape[0])
    places = [(axes[axis] - grid[axis]) / grid[3 + axis] for axis in range(3)]
    x, y, z = (((place < 0) ^ 1) & (place < end) for place, end in zip(places, grid[6:], strict=True))
    return [place.cast("fptosi", INT32).where(x & y & z, -1) for place in places], x & y & z


@emitted()
def point_cells(points: Buffer, grid: Buffer, out: Buffer) -> None:
    """Write each point's (z, y, x) into `out`, (N, 3) int32; all −1 outside the grid."""
    terms, found = [grid[n].cast("fpext", points.element) for n in range(9)], out.scratch(INT32, 3 * GROUP)
    with loop(0, points.shape[0], GROUP) as first:
        for axis, cells in enumerate(_cells(points, first, terms)[0]):
            found.store(axis * GROUP, cells)
        with loop(0, (points.shape[0] - first).at_most(GROUP)) as i:
            for axis in range(3):
                out.store((first + i) * 3 + (2 - axis), found[i + axis * GROUP])


def _opaque(value: Lanes) -> Lanes:
    """The same number, of which the compiler knows nothing. It would turn a mask that it can see into a branch."""
    kind = ir.FunctionType(value.element, [value.element])
    return Lanes(value.builder, value.builder.asm(kind, "", "=r,0", [value.value], False))


def _marked(marks: Buffer, count: Lanes) -> Listed:
    """The places of those among `count` int32 `marks`, at most a block, that are not negative."""
    listed = Listed(marks.scratch(INT32, BLOCK + GROUP))
    for i, lanes in spans(count, GROUP):
        listed.add(marks.load(i, lanes) > -1, i)
    return listed


def _assign(
    points: Buffer, grid: Buffer, table: Buffer, voxel_of: Buffer, keys: Buffer, are_tags_unique: bool
) -> Lanes:
    terms, most, slots = [grid[n].cast("fpext", points.element) for n in range(9)], keys.size - 2, table.shape[0]
    columns, rows = (grid[n].cast("fptosi", INT32) for n in (6, 7))
    y_step, z_step = (columns, columns * rows) if are_tags_unique else (0x2C1B3C6D, 0x297A2D39)
    found, tags, homes, marks = (table.scratch(INT32, planes * BLOCK) for planes in (3, 1, 1, 1))
    places = table.scratch(INT32, BLOCK + _AHEAD)
    count, outside, refused = (Variable(most.filled(0)) for _ in range(3))
    for memory in (table, places):
        memory.set_bytes(0, memory.size, 0)

    def key_of(at: Lanes) -> Lanes:
        x, y, z = (found[at + axis * BLOCK].cast("zext", INT64) for axis in range(3))
        return z << 2 * AXIS_BITS | y << AXIS_BITS | x

    def first_slot(at: Lanes) -> Lanes:
        return homes[at].cast("zext", INT64)

    def is_anothers(slot: Lanes, at: Lanes) -> Lanes:
        """Whether it is taken by another cell. It is one test, since whether it is taken cannot be predicted."""
        known, difference = table[slot * 2], table[slot * 2 + 1] ^ tags[at]
        if not are_tags_unique:
            difference |= (keys[known.cast("zext", INT64)].equals(key_of(at)) ^ 1).cast("zext", INT32)
        return (difference & _opaque((known * -1) >> 31)).equals(0) ^ 1

    with loop(0, voxel_of.size, BLOCK) as first:
        length, target = (voxel_of.size - first).at_most(BLOCK), voxel_of.from_index(first)
        inside, before = Listed(places), count.now
        with loop(0, length, GROUP) as i:
            (x, y, z), is_inside = _cells(points, first + i, terms)
            for axis, cells in enumerate((x, y, z)):
                found.store(i + axis * BLOCK, cells)
            tags.store(i, tag := (x + y * y_step + z * z_step) * _SPREAD)
            homes.store(i, (tag.cast("zext", INT64) * (slots & 0xFFFFFFFF) >> 32).cast("trunc", INT32))
            inside.add(is_inside, i, length)
        with loop(0, inside.count.at_most(_AHEAD)) as j:
            table.prefetch(first_slot(inside[j]) * 2)
        target.set_bytes(0, length, 0xFF)
        with loop(0, inside.count) as j:
            table.prefetch(first_slot(inside[j + _AHEAD]) * 2)  # past the end, a place from before
            at = inside[j]
            slot = Variable(first_slot(at))
            with as_long_as(lambda: is_anothers(slot.now, at)):
                slot.now = (slot.now + 1).where(slot.now + 1 < slots, 0)
            # An empty slot gets the next voxel, until there are `most`. `is_new` is then −1.
            known, tag = table[slot.now * 2].cast("zext", INT64), tags[at]
            is_new = _opaque(((known - 1) & (count.now - most)) >> 63)
            voxel = (known | (count.now + 1) & is_new).cast("trunc", INT32)
            table.store(slot.now * 2, voxel)
            table.store(slot.now * 2 + 1, tag)
            target.store(at, voxel - 1)
            if are_tags_unique:
                marks.store(j, is_new.cast("trunc", INT32) ^ -1)
            else:
                keys.store(count.now + 1, key_of(at))
            count.now -= is_new
            refused.now += voxel.equals(0).cast("zext", INT64)
        outside.now += length - inside.count
        if are_tags_unique:
            begun = _marked(marks, inside.count)
            with loop(0, begun.count) as j:
                keys.store(before + 1 + j, key_of(inside[begun[j]]))
    keys.store(0, outside.now)
    keys.store(most + 1, refused.now)
    return count.now


@emitted(types.int64)
def assign(points: Buffer, grid: Buffer, table: Buffer, voxel_of: Buffer, keys: Buffer) -> Lanes:
    """Number the voxels by first appearance, write each point's into `voxel_of`, (N,) int32, or −1, and count them.

    `keys` is (most + 2,) int64. It gets the number of points outside the grid; each voxel's cell, with z, y and x
    packed in one number; and in its last place the points that found none of the `most` voxels left. `table`,
    (over most, 2) uint32, is scratch. Each entry is a voxel + 1, or 0 for none, and its cell's 32-bit tag. The grid
    has at most 2³² cells, so that a tag names its cell.
    """
    return _assign(points, grid, table, voxel_of, keys, are_tags_unique=True)


@emitted(types.int64)
def assign_on_any_grid(points: Buffer, grid: Buffer, table: Buffer, voxel_of: Buffer, keys: Buffer) -> Lanes:
    """Like `assign`, where two cells may share a tag."""
    return _assign(points, grid, table, voxel_of, keys, are_tags_unique=False)


def _clear_voxels(features: Buffer, first: Lanes, end: Lanes) -> None:
    """Most of a large voxel stays zero. All but its first line then bypasses the cache, which it would only flood."""
    size, line = features.shape[1] * features.shape[2], LINE_BYTES // features.itemsize
    is_streamed = Variable(
        (size > 4 * line) & (size & line - 1).equals(0) & (features.size * features.itemsize > STREAMED_BYTES)
    )
    with when(is_streamed.now):
        is_streamed.now = features.to_next_line(0).equals(0)
    with when(is_streamed.now), loop(first * size, end * size, size) as start:
        features.store(start, zeros := Lanes(size.builder, features.element(0)).spread(line))
        with loop(line, size, line) as at:
            features.stream(start + at, zeros)
    features.set_bytes(first * size, ((end - first) * size).where(is_streamed.now ^ 1, 0), 0)


@emitted(types.int64)
def scatter(
    points: Buffer,
    voxel_of: Buffer,
    keys: Buffer,
    features: Buffer,
    coords: Buffer,
    counts: Buffer,
    sample: Lanes,
    offset: Lanes,
) -> Lanes:
    """Write all of `features`, (M, P, F), `counts`, (M,), and `coords`: (M, 3) as z, y, x, or (M, 4) after `sample`.

    Returns the points that found their voxel full. With P = 0 nothing is stored, and counts have no cap. In the end
    `offset` is added to the voxels in `voxel_of`.
    """
    _, room, width = features.shape
    with loop(0, keys.size) as voxel:
        key, at = keys[voxel], voxel * coords.shape[1]
        coords.store(at, sample.cast("trunc", INT32))
        for back in range(3):
            coords.store(at + coords.shape[1] - (1 + back), (key >> back * AXIS_BITS & _AXIS_MASK).cast("trunc", INT32))
    counts.set_bytes(0, keys.size, 0)
    targets, spare = counts.scratch(INT64, BLOCK), counts.scratch(INT32, BLOCK)
    turned_away, cleared = Variable(room.filled(0)), Variable(room.filled(0))
    with loop(0, voxel_of.size, BLOCK) as first:
        length, block = (voxel_of.size - first).at_most(BLOCK), voxel_of.from_index(first)
        placed, newest = _marked(block, length), Variable((cleared.now - 1).cast("trunc", INT32).spread(GROUP))
        for i, lanes in spans(length, GROUP):
            newest.now = newest.now.at_least(block.load(i, lanes))
        # Voxels are numbered as they appear, so each is zeroed just before its first use, and is then in cache.
        begun = folded(newest.now, Lanes.at_least).cast("sext", INT64) + 1
        _clear_voxels(features, cleared.now, begun)
        cleared.now = begun
        with loop(0, placed.count) as j:
            own = block[placed[j]].cast("zext", INT64)
            place = counts[own].cast("zext", INT64)
            counts.store(own, (place + 1).cast("trunc", INT32))
            targets.store(j, to := (own * room + place) * width)
            spare.store(j, (room - 1 - place).cast("trunc", INT32))
            features.prefetch(to)
        fitting = _marked(spare, placed.count)
        turned_away.now += placed.count - fitting.count
        for is_chosen, lanes in ((width > 3, 4), (width < 4, 3)):
            with when(is_chosen), loop(0, width, 4) as column:
                at = column.at_most(width - lanes)  # the last values of a row may overlap those before
                source, target = points.from_index(first * width + at), features.from_index(at)
                with loop(0, fitting.count) as j:
                    target.store(targets[fitting[j]], source.load(placed[fitting[j]] * width, lanes))
        for i, lanes in spans(length.where(offset > 0, 0), GROUP):
            voxels = block.load(i, lanes)
            block.store(i, (voxels + offset.cast("trunc", INT32)).where(voxels > -1, voxels))
    for i, lanes in spans(keys.size.where(room > 0, 0), GROUP):
        counts.store(i, counts.load(i, lanes).at_most(room.cast("trunc", INT32)))
    features.settle()
    return turned_away.now.where(room > 0, 0)

"""Points in groups of eight: loading them as one vector for each axis, and listing some without a branch."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from streamseg._kernels.emitted import Buffer, Variable
from streamseg._kernels.lanes import INT32, INT64, Lanes, Variables, joined, loop, when

GROUP, BLOCK = 8, 256
# For each byte, the places of its set bits, and then those of the others.
_SET_BITS = bytes(bit for byte in range(256) for want in (1, 0) for bit in range(GROUP) if byte >> bit & 1 == want)


def transposed(four: Sequence[Lanes]) -> list[Lanes]:
    """Each half of the four vectors is a 4 × 4 matrix."""
    lows, highs = (
        [a.picked([n + at for at in (0, 8, 1, 9, 4, 12, 5, 13)], b) for a, b in (four[:2], four[2:])] for n in (0, 2)
    )
    return [a.picked([n + at for at in (0, 1, 8, 9, 4, 5, 12, 13)], b) for a, b in (lows, highs) for n in (0, 2)]


def load_group(points: Buffer, row_of: Callable[[Lanes], Lanes], first: Lanes, end: Lanes) -> list[Lanes]:
    """x, y, z and any fourth column of the rows at the places from `first`. The last before `end` fills the group."""
    width = points.shape[1]
    pairs = Variables([Lanes(end.builder, points.element(0)).spread(GROUP)] * 4)
    is_plain = (width > 3) & (first + (GROUP - 1) < end)
    with when(is_plain):
        rows = [points.load(row_of(first + n) * width, 4) for n in range(GROUP)]
        pairs.set(joined(rows[n::4]) for n in range(4))
    with when(is_plain ^ 1):
        spare, fourth = points.scratch(points.element, 4 * GROUP), (width - 1).at_most(3)
        with loop(0, end.filled(GROUP)) as n:
            at = row_of((first + n).at_most(end - 1)) * width
            row = points.load(at, 3).picked([0, 1, 2, 2]).with_lane(3, points[at + fourth])
            spare.store((n & 3) * GROUP + (n & 4), row)
        pairs.set(spare.load(n * GROUP, GROUP) for n in range(4))
    return transposed(list(pairs))


class Listed:
    """A growing list of 32-bit `places`, which has room for a whole group more."""

    def __init__(self, places: Buffer) -> None:
        self._places, self._set_bits, self._count = places, places.table(_SET_BITS), Variable(places.size.filled(0))

    @property
    def count(self) -> Lanes:
        return self._count.now

    def __getitem__(self, index: Lanes) -> Lanes:
        return self._places[index].cast("zext", INT64)

    def add(self, flags: Lanes, first: Lanes, end: Lanes | None = None) -> None:
        """`first` + each true lane's number, if that is below `end`."""
        byte, count = flags.viewed(ir.IntType(flags.count)).cast("zext", INT64), self.count
        if end is not None:
            byte &= (byte.filled(1) << (end - first).at_most(GROUP)) - 1
        lanes = self._set_bits.load(byte * GROUP, flags.count).cast("zext", INT32)
        self._places.store(count, lanes + first.cast("trunc", INT32))
        self._count.now = count + byte.call("ctpop")

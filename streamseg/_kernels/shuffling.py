"""NumPy's `default_rng(seed).permutation(count)`, whose generator takes longer to start than a small cloud to shuffle.

Released recipes' voxels depend on this order: it must never change.
"""

from itertools import permutations

from llvmlite import ir

from streamseg._kernels.emitted import Buffer, Variable, as_long_as, emitted, shifted_down, spans
from streamseg._kernels.lanes import INT32, INT64, Lanes, joined, loop, when

_INT128 = ir.IntType(128)
_PCG_FACTOR = 0x2360ED051FC65DA44385DF649FCCF645
_WORDS = 512


class _Hash:
    """That of NumPy's `SeedSequence`, whose factor changes with each use."""

    def __init__(self, factor: int, growth: int) -> None:
        self._factor, self._growth = factor, growth

    def __call__(self, word: Lanes) -> Lanes:
        before, self._factor = self._factor, self._factor * self._growth & 0xFFFFFFFF
        return _folded((word ^ before) * self._factor)


def _folded(word: Lanes) -> Lanes:
    return word ^ shifted_down(word, 16)


def _seeded(seed: Buffer) -> tuple[Lanes, Lanes]:
    """PCG64's state and increment."""
    taking, giving = _Hash(0x43B0D7E5, 0x931E8875), _Hash(0x8B51F9DD, 0x58F38DED)
    pool = [taking(seed[n]) for n in range(4)]
    for source, target in permutations(range(4), 2):
        pool[target] = _folded(pool[target] * 0xCA01F9DD - taking(pool[source]) * 0x4973F715)
    words = [giving(word).spread(1) for word in pool * 2]
    start, stream = (joined(words[at + n] for n in (2, 3, 0, 1)).viewed(_INT128) for at in (0, 4))
    increment = stream << 1 | 1
    return (increment + start) * _PCG_FACTOR + increment, increment


@emitted()
def write_permutation(seed: Buffer, order: Buffer) -> None:
    """Fill `order`, int32. `seed` is four uint32, the lowest first.

    It is Fisher and Yates' shuffle, and rejects the words that NumPy does, but without a branch.
    """
    for i, lanes in spans(order.size, 8):
        start = i.cast("trunc", INT32).spread(lanes)
        order.store(i, start + Lanes(i.builder, start.value.type(list(range(lanes)))))
    first, increment = _seeded(seed)
    state, words, others = Variable(first), order.scratch(INT32, _WORDS), order.scratch(INT32, _WORDS)
    last, mask, used = (Variable(order.size.filled(start)) for start in (order.size - 1, 0xFFFFFFFF, _WORDS))
    with as_long_as(lambda: last.now > 0):
        with when(used.now.equals(_WORDS)), loop(0, used.now, 2) as i:
            state.now = state.now * _PCG_FACTOR + increment
            low, high = state.now.cast("trunc", INT64), (state.now >> 64).cast("trunc", INT64)
            words.store(i, (low ^ high).call("fshr", low ^ high, high >> 58).viewed(INT32, 2))
        # So many words cannot pass the place at which the mask shrinks.
        begin, top = used.now & _WORDS - 1, last.now
        used.now = (begin + (top - (mask.now >> 1)).at_least(0)).at_most(_WORDS)
        with loop(begin, used.now) as i:
            drawn = words[i].cast("zext", INT64) & mask.now
            others.store(last.now & _WORDS - 1, drawn.cast("trunc", INT32))
            is_rejected = Lanes(i.builder, i.builder.icmp_unsigned("<", last.now.value, drawn.value))
            last.now += is_rejected.cast("zext", INT64) - 1
        with loop(0, top - last.now) as n:
            other = others[top - n & _WORDS - 1].cast("zext", INT64)
            own = order[top - n]
            order.store(top - n, order[other])
            order.store(other, own)
        mask.now = mask.now.where(last.now > mask.now >> 1, mask.now >> 1)

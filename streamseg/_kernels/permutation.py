"""A keyed permutation that is computed entry by entry, so a shuffle needs no memory and no replay.

Stored loader state depends on these exact numbers: they must never change.
"""

import numpy as np

from streamseg._kernels.emitted import Buffer, Variable, as_long_as, emitted, shifted_down
from streamseg._kernels.lanes import Lanes, loop
from streamseg._typing import Array

_ROUNDS = 8
_GOLDEN, _MIX_A, _MIX_B = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def _mix(value: Lanes) -> Lanes:
    """SplitMix64's finaliser."""
    value = (value ^ shifted_down(value, 30)) * _MIX_A
    value = (value ^ shifted_down(value, 27)) * _MIX_B
    return value ^ shifted_down(value, 31)


@emitted(nogil=False)
def _permute(values: Buffer, length: Lanes, half: Lanes, key: Lanes) -> None:
    mask, round_keys = (half.filled(1) << half) - 1, [_mix(key + n * _GOLDEN % 2**64) for n in range(1, _ROUNDS + 1)]
    with loop(0, values.size) as i:
        value, is_outside = Variable(values[i]), Variable(i.equals(i))
        with as_long_as(lambda: is_outside.now):
            left, right = shifted_down(value.now, half), value.now & mask
            for round_key in round_keys:
                left, right = right, left ^ _mix(round_key ^ right) & mask
            value.now = left << half | right
            is_outside.now = (value.now < 0) | (value.now > length - 1)
        values.store(i, value.now)


def permute(positions: Array, length: int, key: int) -> Array:
    """Where each of `positions`, int64 in 0..length − 1, goes. `key` is below 2**63.

    A Feistel network permutes a range a little larger than `length`, and is applied again until the
    result falls inside. Halves of at least four bits keep small sets evenly shuffled.
    """
    _permute(values := np.array(positions, np.int64), length, max((int(length).bit_length() + 1) // 2, 4), key)
    return values

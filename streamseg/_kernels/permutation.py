"""A keyed permutation that is computed entry by entry, so a shuffle needs no memory and no replay.

Stored loader state depends on these exact numbers: they must never change.
"""

import numpy as np

from streamseg._kernels.compiler import brief_kernel, helper
from streamseg._typing import Array

_ROUNDS = 8
_GOLDEN, _MIX_A, _MIX_B = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@helper
def _mix(value: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    value = (value ^ value >> np.uint64(30)) * _MIX_A
    value = (value ^ value >> np.uint64(27)) * _MIX_B
    return value ^ value >> np.uint64(31)


@brief_kernel
def permute(positions: Array, length: int, key: int) -> Array:
    """Where each of `positions`, int64 in 0..length − 1, goes. `key` is below 2**63.

    A Feistel network permutes a range a little larger than `length`, and is applied again until the
    result falls inside. Halves of at least four bits keep small sets evenly shuffled.
    """
    bits = 4
    while 1 << 2 * bits <= length:
        bits += 1
    half, mask = np.uint64(bits), np.uint64((1 << bits) - 1)
    out = np.empty(positions.size, np.int64)
    for i in range(positions.size):
        value = np.uint64(positions[i])
        while True:
            left, right, round_key = value >> half, value & mask, np.uint64(key)
            for _ in range(_ROUNDS):
                round_key += _GOLDEN
                left, right = right, left ^ _mix(_mix(round_key) ^ right) & mask
            value = left << half | right
            if value < np.uint64(length):
                break
        out[i] = value
    return out

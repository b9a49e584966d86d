"""Keys for the plan's random choices. Stored loader state depends on them: they must never change."""

import hashlib

import numpy as np

from streamseg._typing import Array


def derive(*parts: int | str) -> int:
    """A key below 2**63 that depends on every part."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def fractions(numbers: Array, key: int) -> Array:
    """For each number, one that is uniform from 0 to 1, by SplitMix64."""
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    uniform: Array = ((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53
    return uniform

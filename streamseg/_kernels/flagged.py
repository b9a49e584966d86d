"""Listing the lanes in which a condition holds, without a branch."""

import numpy as np

from streamseg._kernels.lanes import INT8, INT32, INT64, Lanes, Memory

GROUP = 8
SET_BITS = np.array([sorted(range(GROUP), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint8)
"""For each byte, the places of its set bits, and then those of the others."""


def append_flagged(flags: Lanes, first: Lanes, set_bits: Memory, places: Memory, count: Lanes) -> Lanes:
    """Write `first` + each true lane's number after the `count` 32-bit `places`, which has room for a whole group.

    Returns their new count.
    """
    byte = flags.viewed(INT8).cast("zext", INT64)
    places.store(count, set_bits.load(byte * GROUP, GROUP).cast("zext", INT32) + first.cast("trunc", INT32))
    return count + byte.call("ctpop")

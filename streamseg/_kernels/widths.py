"""How plainly a run of float32 values repeats like a table of some width."""

import numpy as np

from streamseg._kernels.compiler import brief_kernel
from streamseg._kernels.curves import log2
from streamseg._kernels.lanes import Lanes, Memory, inline, loop
from streamseg._typing import Array

_GROUP = 8


@inline()
def _squash(values: Memory, count: Lanes) -> None:
    """arcsinh(10 x), or 0 for what is not finite."""
    with loop(0, count, _GROUP) as i:
        value = values.load(i, _GROUP)
        size = value.call("fabs")
        size = size.at_most(1e17).where(size < np.inf, 0) * 10
        squashed = log2(size + (size * size + 1).call("sqrt")) * float(np.log(2))
        values.store(i, squashed.call("copysign", value))


@inline()
def _add_up(values: Memory, count: Lanes, period: Lanes, sums: Memory) -> None:
    """`sums` gets the signed values' totals for each place in a period, then the magnitudes'."""
    with loop(0, count, period) as first, loop(0, period, _GROUP) as i:
        value = values.load(first + i, _GROUP)
        sums.store(i, sums.load(i, _GROUP) + value)
        sums.store(period + i, sums.load(period + i, _GROUP) + value.call("fabs"))


@brief_kernel
def column_contrasts(sample: Array, widths: Array) -> tuple[Array, float]:
    """For each of `widths`, the variance among its columns' means; and the variance among all values.

    Each is the sum of that of the squashed values and that of their magnitudes.
    """
    count, widest = sample.size, 1
    for width in widths:
        widest = max(widest, width)
    values = np.zeros(count + _GROUP * widest, np.float32)
    for i in range(count):
        values[i] = sample[i]
    _squash(values, count)
    contrasts, means = np.zeros(widths.size), np.zeros(2)
    for at, width in enumerate(widths):
        sums = np.zeros((2, _GROUP, width), np.float32)
        _add_up(values, count, _GROUP * width, sums)
        for kind in range(2):
            total = squares = means[kind] = 0.0
            for column in range(width):
                own = 0.0
                for part in range(_GROUP):
                    own += sums[kind, part, column]
                mean = own / ((count - column + width - 1) // width)
                total, squares, means[kind] = total + mean, squares + mean * mean, means[kind] + own / count
            contrasts[at] += squares / width - (total / width) ** 2
    squares = 0.0
    for i in range(count):
        squares += values[i] * values[i]
    return contrasts, 2 * squares / count - means[0] ** 2 - means[1] ** 2

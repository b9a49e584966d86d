"""How plainly a run of float32 values repeats like a table of some width."""

from collections.abc import Sequence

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
def _contrasts(values: Array, count: int, widths: Array, sums: Array, contrasts: Array) -> float:
    _squash(values, count)
    variance = 0.0
    for i in range(count):
        variance += 2 * values[i] * values[i]
    variance /= count
    for at in range(widths.size):
        width, contrasts[at] = widths[at], 0
        for i in range(2 * _GROUP * width):
            sums[i] = 0
        _add_up(values, count, _GROUP * width, sums)
        for first in range(0, 2 * _GROUP * width, _GROUP * width):
            total = means = squares = 0.0
            for column in range(width):
                own = 0.0
                for part in range(_GROUP):
                    own += sums[first + part * width + column]
                mean = own / ((count - column + width - 1) // width)
                total, means, squares = total + own / count, means + mean / width, squares + mean * mean / width
            contrasts[at] += squares - means * means
            variance -= total * total * (at == 0)
    return variance


def column_contrasts(sample: Array, widths: Sequence[int]) -> tuple[list[float], float]:
    """For each of `widths`, the variance among its columns' means; and the variance among all values.

    Each is the sum of that of the squashed values and that of their magnitudes.
    """
    period = _GROUP * max(widths)
    values, contrasts = np.zeros(len(sample) + period, np.float32), np.empty(len(widths))
    values[: len(sample)] = sample
    variance = _contrasts(values, len(sample), np.array(widths, np.int64), np.empty(2 * period, np.float32), contrasts)
    return contrasts.tolist(), variance

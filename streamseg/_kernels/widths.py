"""How plainly a run of float32 values repeats like a table of some width."""

from collections.abc import Sequence

import numpy as np
from numba.core import types

from streamseg._kernels.curves import log2
from streamseg._kernels.emitted import Buffer, Variable, emitted, folded, quotient
from streamseg._kernels.lanes import FLOAT64, Lanes, loop
from streamseg._typing import Array

_GROUP = 8


def _squashed(value: Lanes) -> Lanes:
    """arcsinh(10 x), or 0 for what is not finite."""
    size = value.call("fabs")
    size = size.at_most(1e17).where(size < np.inf, 0) * 10
    return (log2(size + (size * size + 1).call("sqrt")) * float(np.log(2))).call("copysign", value)


@emitted(types.float64, nogil=False)
def _contrasts(values: Buffer, count: Lanes, widths: Buffer, sums: Buffer, contrasts: Buffer) -> Lanes:
    size = count.cast("sitofp", FLOAT64)
    zero, totals = size.filled(0), [Variable(size.filled(0).spread(_GROUP)) for _ in range(3)]
    with loop(0, count, _GROUP) as i:
        values.store(i, value := _squashed(values.load(i, _GROUP)))
        wide = value.cast("fpext", FLOAT64)
        for total, part in zip(totals, (wide, wide.call("fabs"), wide * wide), strict=True):
            total.now += part
    with loop(0, widths.size) as at:
        width, contrast = widths[at], Variable(zero)
        period, columns = width * _GROUP, width.cast("sitofp", FLOAT64)
        with loop(0, period, _GROUP) as i:  # the signed values' totals for each place in a period, then the magnitudes'
            signed, magnitudes = (Variable(values.load(0, _GROUP).filled(0)) for _ in range(2))
            with loop(0, count, period) as first:
                value = values.load(first + i, _GROUP)
                signed.now, magnitudes.now = signed.now + value, magnitudes.now + value.call("fabs")
            sums.store(i, signed.now)
            sums.store(period + i, magnitudes.now)
        with loop(0, period * 2, period) as first:
            means, squares = Variable(zero), Variable(zero)
            with loop(0, width) as column:
                own = Variable(zero)
                with loop(column, period, width) as part:
                    own.now += sums[first + part].cast("fpext", FLOAT64)
                mean = own.now / quotient(count - column + width - 1, width).cast("sitofp", FLOAT64)
                means.now, squares.now = means.now + mean / columns, squares.now + mean * mean / columns
            contrast.now += squares.now - means.now * means.now
        contrasts.store(at, contrast.now)
    mean, magnitude, square = (folded(total.now, Lanes.__add__) / size for total in totals)
    return square * 2 - mean * mean - magnitude * magnitude


def column_contrasts(sample: Array, widths: Sequence[int]) -> tuple[list[float], float]:
    """For each of `widths`, the variance among its columns' means; and the variance among all values.

    Each is the sum of that of the squashed values and that of their magnitudes.
    """
    period = _GROUP * max(widths)
    values, contrasts = np.zeros(len(sample) + period, np.float32), np.empty(len(widths))
    values[: len(sample)] = sample
    variance = _contrasts(values, len(sample), np.array(widths, np.int64), np.empty(2 * period, np.float32), contrasts)
    return contrasts.tolist(), variance

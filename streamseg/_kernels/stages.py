"""The rest of a program from its first step that needs more than one pixel: a blur, or contrast about the mean."""

import math

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.finishing import WIDTH, as_floats, fill_span, finish_row, padded
from streamseg._kernels.lanes import INT32, INT64, Lanes, Memory, Variables, inline, loop
from streamseg._kernels.tones import BLUR, LEVELS, LUMA
from streamseg._typing import Array

SLACK = 2 * WIDTH
"""Elements that the planes need past their end."""


@row_helper
def reflected(index: int, size: int) -> int:
    """Mirrored about the edge pixels, as often as it takes."""
    if 0 <= index < size:
        return index
    index = abs(index) % max(2 * size - 2, 1)
    return index if index < size else 2 * size - 2 - index


@inline()
def _blur(
    source: Memory, at: Lanes, shifts: Memory, weights: Memory, radius: Lanes, count: Lanes, out: Memory, to: Lanes
) -> None:
    """`weights` are for the distances 0 to `radius`. `shifts` lead to the two neighbours at each, in pairs."""
    with loop(0, count, 2 * WIDTH) as x:
        total = Variables([as_floats(source.load(at + x, 2 * WIDTH), source, out.element) * weights[0]])
        with loop(1, radius + 1) as distance:
            a, b = (source.load(at + x + shifts[distance * 2 + side], 2 * WIDTH) for side in (0, 1))
            if a.is_integer and a.element.width < 32:
                a, b = (values.cast("sext" if source.is_signed else "zext", INT32) for values in (a, b))
                both = (a + b).cast("sitofp", out.element)
            else:
                both = as_floats(a, source, out.element) + as_floats(b, source, out.element)
            total.set(before + both * weights[distance] for before in total)
        out.store(to + x, *total)


@inline(types.int64)
def _sum_of_bytes(values: Memory, at: Lanes, count: Lanes) -> Lanes:
    """For a row. Only 8-bit images have their contrast changed."""
    if getattr(values.element, "width", 0) != 8:
        return count.filled(0)
    whole, totals = count & -WIDTH, Variables([count.filled(0).cast("trunc", INT32).spread(WIDTH)])
    with loop(0, whole, WIDTH) as x:
        totals.set(before + values.load(at + x, WIDTH).cast("zext", INT32) for before in totals)
    total = Variables([sum((next(iter(totals)).lane(n).cast("zext", INT64) for n in range(WIDTH)), count.filled(0))])
    with loop(whole, count) as x:
        total.set(before + values[at + x].cast("zext", INT64) for before in total)
    return next(iter(total))


@row_helper
def _mean_luma(planes: Array, channels: int, size: int) -> float:
    mean = 0.0
    for channel in range(channels):
        for start in range(0, size, 1 << 24):
            total = _sum_of_bytes(planes, channel * size + start, min(size - start, 1 << 24))
            mean += total / size * (LUMA[channel] if channels == 3 else 1.0)
    return mean


@row_helper
def _gaussian(sigma: float, weights: Array) -> int:
    """Returns the radius within which the weights count."""
    total, radius = -1.0, 0
    for k in range(weights.size):
        total += 2 * math.exp(-0.5 * (k / sigma) ** 2)
    for k in range(weights.size):
        weights[k] = math.exp(-0.5 * (k / sigma) ** 2) / total
        radius = k if weights[k] > 1e-7 else radius
    return radius


@kernel
def run_stage(
    planes: Array,
    shape: tuple[int, ...],
    tones: Array,
    factors: Array,
    like: Array,
    half: int,
    out: Array,
    planar: bool,
) -> None:
    """Run `tones`, of which the first alone is BLUR or CONTRAST, on flat `planes` of `shape`, (C, H, W).

    `tones` is overwritten. `like` has the type to compute in. The other arguments are those of `render`.
    """
    (channels, height, width), amount, is_blur = shape, np.float64(tones[0, 1]), tones[0, 0] == BLUR
    out_height, out_width = (out.shape[1], out.shape[2]) if planar else (out.shape[0], out.shape[1])
    plane, pixel = (out_height * out_width, 1) if planar else (1, channels)
    weights, one = np.empty(2 * math.ceil(1.5 * amount) + 1 if is_blur else 1, like.dtype), np.empty(1, like.dtype)
    radius, pitch, one[0] = _gaussian(amount if is_blur else 1.0, weights), padded(width, 2 * WIDTH), 1
    if not is_blur:
        tones[0, 0], tones[0, 2] = LEVELS, (1 - amount) * _mean_luma(planes, channels, height * width)
    pointwise = tones[1 if is_blur else 0 :]
    line, wide = np.empty(channels * pitch, like.dtype), np.empty(pitch + 2 * radius, like.dtype)
    down, across = np.empty(2 * radius + 2, np.int64), np.empty(2 * radius + 2, np.int64)
    spare, zeros = np.empty(line.size, out.dtype), np.empty(channels, out.dtype)
    for channel in range(channels):
        zeros[channel] = 0
    for k in range(radius + 1):
        across[2 * k], across[2 * k + 1], wide[pitch + radius + k - 1] = -k, k, 0
    for y in range(out_height):
        if y < height:
            for k in range(down.size):
                down[k] = (reflected(y + across[k], height) - y) * width
            for channel in range(channels):
                target, to = (wide, radius) if radius else (line, channel * pitch)
                _blur(planes, (channel * height + y) * width, down, weights, radius, width, target, to)
                for k in range(1, radius + 1):
                    wide[radius - k] = wide[radius + reflected(-k, width)]
                    wide[radius + width - 1 + k] = wide[radius + reflected(width - 1 + k, width)]
                if radius:
                    _blur(wide, radius, across, weights, radius, width, line, channel * pitch)
            at, step = y * out_width * pixel, out_width * pixel
            finish_row(
                line,
                across,
                one,
                1,
                pitch,
                width,
                channels,
                False,
                pointwise,
                factors,
                half,
                spare,
                out,
                at,
                plane,
                step,
            )
        fill_span(out, planar, y, width if y < height else 0, out_width, zeros)

"""The rest of a program from its first step that needs more than one pixel: a blur, or contrast about the mean."""

import math

import numpy as np

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.render import fill_span, store_line
from streamseg._kernels.tones import BLUR, CONTRAST, LEVELS, LUMA, run_tones
from streamseg._typing import Array


@row_helper
def _reflected(index: int, size: int) -> int:
    """Mirrored about the edge pixels, as often as it takes."""
    if 0 <= index < size:
        return index
    index = abs(index) % max(2 * size - 2, 1)
    return index if index < size else 2 * size - 2 - index


@row_helper
def _add_pairs(total: Array, near: float, a: Array, b: Array, far: float, c: Array, d: Array) -> None:
    """Two distances at a time, which halves the passes over `total`."""
    kind = total.dtype.type
    for x in range(total.size):
        total[x] += near * (kind(a[x]) + kind(b[x])) + far * (kind(c[x]) + kind(d[x]))


@row_helper
def _blur_row(plane: Array, y: int, weights: Array, wide: Array, out: Array) -> None:
    """`weights` are for distances 0, 1, …, up to an even one. `wide` is scratch for a row and both margins."""
    (height, width), radius, own = plane.shape, weights.size - 1, weights[0]
    middle, row = wide[radius : radius + width], plane[y]
    for x in range(width):
        middle[x] = own * middle.dtype.type(row[x])
    for k in range(1, radius, 2):
        a, b = plane[_reflected(y - k, height)], plane[_reflected(y + k, height)]
        c, d = plane[_reflected(y - k - 1, height)], plane[_reflected(y + k + 1, height)]
        _add_pairs(middle, weights[k], a, b, weights[k + 1], c, d)
    for k in range(1, radius + 1):
        wide[radius - k] = middle[_reflected(-k, width)]
        wide[radius + width - 1 + k] = middle[_reflected(width - 1 + k, width)]
    for x in range(width):
        out[x] = own * middle[x]
    for k in range(1, radius, 2):
        a, b, c, d = wide[radius - k :], wide[radius + k :], wide[radius - k - 1 :], wide[radius + k + 1 :]
        _add_pairs(out, weights[k], a, b, weights[k + 1], c, d)


@row_helper
def _gaussian(sigma: float, weights: Array) -> None:
    total = -1.0
    for k in range(weights.size):
        total += 2 * math.exp(-0.5 * (k / sigma) ** 2)
    for k in range(weights.size):
        weight = math.exp(-0.5 * (k / sigma) ** 2) / total
        weights[k] = weight if weight > 1e-30 else 0  # subnormal numbers are slow


@row_helper
def _mean_luma(planes: Array) -> float:
    mean = 0.0
    for channel in range(len(planes)):
        values, total = planes[channel].reshape(planes[0].size), np.int64(0)
        for x in range(values.size):
            total += np.int64(values[x])
        mean += total / values.size * (LUMA[channel] if len(planes) == 3 else 1.0)
    return mean


@row_helper
def _run_stage(
    planes: Array, weights: Array, tones: Array, factors: Array, wide: Array, line: Array, out: Array, planar: bool
) -> None:
    for y in range(planes.shape[1]):
        for channel in range(len(planes)):
            values, row = line[channel], planes[channel, y]
            if weights.size:
                _blur_row(planes[channel], y, weights, wide, values)
            else:
                for x in range(row.size):
                    values[x] = row[x]
        run_tones(tones, line, line.reshape(line.size))
        store_line(out, planar, y, 0 * y, line, factors)


@kernel
def run_stages(planes: Array, tones: Array, factors: Array, zero: Array, out: Array, planar: bool) -> None:
    """Run `tones`, which begins with BLUR or CONTRAST, on `planes`, (C, H, W). Both are overwritten.

    `zero` is (C,) zeros of the type to compute in. The other arguments are those of `render`.
    """
    channels, height, width = planes.shape
    line, unchanged = np.empty((channels, width), zero.dtype), np.empty_like(factors)
    for channel in range(channels):
        unchanged[0, channel], unchanged[1, channel] = 0, 1
    start = 0
    while start < len(tones):
        stop, amount = start + 1, tones[start, 1]
        while stop < len(tones) and tones[stop, 0] != BLUR and tones[stop, 0] != CONTRAST:
            stop += 1
        is_blur = tones[start, 0] == BLUR
        weights = np.empty(2 * math.ceil(1.5 * amount) + 1 if is_blur else 0, zero.dtype)
        wide = np.empty(width + 2 * weights.size, zero.dtype)
        if is_blur:
            _gaussian(amount, weights)
        else:
            tones[start, 0], tones[start, 2] = LEVELS, (1 - amount) * _mean_luma(planes)
        pointwise = tones[start + is_blur : stop]
        if stop == len(tones):
            _run_stage(planes, weights, pointwise, factors, wide, line, out, planar)
        else:
            target = np.empty_like(planes) if is_blur else planes
            _run_stage(planes, weights, pointwise, unchanged, wide, line, target, stop > 0)
            planes = target
        start = stop
    out_height, out_width = (out.shape[1], out.shape[2]) if planar else (out.shape[0], out.shape[1])
    for y in range(out_height if (height, width) != (out_height, out_width) else 0):
        fill_span(out, planar, y, width if y < height else 0, out_width, zero)

"""Affine warps. `inverse`, (2, 3) float64, takes an output point (x, y, 1) to the input; pixel i spans i to i + 1.

A pixel is padding if its centre falls outside the input. Both kernels share that rule, which OpenCV's warp,
with its blended edges, could not promise.
"""

import numpy as np

from streamseg._kernels.compiler import helper, kernel
from streamseg._typing import Array, Shape


@helper
def _source_point(inverse: Array, y: int, x: int) -> tuple[float, float]:
    return (
        inverse[1, 0] * (x + 0.5) + (inverse[1, 1] * (y + 0.5) + inverse[1, 2]),
        inverse[0, 0] * (x + 0.5) + (inverse[0, 1] * (y + 0.5) + inverse[0, 2]),
    )


@kernel
def trace_back(ys: Array, xs: Array, inverse: Array, rows: Array, columns: Array) -> None:
    """Take the (H, W) indices back through a warp, then through `rows` and `columns`. Padding is −1 in both."""
    for i in range(ys.shape[0]):
        for j in range(ys.shape[1]):
            row = column = -1
            if ys[i, j] >= 0 and xs[i, j] >= 0:
                v, u = _source_point(inverse, ys[i, j], xs[i, j])
                if 0 <= v < rows.size and 0 <= u < columns.size and min(rows[int(v)], columns[int(u)]) >= 0:
                    row, column = rows[int(v)], columns[int(u)]
            ys[i, j], xs[i, j] = row, column


@kernel
def warp(
    source: Array,
    corner: Shape,
    shape: Shape,
    small: Shape,
    inverse: Array,
    top: int,
    left: int,
    fill: Array,
    rounds: bool,
    out: Array,
) -> None:
    """Write the window of a bilinearly warped image of `shape` that starts at `top` and `left`.

    `source`, (h, w, C), is that image resized to `small`, from `corner` on, as far as the window reads it.
    """
    (height, width), channels = shape, source.shape[2]
    down_ratio, across_ratio = small[0] / height, small[1] / width
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            v, u = _source_point(inverse, top + y, left + x)
            if not (0 <= v < height and 0 <= u < width):
                for channel in range(channels):
                    out[y, x, channel] = fill[channel]
                continue
            v = min(max(v * down_ratio - 0.5, 0.0), small[0] - 1.0)
            u = min(max(u * across_ratio - 0.5, 0.0), small[1] - 1.0)
            y0, x0 = np.uint64(v), np.uint64(u)
            down, right = v - y0, u - x0
            y0, x0 = y0 - np.uint64(corner[0]), x0 - np.uint64(corner[1])
            y1, x1 = y0 + np.uint64(down > 0), x0 + np.uint64(right > 0)
            for channel in range(channels):
                upper = source[y0, x0, channel] * (1 - right) + source[y0, x1, channel] * right
                lower = source[y1, x0, channel] * (1 - right) + source[y1, x1, channel] * right
                value = upper * (1 - down) + lower * down
                out[y, x, channel] = np.rint(value) if rounds else value

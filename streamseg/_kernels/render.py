"""The fused renderer: resample, recolour, normalise and pad a window, a row at a time, while it is in cache."""

import numpy as np

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.memory import prefetch
from streamseg._kernels.resample import (
    blend_lines,
    copy_row,
    fill_taps,
    resample_rgb_row,
    resample_row,
    shrink_rgb_row,
    tap_count,
)
from streamseg._kernels.tones import run_tones
from streamseg._typing import Array


@row_helper
def _is_rgb8(source: Array) -> bool:
    return bool(source.shape[2] == 3 and source.itemsize == 1 and source.dtype.type(-1) > 0)


@row_helper
def fill_span(out: Array, planar: bool, y: int, start: int, stop: int, color: Array) -> None:
    for channel in range(color.size):
        value = color[channel]
        if planar:
            span = out[channel, y, start:stop]
            for x in range(span.size):
                span[x] = value
        else:
            for x in range(start, stop):
                out[y, x, channel] = value


@row_helper
def store_line(out: Array, planar: bool, y: int, left: int, line: Array, factors: Array) -> None:
    channels, count = line.shape
    if planar:
        for channel in range(channels):
            span, values = out[channel, y, left:], line[channel]
            mean, gain = factors[0, channel], factors[1, channel]
            for x in range(count):
                span[x] = (values[x] - mean) * gain
            following = (channel * out.shape[1] + y + 1) * out.shape[2] + left
            for x in range(0, count, 64 // out.itemsize):  # a batch's memory is cold
                prefetch(out, following + x)
        return
    pixels = out[y, left:]
    if channels == 3 and pixels.shape[1] == 3:  # a constant stride vectorises
        red, green, blue = line[0], line[1], line[2]
        span = pixels.reshape(pixels.size)
        mean_r, mean_g, mean_b = factors[0, 0], factors[0, 1], factors[0, 2]
        gain_r, gain_g, gain_b = factors[1, 0], factors[1, 1], factors[1, 2]
        for x in range(count):
            span[3 * x] = (red[x] - mean_r) * gain_r
            span[3 * x + 1] = (green[x] - mean_g) * gain_g
            span[3 * x + 2] = (blue[x] - mean_b) * gain_b
    else:
        for channel in range(channels):
            for x in range(count):
                pixels[x, channel] = (line[channel, x] - factors[0, channel]) * factors[1, channel]


@row_helper
def _render_rows(
    source: Array,
    rows: tuple[int, ...],
    columns: tuple[int, ...],
    taps: tuple[Array, ...],
    scratch: tuple[Array, ...],
    rounds: bool,
    tones: Array,
    factors: Array,
    fill: Array,
    out: Array,
    planar: bool,
) -> None:
    y_starts, y_weights, x_starts, x_weights, grouped_weights = taps
    ring, row_in_slot, words, line, zeros, mixed = scratch
    y_taps, channels, count = ring.shape
    visible_rows, top, height, left, width = rows[5], rows[6], rows[7], columns[6], columns[7]
    out_height, out_width = (out.shape[1], out.shape[2]) if planar else (out.shape[0], out.shape[1])
    is_copy = rows[1] == rows[2] and columns[1] == columns[2] and count > 0
    # Word loads run past a row's end, so the last rows take the plain path.
    rgb_rows = source.shape[0] - (2 if source.shape[1] == 1 else 1) if _is_rgb8(source) else 0
    flat_ring, flat_line = ring.reshape((y_taps, channels * count)), line.reshape(channels * count)
    for slot in range(y_taps):
        row_in_slot[slot] = -1
    origin = 0 * width  # a literal 0 would compile fill_span once more

    for y in range(out_height):
        own_width = width if y < height else 0
        if top <= y < top + visible_rows:
            first = y_starts[y - top]
            if is_copy:
                copy_row(source[first], x_starts[0], x_starts[count - 1], line)
            elif grouped_weights.size:
                shrink_rgb_row(source, first, y_weights, y - top, x_starts, grouped_weights, mixed, line)
            else:
                for row in range(first, first + y_taps):
                    slot = row % y_taps
                    if row_in_slot[slot] != row:
                        row_in_slot[slot] = row
                        if row < rgb_rows:
                            resample_rgb_row(source, row, x_starts, x_weights, words, ring[slot])
                        else:
                            resample_row(source, row, x_starts, x_weights, ring[slot])
                blend_lines(flat_ring, first, y_weights, y - top, rounds, flat_line)
            run_tones(tones, line, flat_line)
            store_line(out, planar, y, left, line, factors)
            if count < width:
                fill_span(out, planar, y, origin, left, fill)
                fill_span(out, planar, y, left + count, width, fill)
        else:
            fill_span(out, planar, y, origin, own_width, fill)
        if own_width < out_width:
            fill_span(out, planar, y, own_width, out_width, zeros[0])


@kernel
def render(
    source: Array,
    rows: tuple[int, ...],
    columns: tuple[int, ...],
    antialias: bool,
    cubic: bool,
    rounds: bool,
    tones: Array,
    factors: Array,
    fill: Array,
    out: Array,
    planar: bool,
) -> None:
    """Write every element of `out`. Ordinary stores are used: non-temporal ones measured slower.

    Args:
        source: (H, W, C), C-contiguous.
        rows, columns: The fields of a `_rendering.axis.Axis`.
        antialias: Whether the filter widens when shrinking.
        cubic: Whether it is bicubic and not bilinear.
        rounds: Whether resampled values are rounded to whole ones.
        tones: A program of `_kernels.tones`.
        factors: (2, C) float32: each value is stored as (value − factors[0]) × factors[1].
        fill: (C,), the colour of the image's own padding. Its float type is the one computed in.
        out: (C, H', W') if `planar`, else (H', W', C), C-contiguous. Beyond the image's size it gets zeros.
    """
    channels, visible_rows, count = source.shape[2], rows[5], columns[5]
    y_taps, x_taps = tap_count(rows[1], rows[2], antialias, cubic), tap_count(columns[1], columns[2], antialias, cubic)
    y_starts, y_weights = np.empty(visible_rows, np.int64), np.empty((y_taps, visible_rows), fill.dtype)
    x_starts, x_weights = np.empty(count, np.int64), np.zeros((x_taps + x_taps % 2, count), fill.dtype)
    fill_taps(rows, antialias, cubic, y_starts, y_weights)
    fill_taps(columns, antialias, cubic, x_starts, x_weights[:x_taps])
    ring, line = np.empty((y_taps, channels, count), fill.dtype), np.empty((channels, count), fill.dtype)
    is_shrunk_rgb = y_taps > 2 and _is_rgb8(source)
    grouped_weights = np.zeros((count if is_shrunk_rgb else 0, (x_taps + 3) // 4 * 4), np.float32)
    for x in range(len(grouped_weights)):
        for k in range(x_taps):
            grouped_weights[x, k] = x_weights[k, x]
    mixed = np.zeros(3 * (source.shape[1] + 4) if is_shrunk_rgb else 0, np.float32)
    zeros = np.zeros((1, channels), fill.dtype)
    scratch = ring, np.empty(y_taps, np.int64), np.empty(count, np.uint64), line, zeros, mixed
    taps = y_starts, y_weights, x_starts, x_weights, grouped_weights
    _render_rows(source, rows, columns, taps, scratch, rounds, tones, factors, fill, out, planar)

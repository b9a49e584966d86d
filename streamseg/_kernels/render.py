"""The fused renderer: resample, recolour, normalise and pad a window, a row at a time, while it is in cache."""

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.finishing import WIDTH, clear_lines, fill_span, finish_row, line_size, padded
from streamseg._kernels.resample import (
    ONE,
    OVERREAD,
    copy_rgb_row,
    fill_taps,
    make_whole,
    resample_rgb_row,
    resample_row,
    tap_count,
)
from streamseg._typing import Array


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
    half: int,
    out: Array,
    planar: bool,
) -> None:
    """Write every element of `out`. Stores that bypass the cache measured slower here, straight or from a row buffer.

    Args:
        source: (H, W, C), C-contiguous.
        rows, columns: The fields of a `_rendering.axis.Axis`.
        antialias: Whether the filter widens when shrinking.
        cubic: Whether it is bicubic and not bilinear.
        rounds: Whether resampled values are rounded to whole ones.
        tones, factors, half: See `finish_row`.
        fill: (C,), the colour of the image's own padding. Its float type is the one computed in.
        out: (C, H', W') if `planar`, else (H', W', C), C-contiguous. Beyond the image's size it gets zeros.
    """
    _, source_width, channels = source.shape
    count, left, width = columns[5], columns[6], columns[7]
    visible_rows, top, height = rows[5] if count else 0, rows[6], rows[7]
    out_height, out_width = (out.shape[1], out.shape[2]) if planar else (out.shape[0], out.shape[1])
    plane, pixel = (out_height * out_width, 1) if planar else (1, channels)
    pitch, stride = padded(count, WIDTH), source_width * channels

    y_taps, x_taps = tap_count(rows[1], rows[2], antialias, cubic), tap_count(columns[1], columns[2], antialias, cubic)
    y_starts, x_starts, offsets = (
        np.empty(padded(visible_rows, 4), np.int64),
        np.empty(pitch, np.int64),
        np.empty(pitch, np.int32),
    )
    y_weights, x_weights = np.empty(y_taps * y_starts.size, fill.dtype), np.empty(x_taps * pitch, fill.dtype)
    fill_taps(rows, antialias, cubic, y_starts, y_weights)
    fill_taps(columns, antialias, cubic, x_starts, x_weights)
    for x in range(pitch):
        x_starts[x] += columns[0]
        offsets[x] = 3 * x_starts[x]

    is_copy = channels == 3 and y_taps == x_taps == 1 and columns[1] == columns[2] and count >= WIDTH
    is_whole = source.itemsize == 1 and not is_copy
    pairs, size = np.empty(padded(x_taps, 4) * pitch, np.int16), line_size(channels, pitch)
    if is_whole:
        make_whole(x_weights, x_taps, pitch, pairs)
    last_in_vectors = -1  # they read past their pixels, which the array's last row may not allow
    if visible_rows and is_whole and channels == 3 and source.dtype.type(-1) > 0 and stride < 1 << 31:
        last_in_vectors = source.size - max(offsets[0], offsets[pitch - 1]) - 3 * x_taps - OVERREAD
    lines, spare = np.empty((1 + y_taps) * size, fill.dtype), np.empty(size, out.dtype)
    row_in_slot, starts, weights = np.empty(y_taps, np.int64), np.empty(y_taps, np.int64), np.empty(y_taps, fill.dtype)
    color, zeros = np.empty(channels, out.dtype), np.empty(channels, out.dtype)
    clear_lines(lines)
    for channel in range(channels):
        color[channel], zeros[channel] = fill[channel], 0
    for slot in range(y_taps):
        row_in_slot[slot] = -1
    origin = 0 * width  # a literal 0 would compile fill_span once more

    for y in range(out_height):
        own_width, drawn = width if y < height else 0, 0
        if top <= y < top + visible_rows:
            first, taps, drawn = rows[0] + y_starts[y - top], 0, count
            slot = first % y_taps
            for tap in range(y_taps):
                weight = y_weights[tap * y_starts.size + y - top]
                if weight != 0:
                    at, to = (first + tap) * stride, 0 if is_copy else (1 + slot) * size
                    starts[taps], weights[taps], taps = to, weight * (1 / ONE if is_whole else 1), taps + 1
                    if is_copy:
                        copy_rgb_row(source, at + 3 * x_starts[0], columns[4], count, pitch, lines)
                    elif row_in_slot[slot] != at:
                        row_in_slot[slot] = at
                        if at <= last_in_vectors:
                            resample_rgb_row(source, at, 2 * stride, offsets, pairs, x_taps, lines, to)
                        else:
                            resample_row(source, at, channels, x_starts, x_weights, x_taps, lines, to)
                slot = slot + 1 if slot + 1 < y_taps else 0
            at, step = (y * out_width + left) * pixel, out_width * pixel
            finish_row(
                lines,
                starts,
                weights,
                taps,
                pitch,
                count,
                channels,
                rounds,
                tones,
                factors,
                half,
                spare,
                out,
                at,
                plane,
                step,
            )
        if drawn < out_width:
            fill_span(out, planar, y, origin, min(left, own_width), color)
            fill_span(out, planar, y, left + drawn, own_width, color)
            fill_span(out, planar, y, own_width, out_width, zeros)

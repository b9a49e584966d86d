"""The fused renderer: resample, recolour, normalise and pad a window, a row at a time, while it is in cache."""

import numpy as np

from streamseg._kernels.compiler import kernel
from streamseg._kernels.finishing import WIDTH, fill_span, finish_row, padded
from streamseg._kernels.resample import (
    copy_rgb_row,
    fill_taps,
    mix_rows,
    resample_mixed_row,
    resample_rgb_row,
    resample_row,
    tap_count,
)
from streamseg._typing import Array

NARROWEST = WIDTH
"""An 8-bit colour source of this width and two rows takes the vector paths, whose ties may round the other way."""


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
    source_height, source_width, channels = source.shape
    count, left, width = columns[5], columns[6], columns[7]
    visible_rows, top, height = rows[5] if count else 0, rows[6], rows[7]
    out_height, out_width = (out.shape[1], out.shape[2]) if planar else (out.shape[0], out.shape[1])
    plane, pixel = (out_height * out_width, 1) if planar else (1, channels)
    pitch, stride = padded(count, WIDTH), source_width * channels

    y_taps, x_taps = tap_count(rows[1], rows[2], antialias, cubic), tap_count(columns[1], columns[2], antialias, cubic)
    y_starts, x_starts, offsets = (
        np.empty(padded(visible_rows, 4), np.int64),
        np.empty(pitch, np.int64),
        np.empty(pitch, np.int64),
    )
    y_weights, x_weights = np.empty(y_taps * y_starts.size, fill.dtype), np.empty((x_taps + 1) * pitch, fill.dtype)
    fill_taps(rows, antialias, cubic, y_starts, y_weights)
    fill_taps(columns, antialias, cubic, x_starts, x_weights)
    for x in range(pitch):
        x_starts[x] += columns[0]
        offsets[x], x_weights[x_taps * pitch + x] = 3 * x_starts[x], 0

    is_rgb8 = channels == 3 and source.itemsize == 1 and source.dtype.type(-1) > 0
    is_rgb8 = is_rgb8 and source_width >= NARROWEST and source_height > 1
    is_copy = channels == 3 and y_taps == x_taps == 1 and columns[1] == columns[2] and count >= WIDTH
    mixes_first = is_rgb8 and y_taps > 2  # which leaves fewer rows to gather from
    lines, mixed = np.empty(y_taps * channels * pitch, fill.dtype), np.empty(stride * mixes_first + 1, fill.dtype)
    row_in_slot, starts, weights = np.empty(y_taps, np.int64), np.empty(y_taps, np.int64), np.empty(y_taps, fill.dtype)
    spare, color, zeros = np.empty(3 * WIDTH, out.dtype), np.empty(channels, out.dtype), np.empty(channels, out.dtype)
    for channel in range(channels):
        color[channel], zeros[channel] = fill[channel], 0
    for slot in range(y_taps):
        row_in_slot[slot] = -1
    begin = end = 0
    origin = 0 * width  # a literal 0 would compile fill_span once more
    if visible_rows:
        begin = max(min(offsets[0], offsets[pitch - 1], stride - 2 * WIDTH), 0)
        end = max(max(offsets[0], offsets[pitch - 1]) + 3 * x_taps, begin + 2 * WIDTH)
        # What is read past the pixels is never shown, but a stray subnormal number there would be slow.
        mixed[end if mixes_first else 0] = 0
        for x in range(pitch - WIDTH, pitch):
            for channel in range(channels):
                lines[channel * pitch + x] = 0

    for y in range(out_height):
        own_width, drawn = width if y < height else 0, 0
        if top <= y < top + visible_rows:
            first, taps, drawn = rows[0] + y_starts[y - top], 0, count
            for tap in range(y_taps):
                weights[taps] = y_weights[tap * y_starts.size + y - top]
                if mixes_first or is_copy:
                    taps += 1
                elif weights[taps] != 0:
                    row, slot = first + tap, (first + tap) % y_taps
                    starts[taps], taps = slot * channels * pitch, taps + 1
                    if row_in_slot[slot] != row:
                        row_in_slot[slot], to = row, slot * channels * pitch
                        if is_rgb8:
                            resample_rgb_row(source, row * stride, stride, offsets, x_weights, x_taps, lines, to)
                        else:
                            resample_row(source, row * stride, channels, x_starts, x_weights, x_taps, lines, to)
            if mixes_first:
                mix_rows(source, first * stride + begin, stride, end - begin, weights, taps, mixed, begin)
                resample_mixed_row(mixed, offsets, x_weights, x_taps, lines)
                starts[0], weights[0], taps = 0, 1, 1
            elif is_copy:
                copy_rgb_row(source, first * stride + offsets[0], columns[4], count, pitch, lines)
                starts[0] = 0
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

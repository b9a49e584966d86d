"""Changes that need a pixel's neighbours, its place or a histogram. Each becomes a `Filter` through `partial`.

`white` is the image's full scale. OpenCV's convolutions and CLAHE take several times as long as these kernels, and its
colour conversions and CLAHE start threads, which only a setting of the whole process would prevent.
"""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from streamseg._kernels import histograms
from streamseg._kernels.convolution import convolve
from streamseg._kernels.noise import add_noise
from streamseg._rendering.box import Box, overlap, slices
from streamseg._rendering.filtered import Patch
from streamseg._typing import Array


@lru_cache(maxsize=32)
def _bounds(dtype: np.dtype[Any], white: float | None) -> Array:
    """0 and `white`, or else the type's own range, in the type to compute in."""
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    high = high if high < 2**53 or dtype.kind == "f" else np.nextafter(float(high), 0)
    is_short = dtype.itemsize <= 2 or dtype == np.float32
    return np.array((low, high) if white is None else (0, white), np.float32 if is_short else np.float64)


def _by_band(pixels: Array, change: Callable[[Array], Array]) -> Array:
    """Grey and RGB go through `change` whole, and other images one band at a time."""
    if pixels.shape[2] in (1, 3):
        return change(pixels).reshape(pixels.shape)
    return np.dstack([change(np.ascontiguousarray(band)) for band in np.dsplit(pixels, pixels.shape[2])])


def convolved(patch: Patch, weights: Array, white: float | None = None) -> Array:
    """`weights` are (size, size), or (size,) to run along both axes. The size is odd."""
    out, bounds, reach = np.empty_like(patch.pixels), _bounds(patch.pixels.dtype, white), len(weights) // 2
    weights = weights.astype(bounds.dtype)
    across, grid = (weights, weights[:, None]) if weights.ndim == 1 else (weights[0, :0], weights)
    is_used = grid != 0
    is_used[reach, grid.shape[1] // 2] |= not is_used.any()
    places = np.ascontiguousarray(np.argwhere(is_used) - (reach, grid.shape[1] // 2))
    convolve(patch.pixels, patch.padding, across, places, grid[is_used], reach, bounds, out)
    return out


def convolved_inside(patch: Patch, weights: Array, white: float) -> Array:
    """By (3, 3) weights, and the outermost pixels stay."""
    out, ends = convolved(patch, weights, white), [0, -1]
    out[ends], out[:, ends] = patch.pixels[ends], patch.pixels[:, ends]
    return out


def median(patch: Patch, size: int) -> Array:
    import cv2  # slow to import

    pixels = patch.pixels
    if pixels.dtype == np.uint8 or (size <= 5 and pixels.dtype in (np.uint16, np.int16)):
        return _by_band(pixels, lambda own: cv2.medianBlur(own, size))
    wide = np.pad(pixels, [(size // 2,) * 2] * 2 + [(0, 0)], "edge")
    rows, middle = np.lib.stride_tricks.sliding_window_view(wide, (size, size), (0, 1)), size * size // 2
    return np.array([np.partition(row.reshape(*row.shape[:2], -1), middle)[..., middle].copy() for row in rows])


def noisy(
    patch: Patch, seed: int, is_normal: bool, per_channel: bool, terms: tuple[float, float], white: float | None
) -> Array:
    """See `add_noise`."""
    out, bounds = np.empty_like(patch.pixels), _bounds(patch.pixels.dtype, white)
    add_noise(*patch, seed, is_normal, per_channel, np.array(terms, bounds.dtype), bounds, out)
    return out


def compressed(patch: Patch, quality: int) -> Array:
    """Through JPEG and back, for 8 bits."""

    def round_trip(pixels: Array) -> Array:
        file, is_rgb = io.BytesIO(), pixels.shape[2] == 3
        # simplejpeg's encoder rounds otherwise than the other libraries do.
        Image.fromarray(pixels if is_rgb else pixels[..., 0]).save(file, "JPEG", quality=quality)
        decoded: Array = simplejpeg.decode_jpeg(file.getvalue(), "RGB" if is_rgb else "GRAY")
        return decoded

    return _by_band(patch.pixels, round_trip)


def erased(
    patch: Patch, holes: tuple[Box, ...], fill: tuple[float, ...] | None, seed: int, white: float | None
) -> Array:
    """Without `fill`, holes get noise: uniform up to `white`, or standard normal without that."""
    out, (height, width, _) = patch.pixels.copy(), patch.pixels.shape
    for hole in holes:
        if box := overlap(hole, Box(patch.top, patch.left, patch.top + height, patch.left + width)):
            part = out[slices(box, patch.top, patch.left)]
            if fill is None:
                blank = Patch(np.full(part.shape, white is not None, part.dtype), box.top, box.left)
                blank.pixels.flags.writeable = False
                part[:] = noisy(blank, seed, white is None, True, (0, white or 1), white)
            else:
                part[0] = fill  # whole rows copy much faster than single pixels
                part[1:] = part[0]
    return out


def locally_equalized(patch: Patch, tiles: tuple[int, int], clip_limit: float, white: float) -> Array:
    def clahe(pixels: Array) -> Array:
        out = np.empty_like(pixels)
        pixels.flags.writeable = False  # one compiled form serves all
        histograms.clahe(pixels, patch.padding, *tiles, clip_limit, np.array([0, white], np.float32), out)
        return out

    return _by_band(patch.pixels, clahe)


def through_histograms(patch: Patch, curve: Callable[[Array], Array], white: float) -> Array:
    """`curve` takes a channel's counts, with two bins or more in use, and gives each bin's new place."""
    pixels, channels, is_float = patch.pixels, patch.pixels.shape[2], patch.pixels.dtype.kind == "f"
    last = 65535 if is_float else min(int(white), 65535)
    counts, out = np.zeros((channels, last + 1), np.int64), np.empty_like(pixels)
    histograms.count_levels(pixels, patch.padding, last / white, counts)
    is_flat = np.count_nonzero(counts, axis=1) < 2
    places = [np.zeros(last + 1) if flat else curve(own) for own, flat in zip(counts, is_flat, strict=True)]
    tables = np.clip(places, 0, last) * (white / last)
    tables = (tables if is_float else np.rint(tables)).astype(pixels.dtype)
    histograms.look_up(pixels.reshape(-1, channels), last / white, tables, out.reshape(-1, channels))
    if is_flat.any():
        out[..., is_flat] = pixels[..., is_flat]
    return out


def stretched(counts: Array) -> Array:
    low, high = np.flatnonzero(counts)[[0, -1]]
    places: Array = (np.arange(len(counts)) - low) * ((len(counts) - 1) / (high - low))
    return places


def equalized(counts: Array) -> Array:
    """OpenCV's rule."""
    above = np.cumsum(counts) - counts[counts > 0][0]
    places: Array = above * ((len(counts) - 1) / above[-1])
    return places


def equalized_in_steps(counts: Array) -> Array:
    """Pillow's rule, for 256 bins."""
    if not (step := counts[counts > 0][:-1].sum() // 255):
        return np.arange(256)
    places: Array = (np.cumsum(counts) - counts + step // 2) // step
    return places

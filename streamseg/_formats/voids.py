"""The pixels of an image for which there are no data."""

from functools import reduce

import numpy as np

from streamseg._formats.picture import Picture
from streamseg._typing import Array


def void_marks(bands: tuple[int, ...] | None, stated: float | None, picture: Picture) -> Array:
    """(H, W) uint8, 1 where the file's mask hides a pixel, or one of `bands` holds NaN or the nodata value.

    In 8 bits all of them must hold it, since 0 and 255 are also parts of pure colours.
    """
    pixels, nodata = picture.pixels, picture.nodata if stated is None else stated
    is_alpha_read = picture.alpha is not None and bands is not None and max(bands) >= pixels.shape[2]
    marks = np.zeros(pixels.shape[:2], np.bool_) if picture.mask is None or is_alpha_read else picture.mask == 0
    chosen = [band for band in bands or () if band < pixels.shape[2]] or range(pixels.shape[2])
    if nodata is not None and (matches := pixels == nodata).any():
        marks |= reduce(np.logical_and if pixels.itemsize == 1 else np.logical_or, (matches[..., n] for n in chosen))
    if pixels.dtype.kind == "f" and (matches := np.isnan(pixels)).any():
        marks |= reduce(np.logical_or, (matches[..., n] for n in chosen))
    return marks.view(np.uint8)

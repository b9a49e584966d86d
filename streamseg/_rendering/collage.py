"""Several images on one canvas, of which only the windows that are read get put together."""

from collections.abc import Sequence

import numpy as np

from streamseg._formats.paged import Paged
from streamseg._rendering.box import Box
from streamseg._rendering.filtered import overlap, slices
from streamseg._rendering.smooth import SmoothRaster
from streamseg._typing import Array


class Collage(Paged):
    """`rasters` all have the canvas's shape. Each gives the pixels in its box, and the others are `fill`."""

    def __init__(self, rasters: Sequence[SmoothRaster], boxes: Sequence[Box], fill: tuple[float, ...]) -> None:
        self._parts, self._fill = list(zip(rasters, boxes, strict=True)), fill
        self.shape, self.dtype = (*rasters[0].shape, rasters[0].channels), rasters[0].dtype
        self.nbytes = sum(raster.source.nbytes for raster in rasters)

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        out = np.empty((bottom - top, right - left, self.shape[2]), self.dtype)
        out[:1] = self._fill
        out[1:] = out[:1]  # by whole rows, which is many times faster than by pixels
        for raster, box in self._parts:
            if seen := overlap(box, Box(top, left, bottom, right)):
                shape = seen.bottom - seen.top, seen.right - seen.left
                out[slices(seen, top, left)] = raster.windowed(seen.top, seen.left, shape, None).view()
        out.flags.writeable = False
        return out

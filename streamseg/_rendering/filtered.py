"""An image whose real pixels go through a filter, which runs only on the windows that are read."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from streamseg._formats.paged import Paged
from streamseg._kernels.lines import copy_marked
from streamseg._rendering.box import Box, overlap, slices
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Window
from streamseg._rendering.smooth import SmoothRaster
from streamseg._typing import Array

_NO_PADDING = np.zeros((0, 0), np.bool_)


class Patch(NamedTuple):
    """`pixels`, (H, W, C) and C-contiguous, begin at `top` and `left` of the canvas.

    `padding` is (H, W) bool, or empty if there is none. What a filter makes of it is discarded.
    """

    pixels: Array
    top: int
    left: int
    padding: Array = _NO_PADDING


Filter: TypeAlias = Callable[[Patch], Array]
"""Returns a new C-contiguous array like the patch's. It must be picklable."""


def filtered(
    raster: SmoothRaster, geometry: Geometry, change: Filter, reach: int | None, area: Box | None = None
) -> SmoothRaster:
    """Padding keeps its colour. Where the real pixels form a box, the filter sees nothing else.

    Args:
        reach: How far the filter looks from a pixel. With None it needs them all, and runs at once.
        area: The part of the canvas to change, if not all.
    """
    whole = Box(0, 0, *raster.shape)
    if (area := overlap(area or whole, geometry.real or whole)) is None:
        return raster
    source = _Filtered(raster, geometry, change, reach or 0, area)
    return SmoothRaster(source.window(*whole) if reach is None else source)


class _Filtered(Paged):
    def __init__(self, raster: SmoothRaster, geometry: Geometry, change: Filter, reach: int, area: Box) -> None:
        self._raster, self._geometry, self._change, self._reach, self._area = raster, geometry, change, reach, area
        self.shape, self.dtype = (*raster.shape, raster.channels), raster.dtype
        self.nbytes = raster.source.nbytes

    def _cut(self, box: Box) -> Window:
        return Window(self._raster.shape, (box.bottom - box.top, box.right - box.left), box.top, box.left)

    def _plain(self, box: Box) -> Array:
        cut = self._cut(box)
        return (self._raster if cut.after == cut.before else cut.pending_on(self._raster, (), False)).array()

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        box, reach = Box(top, left, bottom, right), self._reach
        if (inner := overlap(box, self._area)) is None:
            return self._plain(box)
        grown = Box(inner.top - reach, inner.left - reach, inner.bottom + reach, inner.right + reach)
        seen = overlap(grown, self._area) or inner
        outer = Box(min(top, seen.top), min(left, seen.left), max(bottom, seen.bottom), max(right, seen.right))
        pixels = self._plain(outer)
        before = np.ascontiguousarray(pixels[slices(seen, *outer[:2])])
        before.flags.writeable = False
        padding = _NO_PADDING if self._geometry.real else self._geometry.moved(self._cut(seen)).padding()
        result = after = self._change(Patch(before, seen.top, seen.left, padding))
        if padding.size:
            copy_marked(before.reshape(-1).view(np.uint8), padding.reshape(-1), after.reshape(-1).view(np.uint8))
        if seen != box:
            result = pixels[slices(box, *outer[:2])].copy()
            result[slices(inner, top, left)] = after[slices(inner, *seen[:2])]
        result.flags.writeable = False
        return result

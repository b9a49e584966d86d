"""Several images on one canvas, of which only the windows that are read get put together."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from streamseg._formats.paged import Paged
from streamseg._kernels.lines import copy_marked
from streamseg._rendering.axis import Axis
from streamseg._rendering.box import NOTHING, Box, box_around, overlap, slices
from streamseg._rendering.smooth import SmoothRaster
from streamseg._typing import Array


def _plain_span(axis: Axis, start: int, stop: int) -> slice | None:
    """The source's pixels that a span shows, if they are only shifted."""
    if axis.is_resized or axis.step < 0 or start < axis.offset or stop > axis.offset + axis.visible:
        return None
    shift = axis.start + axis.first - axis.offset
    return slice(start + shift, stop + shift)


def _part(raster: SmoothRaster, box: Box) -> Array:
    """It may be a view, but none that runs backwards along its rows, which NumPy copies slowly."""
    if isinstance(raster.source, np.ndarray) and not (raster.warp or raster.tones or raster.normalization):
        rows, columns = _plain_span(raster.rows, box.top, box.bottom), _plain_span(raster.columns, box.left, box.right)
        if rows and columns:
            return raster.source[rows, columns]
    shape = box.bottom - box.top, box.right - box.left
    part = raster if shape == raster.shape else raster.windowed(box.top, box.left, shape, None)
    return part.view() if part.columns.step > 0 else part.array()


class Collage(Paged):
    """`rasters` all have the canvas's shape. Each gives the pixels in its box, and the others are `fill`."""

    def __init__(self, rasters: Sequence[SmoothRaster], boxes: Sequence[Box], fill: tuple[float, ...]) -> None:
        self._parts, self._fill = list(zip(rasters, boxes, strict=True)), fill
        self.shape, self.dtype = (*rasters[0].shape, rasters[0].channels), rasters[0].dtype
        self.nbytes = sum(raster.source.nbytes for raster in rasters)

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        out, covered = np.empty((bottom - top, right - left, self.shape[2]), self.dtype), []
        for raster, box in self._parts:
            if seen := overlap(box, Box(top, left, bottom, right)):
                out[slices(seen, top, left)] = _part(raster, seen)
                covered.append(seen)
        for upper, lower in pairwise(sorted({top, bottom, *(y for box in covered for y in (box.top, box.bottom))})):
            edges = [left, *sorted(x for box in covered if box.top <= upper < box.bottom for x in box[1::2]), right]
            for start, stop in zip(edges[::2], edges[1::2], strict=True):
                if start < stop:
                    gap = out[upper - top : lower - top, start - left : stop - left]
                    gap[:1] = self._fill
                    gap[1:] = gap[0].copy()  # by whole rows, which is many times faster than by pixels
        out.flags.writeable = False
        return out


class Overlay(Paged):
    """`under`, with the pixels of `over` on `where`, (H, W) bool. All have one shape, and the rasters one type."""

    def __init__(self, under: SmoothRaster, over: SmoothRaster, where: Array) -> None:
        self._under, self._over, self._where = under, over, where
        self.shape, self.dtype = (*under.shape, under.channels), under.dtype
        self.nbytes = under.source.nbytes + over.source.nbytes + where.nbytes

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        box = Box(top, left, bottom, right)
        out = _part(self._under, box)
        if (marked := box_around(self._where[slices(box)])) != NOTHING:
            # A raster keeps what it has rendered whole, and a partner's may be used again.
            rows = box if box == (0, 0, *self.shape[:2]) else Box(top + marked.top, left, top + marked.bottom, right)
            out, source = out.copy(), np.ascontiguousarray(_part(self._over, rows)).reshape(-1).view(np.uint8)
            source.flags.writeable = False
            target = out[rows.top - top : rows.bottom - top].reshape(-1).view(np.uint8)
            copy_marked(source, self._where[slices(rows)].flatten(), target)
        out = np.ascontiguousarray(out)
        out.flags.writeable = False
        return out

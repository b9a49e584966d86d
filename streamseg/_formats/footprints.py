"""Polygons on an image's pixels, as a label map or as masks. A pixel belongs to those that hold its centre."""

import math
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamseg._formats import gdal
from streamseg._formats.blocks import blocks_under
from streamseg._formats.geojson import Features
from streamseg._formats.paged import Paged
from streamseg._formats.recent import Recent
from streamseg._formats.rle import value_runs
from streamseg._typing import Array, Shape

_FINEST = 2.0**-20
"""Corners are rounded to this share of a pixel, so that moving them by whole pixels is exact."""
_SIDE = 512
"""A large map is filled in these fixed squares, so that no pixel depends on the window that is asked for."""
_squares: Recent[Array] = Recent(8 << 20, lambda square: square.nbytes)


class Footprints:
    """`features` are in the pixels of a canvas of `shape`, and `ids`, (N,), are their classes."""

    def __init__(self, features: Features, ids: Array, shape: Shape) -> None:
        self.features = features.with_points(np.rint(features.points() / _FINEST) * _FINEST)
        self.ids, self.shape, self.bounds = ids, shape, self.features.bounds()

    def filled(self, dtype: np.dtype[Any], top: int, left: int, bottom: int, right: int) -> Array:
        """A window of class ids. A later feature covers an earlier one, and the rest is 0."""
        rows = touching(self.bounds, (left, top), (right, bottom)).tolist()
        polygons = ((polygon, self.ids.item(row)) for row in rows for polygon in self.features.shapes[row])
        return gdal.burnt(polygons, top, left, (bottom - top, right - left), dtype)

    @cached_property
    def runs(self) -> list[Array]:
        """Each one's mask, whether or not another covers it."""
        return [self._runs_of(row) for row in range(len(self.ids))]

    def _runs_of(self, row: int) -> Array:
        (height, width), (left, top, right, bottom) = self.shape, self.bounds[row].tolist()
        top, left = max(math.floor(top), 0), max(math.floor(left), 0)
        size = min(math.ceil(bottom), height) - top, min(math.ceil(right), width) - left
        if min(size) < 1:
            return np.empty((0, 2), np.int64)
        bitmap = gdal.burnt(((polygon, 1) for polygon in self.features.shapes[row]), top, left, size, np.uint8)
        runs, values = value_runs(np.pad(bitmap, ((0, 1), (0, 0))))  # so that no run passes the end of a column
        columns, rows = np.divmod(runs[values > 0], size[0] + 1)
        placed: Array = (columns + left) * height + rows + top
        return placed


def touching(bounds: Array, low: Any, high: Any) -> Array:
    """The rows of (N, 4) `bounds` that overlap the box between two corners (x, y)."""
    (left, top), (right, bottom), (lefts, tops, rights, bottoms) = low, high, bounds.T
    return np.flatnonzero((lefts < right) & (rights > left) & (tops < bottom) & (bottoms > top))


class PagedFootprints(Paged):
    """The label map of a large scene, which is never filled as a whole."""

    def __init__(self, footprints: Footprints, dtype: np.dtype[Any], origin: Hashable) -> None:
        self._footprints, self.shape, self.dtype, self.origin = footprints, footprints.shape, dtype, origin
        self.nbytes = footprints.bounds.nbytes

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        out = np.empty((bottom - top, right - left), self.dtype)
        for y, x, in_square, in_window in blocks_under(top, left, bottom, right, (_SIDE, _SIDE)):
            fill = partial(self._footprints.filled, self.dtype, y, x, y + _SIDE, x + _SIDE)
            out[in_window] = _squares.get((self.origin, y, x), fill)[in_square]
        out.flags.writeable = False
        return out

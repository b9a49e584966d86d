"""Taking a raster to another one's grid on the ground, by the nearest pixel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamseg._errors import DataError
from streamseg._formats import gdal
from streamseg._formats.geotiff import Ground
from streamseg._formats.paged import Paged, computed, window_of
from streamseg._typing import Array, Shape

_NODE_STEP = 16
"""Between two coordinate systems every so many pixels are projected, and the others interpolated."""
_TIE = 1e-6
"""A centre on the border of two pixels takes the later one, however the map's large numbers round."""
_RIM_POINTS = 33


@dataclass(frozen=True)
class Regridding:
    """From the file `path`, which lies on `source`, to the grid of `target_path`."""

    path: str
    source: Ground
    target_path: str
    target: Ground

    def applied(self, values: Array | Paged, shape: Shape, fill: float, is_lazy: bool) -> Array | Paged:
        """`values` on a canvas of `shape`, with `fill` where they do not reach."""
        shape_with_bands = (*shape, *values.shape[2:])
        return computed(self._window, (values, fill), shape_with_bands, values.dtype, is_lazy)

    def require_overlap(self, own: tuple[int, ...], shape: Shape) -> None:
        grid = np.meshgrid(*(np.linspace(0, side, _RIM_POINTS) for side in shape[::-1]))
        xy = self._sources(np.stack(grid, -1).reshape(-1, 2))
        if not ((xy.max(0) > 0.5) & (xy.min(0) < np.subtract(own[1::-1], 0.5))).all():
            problem = f"its georeference puts all of it outside its image {self.target_path}"
            raise DataError(self.path, problem, kind="georeference", fix="check that the files belong together")

    def _sources(self, xy: Array) -> Array:
        """(N, 2) in the target's pixels, to the source's."""
        on_map = self.target.place.to_map(xy)
        if not self.source.shares_system(self.target):
            fix = "save both with their coordinate systems"
            target = gdal.known_system(self.target.keys, self.target_path, fix)
            on_map = gdal.reprojected(on_map, target, gdal.known_system(self.source.keys, self.path, fix), self.path)
        return self.source.place.to_pixels(on_map)

    def _indices(self, top: int, left: int, bottom: int, right: int) -> tuple[Array, Array]:
        """The source's row and column of each pixel. They broadcast to the window."""
        ys, xs = np.arange(top, bottom), np.arange(left, right)
        places = self.source.place, self.target.place
        if self.source.shares_system(self.target) and not any(place.b or place.d for place in places):
            rows = self._sources(np.column_stack([0 * ys, ys + 0.5]))[:, 1:]
            columns = self._sources(np.column_stack([xs + 0.5, 0 * xs]))[None, :, 0]
        else:  # the nodes do not depend on the window, so neither does any pixel
            node_ys, node_xs = (np.arange(at[0] // _NODE_STEP, at[-1] // _NODE_STEP + 2) for at in (ys, xs))
            grid = np.stack(np.meshgrid(node_xs, node_ys), -1) * _NODE_STEP + 0.5
            nodes = self._sources(grid.reshape(-1, 2)).reshape(grid.shape)
            columns, rows = (_between(_between(nodes[..., axis].T, xs).T, ys) for axis in (0, 1))
        rows, columns = (np.floor(at + _TIE).clip(-1, 2**40).astype(np.int64) for at in (rows, columns))
        return rows, columns

    def _window(self, values: Array | Paged, fill: Any, top: int, left: int, bottom: int, right: int) -> Array:
        rows, columns = self._indices(top, left, bottom, right)
        height, width = values.shape[:2]
        is_outside = (rows < 0) | (rows >= height) | (columns < 0) | (columns >= width)
        rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
        y, x = int(rows.min()), int(columns.min())
        picked: Array = window_of(values, y, x, int(rows.max()) + 1, int(columns.max()) + 1)[rows - y, columns - x]
        picked[is_outside] = fill
        return picked


def _between(nodes: Array, pixels: Array) -> Array:
    """Along the first axis."""
    before, share = pixels // _NODE_STEP - pixels[0] // _NODE_STEP, (pixels % _NODE_STEP / _NODE_STEP)[:, None]
    values: Array = nodes[before] + (nodes[before + 1] - nodes[before]) * share
    return values

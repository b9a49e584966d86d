"""A tiled GeoTIFF that is written piece by piece, in any order, by GDAL."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamseg._errors import DataError
from streamseg._formats import gdal
from streamseg._formats.blocks import blocks_under
from streamseg._formats.geotiff import Ground
from streamseg._formats.tiff import first_page
from streamseg._typing import Array, Color

_TILE = 256
_CACHE_BYTES = 2 << 20
"""By default GDAL holds written tiles back until they fill a twentieth of the machine's memory."""


class GeoTiffDraft:
    """A hidden file in `folder`. Each pixel is put once, and a tile is compressed and let go as soon as it is full."""

    def __init__(
        self,
        folder: str,
        shape: tuple[int, int, int],
        dtype: np.dtype[Any],
        ground: Ground | None,
        nodata: float,
        colors: Mapping[int, Color],
    ) -> None:
        """`shape` is (bands, H, W)."""
        self.path, self.shape = os.path.join(folder, f".incomplete-{os.urandom(4).hex()}"), shape
        self._dtype, self._tiles = dtype, dict[tuple[int, int], tuple[Array, int]]()
        layout = {"tiled": True, "blockxsize": _TILE, "blockysize": _TILE, "compress": "deflate", "bigtiff": "if_safer"}
        with gdal.offline() as rasterio, gdal.without_place_warnings():
            if ground is not None:
                layout |= {"transform": rasterio.Affine(*ground.place), "crs": gdal.system_of(ground.keys)}
            self._file = rasterio.open(
                Path(self.path), "w", "GTiff", *shape[::-1], dtype=dtype, nodata=nodata, **layout
            )
            if colors:
                self._file.write_colormap(1, colors)

    def put(self, top: int, left: int, values: Array) -> None:
        """(bands, h, w)."""
        bands, height, width = self.shape
        bottom, right = top + values.shape[1], left + values.shape[2]
        for y, x, in_tile, in_values in blocks_under(top, left, bottom, right, (_TILE, _TILE)):
            size = bands, min(_TILE, height - y), min(_TILE, width - x)
            tile, filled = self._tiles.pop((y, x), None) or (np.empty(size, self._dtype), 0)
            tile[:, *in_tile] = part = values[:, *in_values]
            if filled + part.size < tile.size:
                self._tiles[y, x] = tile, filled + part.size
                continue
            with gdal.offline(GDAL_CACHEMAX=_CACHE_BYTES):
                self._file.write(tile, window=((y, y + size[1]), (x, x + size[2])))

    def close(self) -> None:
        """GDAL only logs a write that fails now, as on a full disk, so the file is looked at."""
        with gdal.offline():
            self._file.close()
        with suppress(DataError), open(self.path, "rb") as file, first_page(file, self.path, 2**64) as page:
            ends = np.add(page.dataoffsets, page.databytecounts)
            if all(page.databytecounts) and ends.max() <= os.path.getsize(self.path):
                return
        raise OSError(f"GDAL could not write all of a GeoTIFF in {os.path.dirname(self.path)}; is the disk full?")

    def discard(self) -> None:
        with gdal.offline():
            self._file.close()
        with suppress(FileNotFoundError):
            os.remove(self.path)

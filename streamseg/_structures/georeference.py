"""Where a sample lies on the ground."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streamseg._formats import gdal
from streamseg._formats.geotiff import GeoKeys, Ground, Place
from streamseg._typing import Array


@dataclass(frozen=True)
class Georeference:
    """Where a sample's pixels lie on the ground now, as `Meta.georeference` gives it.

    Attributes:
        transform: (a, b, c, d, e, f), as `rasterio.Affine` takes them. The point (x, y) of the canvas, where pixel i
            spans i to i + 1, lies at (a·x + b·y + c, d·x + e·y + f) in the units of `crs`.
    """

    transform: tuple[float, ...]
    _keys: GeoKeys = field(repr=False)

    @classmethod
    def after(cls, ground: Ground, matrix: Array) -> Self:
        """`matrix`, (3, 3), takes the file's pixels to the canvas."""
        return cls(tuple((np.reshape(ground.place, (2, 3)) @ np.linalg.inv(matrix)).ravel().tolist()), ground.keys)

    @property
    def crs(self) -> Any:
        """The file's coordinate system as a `rasterio.crs.CRS`, or None if it names none. It needs the extra `geo`."""
        return gdal.system_of(self._keys)

    def to_map(self, points: Any) -> Array:
        """(..., 2) float64 coordinates on the map, for (..., 2) x and y on the canvas."""
        return Place(*self.transform).to_map(np.asarray(points, np.float64))

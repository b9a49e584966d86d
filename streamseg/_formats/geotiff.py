"""What GDAL's tags say of a TIFF: where it lies, and which value stands for no data."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamseg._typing import Array, Shape

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, _NODATA = 33550, 33922, 34264, 34735, 42113
_GEO_DOUBLES, _GEO_TEXT = 34736, 34737
_PIXEL_IS_POINT = [1025, 0, 1, 2]
_MODEL, _GEOGRAPHIC, _PROJECTED, _USER_DEFINED = 1024, 2048, 3072, 32767

GeoKeys: TypeAlias = tuple[tuple[int, ...], tuple[float, ...], bytes]
"""The three tags that name a coordinate system, as they are stored."""
NO_KEYS: GeoKeys = ((), (), b"")


class Place(NamedTuple):
    """The corner (x, y) of a pixel lies at (a·x + b·y + east, d·x + e·y + north), in the map's units."""

    a: float
    b: float
    east: float
    d: float
    e: float
    north: float

    def pixels_from(self, other: "Place", shape: Shape) -> float:
        """How far the corners of a picture of `shape` lie from where `other` puts them, at most, in our pixels."""
        if self == other:
            return 0.0
        corners = np.array([(0, shape[1], 0, shape[1]), (0, 0, shape[0], shape[0]), (1, 1, 1, 1)])
        own = np.reshape(self, (2, 3))
        with np.errstate(all="ignore"):
            return float(np.abs(np.linalg.pinv(own[:, :2]) @ (np.reshape(other, (2, 3)) - own) @ corners).max())

    def to_map(self, xy: Array) -> Array:
        """(..., 2), from pixels."""
        x, y = xy[..., 0], xy[..., 1]
        return np.stack([self.a * x + self.b * y + self.east, self.d * x + self.e * y + self.north], -1)

    def to_pixels(self, xy: Array) -> Array:
        """(..., 2), from the map."""
        x, y, area = xy[..., 0] - self.east, xy[..., 1] - self.north, self.a * self.e - self.b * self.d
        return np.stack([(self.e * x - self.b * y) / area, (self.a * y - self.d * x) / area], -1)


class Ground(NamedTuple):
    """A file's place on a map, and which map that is."""

    place: Place
    keys: GeoKeys

    @property
    def code(self) -> int | None:
        """EPSG's number for its coordinate system, if the keys give one."""
        numbers = self.keys[0]
        values = {numbers[at]: numbers[at + 3] for at in range(4, len(numbers) - 3, 4) if not numbers[at + 1]}
        code = values.get(_GEOGRAPHIC if values.get(_MODEL) == 2 else _PROJECTED, 0)
        return code if 0 < code < _USER_DEFINED else None

    def shares_system(self, other: "Ground") -> bool:
        """Whether that is plain without PROJ."""
        return self.keys == other.keys or (self.code is not None and self.code == other.code)


def keys_of(page: Any) -> GeoKeys:
    numbers, doubles, text = (page.tags.valueof(tag) for tag in (_GEO_KEYS, _GEO_DOUBLES, _GEO_TEXT))
    if not isinstance(numbers, tuple) or not all(isinstance(n, int) and 0 <= n < 2**16 for n in numbers):
        return NO_KEYS
    doubles = doubles if isinstance(doubles, tuple) else (doubles,)
    text = text.encode() if isinstance(text, str) else text if isinstance(text, bytes) else b""
    return numbers, tuple(double for double in doubles if isinstance(double, float)), text


def tags_of(keys: GeoKeys) -> list[Any]:
    """For tifffile's `extratags`, with a place, without which rasterio warns."""
    tags = zip((_GEO_KEYS, _GEO_DOUBLES, _GEO_TEXT), "Hds", keys, strict=True)
    place = (_PIXEL_SCALE, "d", (2, 2, 0)), (_TIE_POINTS, "d", (0, 0, 0, 2, 2, 0))
    return [(tag, kind, len(value), value) for tag, kind, value in (*tags, *place) if value]


def place_of(page: Any) -> Place | None:
    matrix, scale, tie, keys = (_numbers(page, tag) for tag in (_TRANSFORMATION, _PIXEL_SCALE, _TIE_POINTS, _GEO_KEYS))
    if len(scale) >= 2 and len(tie) >= 6:
        a, b, d, e = scale[0], 0.0, 0.0, -abs(scale[1])
        east, north = tie[3] - tie[0] * a, tie[4] - tie[1] * e
    elif len(matrix) == 16:
        a, b, _, east, d, e, _, north = matrix[:8]
    else:
        return None
    is_placeholder = (a, b, east, d, abs(e), north) == (1, 0, 0, 0, 1, 0)
    if any(keys[at : at + 4] == _PIXEL_IS_POINT for at in range(4, len(keys), 4)):
        east, north = east - (a + b) / 2, north - (d + e) / 2
    place = Place(a, b, east, d, e, north)
    return place if not is_placeholder and a * e != b * d and all(map(math.isfinite, place)) else None


def _numbers(page: Any, tag: int) -> list[float]:
    value = page.tags.valueof(tag)
    return [float(number) for number in value] if isinstance(value, tuple) else []


def nodata_of(page: Any) -> float | None:
    """None also for a value that no pixel of the page's type can hold."""
    try:
        value = float(page.tags.valueof(_NODATA, "").replace(",", "."))
    except (ValueError, AttributeError, TypeError):
        return None
    if page.dtype.kind != "f":
        low, high = (0, 1) if page.dtype.kind == "b" else (np.iinfo(page.dtype).min, np.iinfo(page.dtype).max)
        return int(value) if value.is_integer() and low <= value <= high else None
    largest = float(np.finfo(page.dtype).max)
    if math.isclose(abs(value), largest, rel_tol=1e-5):  # it is often printed with too few digits
        return math.copysign(largest, value)
    return None if largest < abs(value) < math.inf else float(page.dtype.type(value))

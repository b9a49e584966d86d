"""What GDAL's tags say of a TIFF: where it lies, and which value stands for no data."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamseg._typing import Shape

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, _NODATA = 33550, 33922, 34264, 34735, 42113
_PIXEL_IS_POINT = [1025, 0, 1, 2]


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
        corners = np.array([(0, shape[1], 0, shape[1]), (0, 0, shape[0], shape[0]), (1, 1, 1, 1)])
        own = np.reshape(self, (2, 3))
        with np.errstate(all="ignore"):
            return float(np.abs(np.linalg.pinv(own[:, :2]) @ (np.reshape(other, (2, 3)) - own) @ corners).max())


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

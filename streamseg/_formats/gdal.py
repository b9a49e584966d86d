"""What we ask of GDAL and PROJ, through rasterio. Neither is ever given a data file's name, or a text from one."""

import ctypes
import io
import os
import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np

from streamseg._errors import DataError, optional_library
from streamseg._formats.geotiff import GeoKeys, tags_of
from streamseg._typing import Array, Shape

LONGITUDE_LATITUDE = "OGC:CRS84"
_CODE = re.compile(
    r"(?:urn:(?:x-)?ogc:def:crs:|https?://www\.opengis\.net/def/crs/)?(EPSG|ESRI|OGC)[:/](?:[\d.]*[:/])?(\w{1,12})",
    re.IGNORECASE | re.ASCII,
)
_lock = threading.RLock()
"""rasterio hides its warnings about datasets in memory in a way that threads undo."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def library() -> Any:
    return optional_library("rasterio", "geo", "working with coordinate systems and maps", "features", "warp")


@cache
def _c_interface() -> Any:
    return ctypes.CDLL(library()._base.__file__)


@contextmanager
def offline(**options: Any) -> Iterator[Any]:
    """rasterio. PROJ would download datum grids under PROJ_NETWORK=ON, which conda sets unasked."""
    rasterio = library()
    with _lock, rasterio.Env(GDAL_PAM_ENABLED=False, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", **options):
        if os.name == "nt":  # where a module does not lead to the functions of its libraries
            os.environ["PROJ_NETWORK"] = "OFF"
        elif _c_interface().OSRGetPROJEnableNetwork():
            _c_interface().OSRSetPROJEnableNetwork(0)
        yield rasterio


def without_place_warnings() -> AbstractContextManager[Any]:
    return warnings.catch_warnings(action="ignore", category=library().errors.NotGeoreferencedWarning)


def code_in(name: str) -> str | None:
    """Such as "EPSG:32616", from that, its URN or its URL. GDAL would take any other text for a file or an address."""
    found = _CODE.fullmatch(name.strip())
    return found and f"{found[1]}:{found[2]}".upper()


@lru_cache(256)
def named_system(code: str) -> Any:
    """A `rasterio.crs.CRS` for a result of `code_in`, or None if PROJ does not know it."""
    with offline() as rasterio:
        try:
            return rasterio.CRS.from_authority(*code.split(":"))
        except ValueError:
            return None


@lru_cache(256)
def system_of(keys: GeoKeys) -> Any:
    """A `rasterio.crs.CRS` or None, as GDAL reads these keys in a TIFF of one pixel."""
    import tifffile

    if not keys[0]:
        return None
    tifffile.imwrite(tiny := io.BytesIO(), np.zeros((1, 1), np.uint8), extratags=tags_of(keys))
    with offline() as rasterio, rasterio.MemoryFile(tiny.getvalue()) as memory, memory.open(driver="GTiff") as file:
        return file.crs


def known_system(keys: GeoKeys, path: str, fix: str) -> Any:
    if not (system := system_of(keys)) or not (system.is_projected or system.is_geographic):
        problem = "its coordinate system is unknown" if system else "it names no coordinate system"
        raise DataError(path, problem, kind="georeference", fix=fix)
    return system


def reprojected(xy: Array, source: Any, target: Any, path: str) -> Array:
    """(N, 2) float64, with east or longitude first."""
    with offline() as rasterio:
        if source == target or not len(xy):
            return xy
        try:
            moved = np.array(rasterio.warp.transform(source, target, xy[:, 0].tolist(), xy[:, 1].tolist())).T
        except Exception as error:  # GDAL's errors have no public class
            cause = str(error)
        else:
            if np.isfinite(moved).all():
                return moved
            cause = "some lie outside its area"
    problem = f"its coordinates cannot be taken from {source!s:.60} to {target!s:.60} ({cause:.200})"
    raise DataError(path, problem, kind="georeference", fix="check its coordinate system, and that x comes before y")


def burnt(polygons: Iterable[tuple[Sequence[Array], int]], top: int, left: int, shape: Shape, dtype: Any) -> Array:
    """A window of 0, with each polygon's value on the pixels whose centres it holds. Rings are (N, 2), in pixels."""
    shapes = [({"type": "Polygon", "coordinates": [(r - (left, top)).tolist() for r in own]}, v) for own, v in polygons]
    if not shapes:
        return np.zeros(shape, dtype)
    with offline() as rasterio:
        pixels: Array = rasterio.features.rasterize(shapes, shape, dtype=dtype)
    return pixels

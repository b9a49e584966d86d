"""What a decoder returns, and the checks and conversions that all decoders share."""

import struct
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.geotiff import NO_KEYS, GeoKeys, Ground, Place
from streamseg._storage.faults import raise_if_outside
from streamseg._typing import Array

ORIENTATION_TAG = 0x0112
_MOST_BANDS = 16


class Picture(NamedTuple):
    """A file's pixels as they are stored.

    Attributes:
        pixels: (H, W, C) in the file's own type, without alpha. Palette indices if there is a `palette`.
        palette: (256, 3) uint8 RGB, or None.
        orientation: The EXIF orientation, 1 to 8. It has not been applied.
        is_lossy: Whether the compression changes values.
        alpha: (H, W), the band that the file calls alpha.
        is_inverted: Whether the file shows 0 as white. It then has a `palette` that does so.
        white: The uint8 value that a viewer shows as white. It is less than 255 in a file of fewer bits.
        is_repacked: Whether its format's writers renumber a palette unasked.
        doubts_alpha: Whether its format's writers also call a band of data alpha.
        has_more_frames: Whether the file holds further pages or frames than this one.
        nodata: The value that GDAL takes for no data. It may be NaN.
        mask: (H, W), 0 where GDAL's mask says that there is no data.
        place, geo_keys: Where it lies on a map, and which map that is.
    """

    pixels: Array
    palette: Array | None = None
    orientation: int = 1
    is_lossy: bool = False
    alpha: Array | None = None
    is_inverted: bool = False
    white: int = 255
    is_repacked: bool = False
    doubts_alpha: bool = False
    has_more_frames: bool = False
    nodata: float | None = None
    mask: Array | None = None
    place: Place | None = None
    geo_keys: GeoKeys = NO_KEYS

    @property
    def ground(self) -> Ground | None:
        """None also for a file that is to be turned, since GDAL and viewers then disagree on its pixels."""
        return None if self.place is None or 2 <= self.orientation <= 8 else Ground(self.place, self.geo_keys)

    def upright(self) -> "Picture":
        """The picture as a viewer shows it."""
        if not 2 <= self.orientation <= 8:
            return self
        alpha, mask = (None if plane is None else self._turned(plane) for plane in (self.alpha, self.mask))
        pixels = np.ascontiguousarray(self._turned(self.pixels))
        return self._replace(pixels=pixels, alpha=alpha, mask=mask, orientation=1, place=None)

    def _turned(self, pixels: Array) -> Array:
        pixels = pixels.swapaxes(0, 1) if self.orientation >= 5 else pixels
        if self.orientation in (2, 3, 6, 7):
            pixels = pixels[:, ::-1]
        if self.orientation in (3, 4, 7, 8):
            pixels = pixels[::-1]
        return pixels

    def voids(self) -> Array | None:
        """(H, W) bool: the pixels without data, as GDAL finds them. None if the file marks none."""
        if self.nodata is None:
            return None if self.mask is None else self.mask == 0
        is_nodata = np.asarray((np.isnan(self.pixels) if np.isnan(self.nodata) else self.pixels == self.nodata).all(2))
        return is_nodata if self.mask is None else is_nodata | (self.mask == 0)

    def all_bands(self) -> Array:
        """(H, W, C), with any alpha last."""
        if self.alpha is None:
            return self.colors()
        return np.dstack([self.pixels if self.palette is None else self.colors(), self.alpha])

    def has_data_in_alpha(self) -> bool:
        """Whether a doubtful alpha band holds other values than clear and opaque."""
        if self.alpha is None or not self.doubts_alpha:
            return False
        opaque = 1 if self.alpha.dtype.kind in "bf" else np.iinfo(self.alpha.dtype).max
        is_data = (self.alpha != 0) & (self.alpha != opaque) & (self.alpha != 255) & (self.alpha != (self.nodata or 0))
        return bool((is_data & ~np.isnan(self.alpha)).any())

    def colors(self) -> Array:
        """(H, W, C). Palette and 8-bit grey pictures become RGB; deeper ones stay as they are."""
        if self.palette is not None:
            return self.palette.take(self.pixels[..., 0], axis=0)
        if self.pixels.shape[2] == 1 and self.pixels.dtype == np.bool_:
            return np.dstack([self.pixels * np.uint8(255)] * 3)
        if self.pixels.shape[2] == 1 and self.pixels.dtype == np.uint8:
            return np.dstack([self.pixels] * 3)
        return self.pixels


def full_palette(colors: bytes) -> Array:
    """RGB triples, extended with black to (256, 3) uint8."""
    return np.frombuffer(colors[:768].ljust(768, b"\0"), np.uint8).reshape(256, 3)


def damaged(path: str, name: str, cause: object) -> DataError:
    raise_if_outside(cause)
    problem = f"the {name} data is damaged or cut short ({cause})"
    return DataError(path, problem, kind="unreadable", fix="replace the file")


def require_one_frame(picture: Picture, path: str) -> None:
    if picture.has_more_frames:
        fix = "save each as its own file or as the bands of one TIFF, or take the first with decode(frames='first')"
        raise DataError(path, "expected one image, found a stack of pages or frames", kind="frames", fix=fix)


def check_size(path: str, height: int, width: int, max_pixels: int, bands: int = 1) -> None:
    """Refuse a header's size before any memory is set aside for it."""
    if height < 1 or width < 1:
        problem = f"its header gives height {height} and width {width}"
        raise DataError(path, problem, kind="unreadable", fix="replace the file")
    if bands > _MOST_BANDS:  # or a small picture could claim thousands
        max_pixels = max_pixels * _MOST_BANDS // bands
    if height * width > max_pixels:
        problem = f"height {height} × width {width} is past the limit of {max_pixels:,} pixels"
        raise DataError(path, problem, kind="limit", fix="if the size is real, raise decode(max_pixels=...)")


def exif_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block. As in viewers, a damaged block means upright."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1

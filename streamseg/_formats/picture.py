"""What a decoder returns, and the checks and conversions that all decoders share."""

import struct
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._typing import Array

ORIENTATION_TAG = 0x0112


class Picture(NamedTuple):
    """A file's pixels as they are stored.

    Attributes:
        pixels: (H, W, C) in the file's own type, without alpha. Palette indices if there is a `palette`.
        palette: (256, 3) uint8 RGB, or None.
        orientation: The EXIF orientation, 1 to 8. It has not been applied.
        is_lossy: Whether the compression changes values.
        alpha: (H, W), only to tell whether it holds the picture. It is never turned.
        is_inverted: Whether the file shows 0 as white. It then has a `palette` that does so.
    """

    pixels: Array
    palette: Array | None = None
    orientation: int = 1
    is_lossy: bool = False
    alpha: Array | None = None
    is_inverted: bool = False

    def upright(self) -> "Picture":
        """The picture as a viewer shows it."""
        if not 2 <= self.orientation <= 8:
            return self
        pixels = self.pixels.swapaxes(0, 1) if self.orientation >= 5 else self.pixels
        if self.orientation in (2, 3, 6, 7):
            pixels = pixels[:, ::-1]
        if self.orientation in (3, 4, 7, 8):
            pixels = pixels[::-1]
        return self._replace(pixels=np.ascontiguousarray(pixels), orientation=1)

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


def check_size(path: str, height: int, width: int, max_pixels: int) -> None:
    """Refuse a header's size before any memory is set aside for it."""
    if height < 1 or width < 1:
        problem = f"its header gives height {height} and width {width}"
        raise DataError(path, problem, kind="unreadable", fix="replace the file")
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

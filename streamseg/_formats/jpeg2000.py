"""JPEG 2000. Pillow rescales all but 8-bit and grey 16-bit values, so the others go to imagecodecs."""

import struct

import numpy as np

from streamseg._formats import jpeg2000_loss
from streamseg._formats.picture import Picture, check_size, damaged
from streamseg._formats.pillow import decode_with_pillow
from streamseg._formats.unread import codecs

_CODESTREAM = b"\xff\x4f\xff\x51"
SIGNATURES = (b"\0\0\0\x0cjP  \r\n\x87\n", _CODESTREAM)
_GREY_BANDS = b"colr\1\0\0\0\0\0\x11"
"""How GDAL marks bands that are no colours."""
_SIZES = struct.Struct(">8x4I16xH")
_UNSIGNED_8, _UNSIGNED_16 = b"\7", b"\x0f"


def decode_jpeg2000(data: bytes, path: str, max_pixels: int) -> Picture:
    if (start := _start(data)) < 0 or start + _SIZES.size > len(data):
        raise damaged(path, "JPEG 2000", "it has no codestream")
    right, bottom, left, top, bands = _SIZES.unpack_from(data, start)
    check_size(path, bottom - top, right - left, max_pixels, bands)
    depths = data[start + _SIZES.size : start + _SIZES.size + 3 * bands : 3]
    most_bands = 2 if _GREY_BANDS in data[:start] else 4
    if depths == _UNSIGNED_16 or (bands <= most_bands and depths == _UNSIGNED_8 * bands):
        picture = decode_with_pillow(data, path, max_pixels)
    else:
        decode = codecs(path, "a JPEG 2000 of this bit depth or with these bands").jpeg2k_decode
        try:
            pixels = np.atleast_3d(decode(data, planar=False))
        except Exception as error:  # codecs raise many types on damaged files
            raise damaged(path, "JPEG 2000", error) from error
        picture = Picture(pixels, white=min((2 << (depths[0] & 127)) - 1, 255))
    return picture._replace(is_lossy=is_lossy(data), doubts_alpha=True)


def _start(data: bytes) -> int:
    return 0 if data.startswith(_CODESTREAM) else data.find(_CODESTREAM, data.find(b"jp2c"))


def is_lossy(data: bytes) -> bool:
    return jpeg2000_loss.is_lossy(data[_start(data) :])

"""TIFF. Pillow reads the ordinary 8-bit kinds, and tifffile those with more depth or more bands."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from streamseg._errors import DataError, missing_extra
from streamseg._formats.picture import ORIENTATION_TAG, Picture, check_size
from streamseg._formats.pillow import decode_with_pillow
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Shape

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SUFFIXES = (".tif", ".tiff")
_INVERTED_GREY, GREY, RGB, PALETTE, YCBCR = 0, 1, 2, 3, 6
PREMULTIPLIED_ALPHA, _PLAIN_ALPHA = 1, 2
JPEG_CODECS = (6, 7)
_BEYOND_PILLOW = (34712, 34887, 34933, 50001, 50002, 52546)
"""JPEG 2000, LERC, PNG, WebP and JPEG XL, some of which GDAL writes."""
_MOST_BANDS = 16
_MOST_TILE_VALUES = 1 << 26


def damaged(path: str, cause: object) -> DataError:
    problem = f"the TIFF data is damaged or cut short ({cause})"
    return DataError(path, problem, kind="unreadable", fix="replace the file")


@contextmanager
def first_page(handle: BinaryIO, path: str, max_pixels: int) -> Iterator[Any]:
    """The file's one image, as a `tifffile.TiffPage`. Any failure in the block becomes a DataError."""
    import tifffile  # slow to import, and most data sets hold no TIFF

    try:
        handle.seek(0)
        with tifffile.TiffFile(handle, name="image") as file:
            page = file.pages.first
            # Bands count too, or a small picture could claim thousands.
            for limit in (max_pixels, max_pixels * _MOST_BANDS // max(page.samplesperpixel, _MOST_BANDS)):
                check_size(path, page.imagelength, page.imagewidth, limit)
            if sum(not getattr(other, "subfiletype", 0) for other in file.pages[:2]) > 1 or page.imagedepth > 1:
                problem = "expected one image, found a stack of pages"
                raise DataError(path, problem, kind="invalid", fix="save each page as its own file")
            tile = page.tilelength * page.tilewidth * page.tiledepth
            if tile > max(4 * page.imagelength * page.imagewidth, _MOST_TILE_VALUES // max(page.samplesperpixel, 1)):
                raise damaged(path, f"its tiles of {page.tilelength}×{page.tilewidth} are far larger than the image")
            if bands_of(page) < 1:
                raise damaged(path, "it has no band")
            yield page
    except DataError:
        raise
    except Exception as error:  # codecs raise many types on damaged files
        raise damaged(path, error) from error


def bands_of(page: Any) -> int:
    """Without alpha."""
    return int(page.samplesperpixel) - (tuple(page.extrasamples) in ((PREMULTIPLIED_ALPHA,), (_PLAIN_ALPHA,)))


def has_codec(page: Any) -> bool:
    import tifffile

    return page.compression in tifffile.TIFF.DECOMPRESSORS


def tiff_shape(path: str, reads: Reads = DIRECT) -> Shape | None:
    """The upright size from the header, however large. None for another format."""
    with reads.open(path) as handle:
        if handle.read(4) not in SIGNATURES:
            return None
        with first_page(handle, path, 2**64) as page:
            shape = page.imagelength, page.imagewidth
            return shape[::-1] if page.tags.valueof(ORIENTATION_TAG, 1) in (5, 6, 7, 8) else shape


def decode_tiff(data: bytes, path: str, max_pixels: int) -> Picture:
    with first_page(io.BytesIO(data), path, max_pixels) as page:
        bands, is_lossy = bands_of(page), page.compression in JPEG_CODECS
        is_plain = page.photometric not in (GREY, RGB) or bands == (1 if page.photometric == GREY else 3)
        orientation = int(page.tags.valueof(ORIENTATION_TAG, 1))
        is_rare = page.compression in _BEYOND_PILLOW and page.photometric in (GREY, RGB)
        if page.bitspersample <= 8 and page.sampleformat == 1 and is_plain and not is_rare:
            # Pillow turns a TIFF upright unasked, so it is turned back.
            turned = decode_with_pillow(data, path, max_pixels)
            stored = turned._replace(orientation={6: 8, 8: 6}.get(orientation, orientation)).upright()
            if page.photometric == _INVERTED_GREY and stored.pixels.shape[2] == 1 and stored.palette is None:
                stored = _uninverted(stored)
            return stored._replace(orientation=orientation, is_lossy=is_lossy)
        if not has_codec(page):
            problem = "its compression needs imagecodecs"
            raise DataError(path, problem, kind="invalid", fix=missing_extra("imagecodecs", "tiff"))
        if page.dtype is None or page.dtype.kind not in "buif":
            problem = f"expected bands of real numbers, found {page.dtype}"
            raise DataError(path, problem, kind="invalid", fix="convert the file")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        pixels = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        if not pixels.size:
            raise damaged(path, "it holds no pixels")
        return Picture(np.ascontiguousarray(pixels[..., :bands]), None, orientation, is_lossy)


def _uninverted(shown: Picture) -> Picture:
    """Pillow gives what a viewer shows. A label is its stored values: tifffile and ImageJ save masks inverted."""
    greys = np.zeros(256, np.uint8) if shown.pixels.dtype == np.bool_ else 255 - np.arange(256, dtype=np.uint8)
    greys[0] = 255
    return shown._replace(pixels=(~shown.pixels).astype(np.uint8), palette=np.dstack([greys] * 3)[0], is_inverted=True)

"""TIFF, through tifffile. Pillow converts other colour spaces, and stands in for missing codecs where it can."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from heapq import nlargest
from importlib.util import find_spec
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from streamseg._errors import DataError
from streamseg._formats import jpeg2000
from streamseg._formats.geotiff import Ground, keys_of, nodata_of, place_of
from streamseg._formats.picture import ORIENTATION_TAG, Picture, check_size, damaged, full_palette
from streamseg._formats.pillow import decode_with_pillow
from streamseg._formats.unread import needs_codecs, unsupported
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Array, Shape

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SUFFIXES = (".tif", ".tiff")
_INVERTED_GREY, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_ALPHAS = ((1,), (2,))
_OLD_JPEG, _JPEG, _LERC, _WEBP = 6, 7, 34887, (34927, 50001)
_JPEG_2000, _JPEG_XL = (33003, 33004, 33005, 34712), (50002, 52546)
_ALWAYS_LOSSY = (_OLD_JPEG, _JPEG, 22610, 33007, 34892, 34934)
_IN_PILLOW = (1, 2, 3, 4, 5, 6, 7, 8, 32771, 32773, 32809, 32946, 34925, 50000)
_OVERVIEW, _MASK = 1, 4
_GDAL_METADATA = 42112
_MOST_TILE_VALUES = 1 << 26
_MOST_OVERVIEWS = 64


@contextmanager
def first_page(handle: BinaryIO, path: str, max_pixels: int) -> Iterator[Any]:
    """A `tifffile.TiffPage`. Any failure in the block becomes a DataError."""
    import tifffile  # slow to import, and most data sets hold no TIFF

    try:
        handle.seek(0)
        with tifffile.TiffFile(handle, name="image") as file:
            page = file.pages.first
            require_bounded(page, path, max_pixels)
            if page.imagedepth > 1:
                raise unsupported(path, "its layout, a stack of slices in one page,")
            if page.subfiletype & _OVERVIEW and page.subifds and page.tags.valueof("Make"):
                raise unsupported(path, "its format, camera raw,")
            yield page
    except DataError:
        raise
    except Exception as error:  # codecs raise many types on damaged files
        raise damaged(path, "TIFF", error) from error


def require_bounded(page: Any, path: str, max_pixels: int) -> None:
    check_size(path, page.imagelength, page.imagewidth, max_pixels, page.samplesperpixel)
    tile = page.tilelength * page.tilewidth * page.tiledepth
    if tile > max(4 * page.imagelength * page.imagewidth, _MOST_TILE_VALUES // max(page.samplesperpixel, 1)):
        raise damaged(path, "TIFF", f"its tiles of {page.tilelength}×{page.tilewidth} are far larger than the image")
    if page.samplesperpixel <= (tuple(page.extrasamples) in _ALPHAS):
        raise damaged(path, "TIFF", "it has no band")


def has_codec(page: Any) -> bool:
    """Whether tifffile can unpack the page. Without imagecodecs, it has stand-ins for a few simple cases."""
    import tifffile

    is_simple = page.compression in (1, 8, 32773, 32946) and page.predictor in (1, 2)
    is_simple = is_simple and page.bitspersample in (1, 8, 16, 32, 64)
    return is_simple or (_has_imagecodecs() and page.compression in tifffile.TIFF.DECOMPRESSORS)


def _has_imagecodecs() -> bool:
    return find_spec("imagecodecs") is not None


def holds_plain_values(page: Any) -> bool:
    """Whether what tifffile unpacks needs no change of colour space."""
    is_rgb_jpeg = page.photometric == _YCBCR and page.compression == _JPEG and page.planarconfig == 1
    is_plain = page.photometric in (_INVERTED_GREY, _GREY, _RGB, _PALETTE) and page.compression != _OLD_JPEG
    return bool((is_plain or is_rgb_jpeg) and isinstance(page.bitspersample, int))


def _later_pages(page: Any) -> list[Any]:
    return list(islice(page.parent.pages, 1, _MOST_OVERVIEWS))


def mask_page(page: Any) -> Any:
    """The page that GDAL takes for the mask of this one, or None."""
    masks = (other for other in _later_pages(page) if getattr(other, "subfiletype", 0) == _MASK)
    return next((mask for mask in masks if mask.shape == (page.imagelength, page.imagewidth)), None)


def _has_more_frames(page: Any) -> bool:
    def is_frame(other: Any) -> bool:
        other = other.aspage()
        is_smaller = other.imagelength * other.imagewidth < page.imagelength * page.imagewidth
        return not (other.subfiletype & _MASK or (other.subfiletype & _OVERVIEW and is_smaller))

    # ImageJ and tifffile may describe a stack whose later pages have no entry of their own.
    is_described = re.search(r'\AImageJ=(?s:.*)\nimages=(?!1\n)|"truncated": true', page.description)
    return bool(is_described) or any(map(is_frame, _later_pages(page)))


def _is_lossy(page: Any) -> bool:
    if page.compression in (*_WEBP, *_JPEG_2000):
        file, is_webp = page.parent.filehandle, page.compression in _WEBP
        # A limit on the rate cuts the largest segments.
        for length, offset in nlargest(1 if is_webp else 8, zip(page.databytecounts, page.dataoffsets, strict=True)):
            file.seek(offset)
            data = file.read(min(length, 4096 if is_webp else file.size))
            if data and (b"VP8L" not in data if is_webp else jpeg2000.is_lossy(data)):
                return True
        return False
    if page.compression in (_LERC, *_JPEG_XL):  # only GDAL's notes tell
        notes = str(page.tags.valueof(_GDAL_METADATA, ""))
        error = re.search(r'"MAX_Z_ERROR"[^>]*>([\d.]+)<', notes)
        return bool(error and float(error[1]) > 0.5) if page.compression == _LERC else ">LOSSLESS" not in notes
    return page.compression in _ALWAYS_LOSSY


def blank_picture(page: Any) -> Picture:
    """All that the tags say, with one pixel of what stands in a segment that the file leaves out.

    Its alpha is still among its `pixels`, until `with_samples` parts them.
    """
    nodata, palette, white = nodata_of(page), None, min(2**page.bitspersample - 1, 255)
    pixel = np.full((1, 1, page.samplesperpixel), nodata or 0, page.dtype.newbyteorder("="))
    has_alpha = tuple(page.extrasamples) in _ALPHAS
    is_index = page.samplesperpixel == 1 + has_alpha and page.dtype.kind in "bu" and page.bitspersample <= 8
    if is_index and page.photometric == _PALETTE:
        colors = page.colormap.T  # some writers fill only the lower byte
        palette = full_palette((colors >> 8 if colors.max() > 255 else colors).astype(np.uint8).tobytes())
    # A label is its stored values, as tifffile and ImageJ save masks inverted. An image is what a viewer shows.
    if is_inverted := is_index and page.photometric == _INVERTED_GREY:
        palette = full_palette((255 - np.arange(white + 1) * 255 // white).astype(np.uint8).repeat(3).tobytes())
    return Picture(
        pixel,
        palette,
        int(page.tags.valueof(ORIENTATION_TAG, 1)),
        _is_lossy(page),
        is_inverted=is_inverted,
        white=white,
        doubts_alpha=has_alpha,
        has_more_frames=_has_more_frames(page),
        nodata=nodata,
        place=place_of(page),
        geo_keys=keys_of(page),
    )


def with_samples(blank: Picture, samples: Array) -> Picture:
    """`samples` are (H, W, all that the file has for a pixel)."""
    samples = samples if blank.palette is None else samples.astype(np.uint8, copy=False)
    if not blank.doubts_alpha:
        return blank._replace(pixels=np.ascontiguousarray(samples))
    pixels, alpha = np.ascontiguousarray(samples[..., :-1]), samples[..., -1]
    return blank._replace(pixels=pixels, alpha=alpha, mask=None if blank.place is None else alpha)


def tiff_shape(path: str, reads: Reads = DIRECT) -> Shape | None:
    """The upright size from the header, however large. None for another format."""
    with reads.open(path) as handle:
        if handle.read(4) not in SIGNATURES:
            return None
        with first_page(handle, path, 2**64) as page:
            shape = page.imagelength, page.imagewidth
            return shape[::-1] if page.tags.valueof(ORIENTATION_TAG, 1) in (5, 6, 7, 8) else shape


def read_ground(path: str, reads: Reads = DIRECT) -> Ground | None:
    """From the header. None for another format."""
    with reads.open(path) as handle:
        if handle.read(4) not in SIGNATURES:
            return None
        with first_page(handle, path, 2**64) as page:
            turn = int(page.tags.valueof(ORIENTATION_TAG, 1))
            return Picture(np.empty(0), orientation=turn, place=place_of(page), geo_keys=keys_of(page)).ground


def decode_tiff(data: bytes, path: str, max_pixels: int) -> Picture:
    with first_page(io.BytesIO(data), path, max_pixels) as page:
        if page.dtype is None or page.dtype.kind not in "buif":
            raise unsupported(path, f"its type, {page.dtype or 'unknown'} in place of real numbers,")
        if not holds_plain_values(page):
            return _converted(page, data, path, max_pixels)
        blank, is_stored = blank_picture(page), np.logical_and(page.dataoffsets, page.databytecounts)
        if has_codec(page):
            picture = with_samples(blank, _samples(page, blank.pixels))
        elif is_stored.all() and _suits_pillow(page):
            picture = with_samples(blank, _samples_by_pillow(page, blank, data, path, max_pixels))
        else:
            raise _without_codec(page, path)
        if (mask := mask_page(page)) is None:
            return picture
        require_bounded(mask, path, max_pixels)
        if not has_codec(mask):
            raise _without_codec(mask, path)
        return picture._replace(mask=_samples(mask, np.zeros((1, 1, 1), mask.dtype))[..., 0])


def _samples(page: Any, blank: Array) -> Array:
    shape = page.imagelength, page.imagewidth, page.samplesperpixel
    if not len(page.dataoffsets) == len(page.databytecounts) >= np.prod(page.chunked):
        raise ValueError("its segments do not cover it")
    if not any(page.dataoffsets):  # tifffile would take the header for a lone segment
        return np.broadcast_to(blank, shape).copy()
    page.nodata = blank.item(0)
    planes: Array = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.moveaxis(planes, 0, -1).reshape(shape)


def _without_codec(page: Any, path: str) -> DataError:
    what = f"its compression, {getattr(page.compression, 'name', page.compression)} at {page.bitspersample} bits,"
    return unsupported(path, what) if _has_imagecodecs() else needs_codecs(path, what)


def _suits_pillow(page: Any) -> bool:
    bands = page.samplesperpixel - (tuple(page.extrasamples) in _ALPHAS)
    is_plain = bands == (3 if page.photometric in (_RGB, _YCBCR) else 1) and tuple(page.extrasamples) != (1,)
    is_deep_grey = (page.bitspersample, page.samplesperpixel, page.photometric) == (16, 1, _GREY)
    has_depth = page.sampleformat == 1 and (page.bitspersample in (1, 2, 4, 8) or is_deep_grey)
    return is_plain and has_depth and page.compression in _IN_PILLOW


def _by_pillow(page: Any, data: bytes, path: str, max_pixels: int) -> Picture:
    """Pillow turns a TIFF upright unasked, so it is turned back."""
    orientation = int(page.tags.valueof(ORIENTATION_TAG, 1))
    turned = decode_with_pillow(data, path, max_pixels)
    return (
        turned._replace(orientation={6: 8, 8: 6}.get(orientation, orientation))
        .upright()
        ._replace(orientation=orientation)
    )


def _samples_by_pillow(page: Any, blank: Picture, data: bytes, path: str, max_pixels: int) -> Array:
    """Pillow gives greys as a viewer shows them, which is undone."""
    shown = _by_pillow(page, data, path, max_pixels)
    pixels = ~shown.pixels if blank.is_inverted else shown.pixels
    if shown.palette is None and page.bitspersample in (2, 4):
        pixels = pixels // (255 // blank.white)
    return pixels if shown.alpha is None else np.dstack([pixels, shown.alpha])


def _converted(page: Any, data: bytes, path: str, max_pixels: int) -> Picture:
    """Other colour spaces become RGB at 8 bits. Deeper ones, and a sensor's mosaic, stay as they are stored."""
    if page.bitspersample == 8 and (page.photometric in (_CMYK, _YCBCR, _LAB) or page.compression == _OLD_JPEG):
        if not (page.compression in _IN_PILLOW and all(page.dataoffsets)):
            raise unsupported(path, "its colour space, with this compression or with gaps,")
        picture, tags = _by_pillow(page, data, path, max_pixels), blank_picture(page)
        return picture._replace(**{n: getattr(tags, n) for n in ("is_lossy", "has_more_frames", "place", "geo_keys")})
    if not isinstance(page.bitspersample, int):
        raise unsupported(path, "its layout, with bands of different depths,")
    if not has_codec(page):
        raise _without_codec(page, path)
    return with_samples(blank := blank_picture(page), _samples(page, blank.pixels))

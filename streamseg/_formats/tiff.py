"""TIFF. Pillow reads the ordinary 8-bit kinds, and tifffile those with more depth or more bands."""

import io

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.picture import ORIENTATION_TAG, Picture, check_size
from streamseg._formats.pillow import decode_with_pillow

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY, _RGB = 1, 2
_ALPHA_KINDS = (1, 2)
_MOST_BANDS = 16


def decode_tiff(data: bytes, path: str, max_pixels: int) -> Picture:
    import tifffile  # slow to import, and most data sets hold no TIFF

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            page = file.pages.first
            check_size(path, page.imagelength, page.imagewidth, max_pixels)
            # Bands count too, or a small picture could claim thousands.
            check_size(
                path,
                page.imagelength,
                page.imagewidth,
                max_pixels * _MOST_BANDS // max(page.samplesperpixel, _MOST_BANDS),
            )
            if sum(not getattr(other, "subfiletype", 0) for other in file.pages[:2]) > 1 or page.imagedepth > 1:
                raise DataError(path, "expected one image, found a stack of pages; save each page as its own file")
            has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHA_KINDS
            bands = page.samplesperpixel - has_alpha
            is_plain = page.photometric not in (_GREY, _RGB) or bands == (1 if page.photometric == _GREY else 3)
            orientation = int(page.tags.valueof(ORIENTATION_TAG, 1))
            if page.bitspersample <= 8 and page.sampleformat == 1 and is_plain:
                # Pillow turns a TIFF upright unasked, so it is turned back.
                turned = decode_with_pillow(data, path, max_pixels)
                stored = turned._replace(orientation={6: 8, 8: 6}.get(orientation, orientation)).upright()
                return stored._replace(orientation=orientation)
            if page.compression not in tifffile.TIFF.DECOMPRESSORS:
                raise DataError(path, "its compression needs the extra 'tiff': pip install 'streamseg[tiff]'")
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
            pixels = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
            return Picture(np.ascontiguousarray(pixels[..., :bands]), None, orientation)
    except DataError:
        raise
    except Exception as error:  # codecs raise many types on damaged files
        raise DataError(path, f"the TIFF data is damaged or cut short ({error}); replace the file") from error

"""Choosing an image decoder by the file's content, since extensions lie."""

from collections.abc import Callable, Iterable

import numpy as np

from streamseg._errors import DataError
from streamseg._formats import jpeg, jpeg2000, npy, png, pnm, tiff
from streamseg._formats.limits import MAX_PIXELS
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.picture import Picture, require_one_frame
from streamseg._formats.pillow import decode_with_pillow, header_shape
from streamseg._formats.unread import refuse_by_name
from streamseg._formats.witness import current_witness
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Array, Shape

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".tga"),
)
LABEL_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")


def image_names(names: Iterable[str]) -> list[str]:
    """Those of image files, or if there are none, those of .npy files."""
    found = [name for name in names if name.lower().endswith(LABEL_SUFFIXES)]
    return [name for name in found if name.lower().endswith(IMAGE_SUFFIXES)] or found


@phased
def read_picture(path: str, max_pixels: int, reads: Reads = DIRECT, first_frame: bool = False) -> Phases[Picture]:
    picture = yield from phases_of(decode_picture)(reads.read(path), path, max_pixels)
    if not first_frame:
        require_one_frame(picture, path)
    return picture


def as_image(path: str, bands: tuple[int, ...] | None, picture: Picture) -> Array:
    """(H, W, C): the chosen bands, or else all but alpha."""
    if bands is not None:
        if max(bands) >= (pixels := picture.all_bands()).shape[2]:
            problem = f"bands= names band {max(bands)}, but it has {pixels.shape[2]}, counted from 0"
            raise DataError(path, problem, kind="invalid", fix="correct bands=, or the file")
        pixels = pixels.take(bands, axis=2)
    elif picture.has_data_in_alpha():
        every = tuple(range(picture.all_bands().shape[2]))
        problem = "its last band is marked as alpha, but holds other values than clear and opaque, as infrared would"
        fix = f"keep it with decode(bands={every}), or leave it out with decode(bands={every[:-1]})"
        raise DataError(path, problem, kind="alpha_band", fix=fix)
    else:
        pixels = picture.colors()
    if pixels.dtype.type is np.bool_:
        return pixels * np.uint8(255)
    return pixels.astype(np.float32) if pixels.dtype.type is np.float16 else pixels


def read_shape(path: str, reads: Reads = DIRECT) -> Shape:
    """The upright size, from the header where that can tell."""
    if path.endswith(".png") and (shape := png.plain_shape(path, reads)):
        return shape
    if shape := tiff.tiff_shape(path, reads) if path.lower().endswith(tiff.SUFFIXES) else header_shape(path, reads):
        return shape
    height, width, _ = read_picture(path, MAX_PIXELS, reads, first_frame=True).upright().pixels.shape
    return height, width


@phased
def decode_picture(data: bytes, path: str, max_pixels: int) -> Phases[Picture]:
    try:
        picture = yield from phases_of(_decoder_for(data, path))(data, path, max_pixels)
    except DataError as error:
        if error.kind != "limit":
            refuse_by_name(data, path)  # some begin as a TIFF or a JPEG does
        raise
    if (witness := current_witness()) is not None:
        witness.pictures.append((path, picture))
    return picture


def _decoder_for(data: bytes, path: str) -> Callable[[bytes, str, int], Picture]:
    if data.startswith(jpeg.SIGNATURE):
        return jpeg.decode_jpeg
    if data.startswith(png.SIGNATURE):
        return png.decode_png
    if data.startswith(tiff.SIGNATURES):
        return tiff.decode_tiff
    if data.startswith(pnm.SIGNATURES):
        return pnm.decode_pnm
    if data.startswith(jpeg2000.SIGNATURES):
        return jpeg2000.decode_jpeg2000
    if data.startswith(npy.SIGNATURE):
        return npy.decode_npy
    if not data:
        raise DataError(path, "expected an image, found an empty file", kind="unreadable", fix="replace it")
    return decode_with_pillow

"""Choosing an image decoder by the file's content, since extensions lie."""

from streamseg._errors import DataError
from streamseg._formats import jpeg, png, tiff
from streamseg._formats.limits import MAX_PIXELS
from streamseg._formats.picture import Picture
from streamseg._formats.pillow import decode_with_pillow, header_shape
from streamseg._formats.witness import current_witness
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Shape

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".tga"),
)


def read_picture(path: str, max_pixels: int, reads: Reads = DIRECT) -> Picture:
    return decode_picture(reads.read(path), path, max_pixels)


def read_shape(path: str, reads: Reads = DIRECT) -> Shape:
    """The upright size, from the header where that can tell."""
    if shape := tiff.tiff_shape(path, reads) if path.lower().endswith(tiff.SUFFIXES) else header_shape(path, reads):
        return shape
    height, width, _ = read_picture(path, MAX_PIXELS, reads).upright().pixels.shape
    return height, width


def decode_picture(data: bytes, path: str, max_pixels: int) -> Picture:
    picture = _decode(data, path, max_pixels)
    if (witness := current_witness()) is not None:
        witness.orientations.append((path, picture.orientation))
    return picture


def _decode(data: bytes, path: str, max_pixels: int) -> Picture:
    if data.startswith(jpeg.SIGNATURE):
        return jpeg.decode_jpeg(data, path, max_pixels)
    if data.startswith(png.SIGNATURE):
        return png.decode_png(data, path, max_pixels)
    if data.startswith(tiff.SIGNATURES):
        return tiff.decode_tiff(data, path, max_pixels)
    if not data:
        raise DataError(path, "expected an image, found an empty file", kind="unreadable", fix="replace it")
    return decode_with_pillow(data, path, max_pixels)

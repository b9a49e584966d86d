"""JPEG. What `jpeg_baseline` does not take goes to libjpeg-turbo, which also says what is wrong with a file."""

import struct
from typing import NamedTuple

import numpy as np
import simplejpeg

from streamseg._errors import DataError
from streamseg._formats.jpeg_baseline import decode_baseline
from streamseg._formats.phases import Phases, phased
from streamseg._formats.picture import Picture, check_size, damaged, exif_orientation
from streamseg._formats.pillow import decode_with_pillow, has_further_views
from streamseg._formats.unread import codecs
from streamseg._kernels.jpeg_header import EXIF, FACTS, FRAME, KEPT_BYTES, PICTURE_LIST, SCAN, find_segments
from streamseg._typing import Array

SIGNATURE = b"\xff\xd8\xff"
_FRAME, _LOSSLESS = struct.Struct(">xBxxBHHB"), 0xC3
_NOTHING = np.empty(0, np.uint8)
# libjpeg's warnings that mean lost pixels. Pillow would fill those with grey in silence.
_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst", "inconsistent progression")


class Header(NamedTuple):
    """`facts` are those of `find_segments`."""

    height: int
    width: int
    channels: int
    bits: int
    is_lossy: bool
    orientation: int
    has_more_frames: bool
    has_stray_bytes: bool
    facts: list[int]


@phased
def decode_jpeg(data: bytes, path: str, max_pixels: int) -> Phases[Picture]:
    header = read_header(data, path)
    check_size(path, header.height, header.width, max_pixels)
    yield
    pixels = _pixels(data, header, path, max_pixels)
    yield
    return Picture(pixels, None, header.orientation, header.is_lossy, has_more_frames=header.has_more_frames)


def _pixels(data: bytes, header: Header, path: str, max_pixels: int) -> Array:
    if header.bits != 8 or not header.is_lossy:
        return _rare_pixels(data, header, path)
    if header.has_stray_bytes:
        # libjpeg reports only its first warning, so stray bytes between segments would hide later damage.
        facts = _facts_of(data, kept := np.empty(len(data), np.uint8))
        data = data[:2] + kept[: facts[KEPT_BYTES]].tobytes() + data[facts[SCAN] :]
    elif (pixels := decode_baseline(data, header.facts)) is not None:
        return pixels
    try:
        decoded: Array = simplejpeg.decode_jpeg(data, "RGB" if header.channels != 4 else "CMYK", strict=True)
    except ValueError as error:
        if any(words in str(error).lower() for words in _DAMAGE):
            raise damaged(path, "JPEG", error) from error
    else:
        if header.channels != 4:
            return decoded
    # CMYK, rare sampling patterns, and harmless quirks such as bytes before the end marker.
    return decode_with_pillow(data, path, max_pixels).pixels


def _rare_pixels(data: bytes, header: Header, path: str) -> Array:
    if not 2 <= header.bits <= 16 or data.find(b"\xff\xd9", header.facts[SCAN]) < 0:
        raise damaged(path, "JPEG", "it has no valid depth, or no end")
    decode = codecs(path, f"a {'lossy' if header.is_lossy else 'lossless'} JPEG of {header.bits} bits").jpeg8_decode
    try:
        return np.atleast_3d(decode(data))
    except Exception as error:  # codecs raise many types on damaged files
        raise damaged(path, "JPEG", error) from error


def read_header(data: bytes, path: str) -> Header:
    facts = _facts_of(data, _NOTHING)
    if not (at := facts[FRAME]) or not facts[SCAN]:
        raise DataError(path, "the JPEG header is damaged or cut short", kind="unreadable", fix="replace the file")
    marker, bits, height, width, channels = _FRAME.unpack_from(data, at)
    at = facts[EXIF]
    orientation = exif_orientation(data[at + 4 : at + 2 + int.from_bytes(data[at + 2 : at + 4])]) if at else 1
    has_more_frames = facts[PICTURE_LIST] > 0 and has_further_views(data)
    has_stray_bytes = facts[KEPT_BYTES] + 2 != facts[SCAN]
    return Header(
        height, width, channels, bits, marker != _LOSSLESS, orientation, has_more_frames, has_stray_bytes, facts
    )


def _facts_of(data: bytes, kept: Array) -> list[int]:
    find_segments(np.frombuffer(data, np.uint8), facts := np.zeros(FACTS, np.int64), kept)
    return facts.tolist()

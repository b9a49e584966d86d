"""JPEG. What `jpeg_baseline` does not take goes to libjpeg-turbo, which also says what is wrong with a file."""

from typing import NamedTuple

import numpy as np
import simplejpeg

from streamseg._errors import DataError
from streamseg._formats.jpeg_baseline import decode_baseline
from streamseg._formats.picture import Picture, check_size, damaged, exif_orientation
from streamseg._formats.pillow import decode_with_pillow, has_further_views
from streamseg._formats.unread import codecs
from streamseg._typing import Array

SIGNATURE = b"\xff\xd8\xff"
_START_OF_SCAN, _APP1, _APP2, _LOSSLESS = 0xDA, 0xE1, 0xE2, 0xC3
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# libjpeg's warnings that mean lost pixels. Pillow would fill those with grey in silence.
_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst", "inconsistent progression")


class Header(NamedTuple):
    """`segments` are each one's (start, end), and `scan` is where the start-of-scan marker lies."""

    height: int
    width: int
    channels: int
    bits: int
    is_lossy: bool
    orientation: int
    has_more_frames: bool
    segments: list[tuple[int, int]]
    scan: int

    @property
    def has_stray_bytes(self) -> bool:
        return sum(end - start for start, end in self.segments) + 2 != self.scan


def decode_jpeg(data: bytes, path: str, max_pixels: int) -> Picture:
    header = read_header(data, path)
    check_size(path, header.height, header.width, max_pixels)
    pixels = _pixels(data, header, path, max_pixels)
    return Picture(pixels, None, header.orientation, header.is_lossy, has_more_frames=header.has_more_frames)


def _pixels(data: bytes, header: Header, path: str, max_pixels: int) -> Array:
    segments, scan = header.segments, header.scan
    if header.bits != 8 or not header.is_lossy:
        return _rare_pixels(data, header, path)
    if header.has_stray_bytes:
        # libjpeg reports only its first warning, so stray bytes between segments would hide later damage.
        data = b"".join([data[:2], *(data[start:end] for start, end in segments), data[scan:]])
    elif (pixels := decode_baseline(data, segments, scan)) is not None:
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
    if not 2 <= header.bits <= 16 or data.find(b"\xff\xd9", header.scan) < 0:
        raise damaged(path, "JPEG", "it has no valid depth, or no end")
    decode = codecs(path, f"a {'lossy' if header.is_lossy else 'lossless'} JPEG of {header.bits} bits").jpeg8_decode
    try:
        return np.atleast_3d(decode(data))
    except Exception as error:  # codecs raise many types on damaged files
        raise damaged(path, "JPEG", error) from error


def read_header(data: bytes, path: str) -> Header:
    frame, orientation, lists_pictures, at = None, None, False, 2
    spans = []
    while 0 <= (at := data.find(b"\xff", at)) <= len(data) - 4 and data[at + 1] != _START_OF_SCAN:
        marker = data[at + 1]
        if marker == 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xD9:  # fill bytes, and markers without a length
            at += 1
            continue
        end = at + 2 + max(data[at + 2] << 8 | data[at + 3], 2)
        if marker in _FRAME_MARKERS and frame is None and at + 9 < len(data):
            height, width = data[at + 5] << 8 | data[at + 6], data[at + 7] << 8 | data[at + 8]
            frame = height, width, data[at + 9], data[at + 4], marker != _LOSSLESS
        elif marker == _APP1 and orientation is None and data.startswith(b"Exif\0\0", at + 4):
            orientation = exif_orientation(data[at + 4 : end])
        elif marker == _APP2 and data.startswith(b"MPF\0", at + 4):
            lists_pictures = True
        spans.append((at, end))
        at = end
    if frame is None or at < 0:
        raise DataError(path, "the JPEG header is damaged or cut short", kind="unreadable", fix="replace the file")
    return Header(*frame, orientation or 1, lists_pictures and has_further_views(data), spans, at)

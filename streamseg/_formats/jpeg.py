"""JPEG. What `jpeg_baseline` does not take goes to libjpeg-turbo, which also says what is wrong with a file."""

import simplejpeg

from streamseg._errors import DataError
from streamseg._formats.jpeg_baseline import decode_baseline
from streamseg._formats.picture import Picture, check_size, exif_orientation
from streamseg._formats.pillow import decode_with_pillow

SIGNATURE = b"\xff\xd8\xff"
_START_OF_SCAN, _APP1 = 0xDA, 0xE1
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# libjpeg's warnings that mean lost pixels. Pillow would fill those with grey in silence.
_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst", "inconsistent progression")


def decode_jpeg(data: bytes, path: str, max_pixels: int) -> Picture:
    (height, width, channels), orientation, segments, scan = _read_header(data, path)
    check_size(path, height, width, max_pixels)
    if sum(end - start for start, end in segments) + 2 != scan:
        # libjpeg reports only its first warning, so stray bytes between segments would hide later damage.
        data = b"".join([data[:2], *(data[start:end] for start, end in segments), data[scan:]])
    elif (pixels := decode_baseline(data, segments, scan)) is not None:
        return Picture(pixels, None, orientation, is_lossy=True)
    try:
        pixels = simplejpeg.decode_jpeg(data, "RGB" if channels != 4 else "CMYK", strict=True)
    except ValueError as error:
        if any(words in str(error).lower() for words in _DAMAGE):
            problem = f"the JPEG data is damaged or cut short ({error})"
            raise DataError(path, problem, kind="unreadable", fix="replace the file") from error
    else:
        if channels != 4:
            return Picture(pixels, None, orientation, is_lossy=True)
    # CMYK, rare sampling patterns, and harmless quirks such as bytes before the end marker.
    return decode_with_pillow(data, path, max_pixels)._replace(orientation=orientation)


def _read_header(data: bytes, path: str) -> tuple[tuple[int, int, int], int, list[tuple[int, int]], int]:
    """Its (height, width, channels), its orientation, each segment's (start, end), and where its scan begins."""
    frame, orientation, at = None, None, 2
    spans = []
    while 0 <= (at := data.find(b"\xff", at)) <= len(data) - 4 and data[at + 1] != _START_OF_SCAN:
        marker = data[at + 1]
        if marker == 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xD9:  # fill bytes, and markers without a length
            at += 1
            continue
        end = at + 2 + max(data[at + 2] << 8 | data[at + 3], 2)
        if marker in _FRAME_MARKERS and frame is None and at + 9 < len(data):
            frame = data[at + 5] << 8 | data[at + 6], data[at + 7] << 8 | data[at + 8], data[at + 9]
        elif marker == _APP1 and orientation is None and data.startswith(b"Exif\0\0", at + 4):
            orientation = exif_orientation(data[at + 4 : end])
        spans.append((at, end))
        at = end
    if frame is None or at < 0:
        raise DataError(path, "the JPEG header is damaged or cut short", kind="unreadable", fix="replace the file")
    return frame, orientation or 1, spans, at

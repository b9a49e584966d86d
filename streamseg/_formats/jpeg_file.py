"""A JPEG that is not decoded until it is known how many of its pixels are needed."""

import math
from contextlib import suppress

import numpy as np
import simplejpeg

from streamseg._formats import jpeg
from streamseg._formats.jpeg_baseline import decode_baseline
from streamseg._formats.limits import MAX_PIXELS
from streamseg._formats.picture import Picture, check_size
from streamseg._typing import Array, Shape

_SHORTEST_SIDE = 64


class JpegFile:
    """It keeps each scale that it has decoded, since views and tiles ask again.

    Attributes:
        shape: The full size, after the turn.
        orientation: The EXIF turn that is applied.
    """

    def __init__(self, data: bytes, path: str, header: jpeg.Header, is_turned: bool) -> None:
        self.data, self.path, self.is_turned, self._header = data, path, is_turned, header
        self.version: object = None
        self.orientation = header.orientation if is_turned else 1
        self.shape: Shape = (header.width, header.height) if self.orientation >= 5 else (header.height, header.width)
        self.most_kept_bytes = len(data) + 4 * math.prod(self.shape)
        self._decoded: dict[int, Array] = {}

    @staticmethod
    def opened(data: bytes, path: str, max_pixels: int, is_turned: bool) -> "JpegFile | None":
        """None for another format, and for a JPEG that is tiny, huge or not 8-bit."""
        if not data.startswith(jpeg.SIGNATURE):
            return None
        header = jpeg.read_header(data, path)
        check_size(path, header.height, header.width, max_pixels)
        has_size = min(header[:2]) >= _SHORTEST_SIDE and header.height * header.width <= MAX_PIXELS
        return JpegFile(data, path, header, is_turned) if has_size and header.bits == 8 and header.is_lossy else None

    def blank(self) -> Picture:
        header, pixel = self._header, np.zeros((1, 1, 3), np.uint8)
        return Picture(pixel, None, header.orientation, is_lossy=True, has_more_frames=header.has_more_frames)

    def read(self, top: int, left: int, bottom: int, right: int) -> Picture:
        return Picture(self.pixels(1)[top:bottom, left:right], is_lossy=True)

    def pixels(self, reduction: int) -> Array:
        """(⌈H / reduction⌉, ⌈W / reduction⌉, 3) uint8, for 1, 2, 4 or 8. Each stands for a square of full pixels."""
        if reduction not in self._decoded:
            stored = (
                jpeg.decode_jpeg(self.data, self.path, MAX_PIXELS).colors()
                if reduction == 1
                else self._reduced(reduction)
            )
            self._decoded[reduction] = Picture(stored, None, self.orientation).upright().pixels
        return self._decoded[reduction]

    def overhang(self, reduction: int) -> Shape:
        """How many full pixels the squares reach past the top and the left. A turn can bring the stored ends there."""
        is_flipped = self.orientation in (3, 4, 7, 8), self.orientation in (2, 3, 6, 7)
        return -self.shape[0] % reduction * is_flipped[0], -self.shape[1] % reduction * is_flipped[1]

    def _reduced(self, reduction: int) -> Array:
        header = self._header
        height, width = -(-header.height // reduction), -(-header.width // reduction)
        if not header.has_stray_bytes and header.channels != 4:
            if (pixels := decode_baseline(self.data, header.facts, reduction)) is not None:
                return pixels
            with suppress(ValueError):  # the full decoder forgives quirks, and names damage
                scaled: Array = simplejpeg.decode_jpeg(self.data, min_height=height, min_width=width, strict=True)
                return scaled
        import cv2

        whole = jpeg.decode_jpeg(self.data, self.path, MAX_PIXELS).colors()
        whole = np.pad(whole, ((0, -header.height % reduction), (0, -header.width % reduction), (0, 0)), "edge")
        return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)

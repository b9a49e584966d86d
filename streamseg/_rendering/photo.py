"""The first resampling of an undecoded JPEG, from as few of its pixels as that needs."""

import math
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image

from streamseg._formats.jpeg_file import JpegFile
from streamseg._formats.limits import MAX_PIXELS
from streamseg._formats.paged import PagedFile
from streamseg._rendering.moves import Mirror, Move, Scale, Warp, Window
from streamseg._rendering.smooth import SmoothRaster
from streamseg._typing import Shape

_REDUCTIONS = (8, 4, 2)


class Photo(NamedTuple):
    """A part of the file in its full pixels, which is then flipped."""

    file: JpegFile
    top: int
    left: int
    shape: Shape
    vertical: bool = False
    horizontal: bool = False

    def raster(self) -> SmoothRaster:
        """At full scale. It decodes the file when it is rendered."""
        whole = SmoothRaster(PagedFile(self.file, attrgetter("pixels")))
        return whole.windowed(self.top, self.left, self.shape, None).mirrored(self.vertical, self.horizontal)

    def moved(self, move: Move) -> "Photo | None":
        """None for any move but a flip or a crop."""
        if isinstance(move, Mirror):
            return self._replace(vertical=self.vertical != move.vertical, horizontal=self.horizontal != move.horizontal)
        if not isinstance(move, Window):
            return None
        below, beside = self.shape[0] - move.top - move.after[0], self.shape[1] - move.left - move.after[1]
        if min(move.top, move.left, below, beside) < 0:
            return None
        top, left = below if self.vertical else move.top, beside if self.horizontal else move.left
        return self._replace(top=self.top + top, left=self.left + left, shape=move.after)

    def reduced_for(self, move: Move) -> tuple[SmoothRaster, Move] | None:
        """A smaller raster, and the move that takes it where `move` takes this. None if all pixels are needed."""
        if not isinstance(move, Scale | Warp):
            return None
        matrix = np.array(move.affine(), np.float64)
        stretch = float(np.linalg.norm(matrix[:, :2], 2))
        if not (reduction := next((one for one in _REDUCTIONS if one * stretch <= 1 + 1e-9), 0)):
            return None
        if isinstance(move, Scale):
            raster = self._reduced(reduction, move.after, move.is_cubic)
            return raster, msgspec.structs.replace(move, before=raster.shape)
        raster = self._reduced(reduction, (-(-self.shape[0] // reduction), -(-self.shape[1] // reduction)), True)
        first, second = map(tuple, (matrix * (*np.divide(self.shape, raster.shape)[::-1], 1)).tolist())
        return raster, msgspec.structs.replace(move, before=raster.shape, matrix=(first, second))

    def _reduced(self, reduction: int, shape: Shape, is_cubic: bool) -> SmoothRaster:
        """If this part cuts through reduced pixels, it is resampled to `shape`, so that it stays in its place."""
        pixels, (above, before) = self.file.pixels(reduction), self.file.overhang(reduction)
        edges = self.top + above, self.left + before, *self.shape
        if not any(edge % reduction for edge in edges):
            top, left, height, width = (edge // reduction for edge in edges)
            raster = SmoothRaster(pixels).windowed(top, left, (height, width), None)
        else:
            y, x, down, across = (edge / reduction for edge in edges)
            top, left = math.floor(y), math.floor(x)
            part = Image.fromarray(pixels[top : math.ceil(y + down), left : math.ceil(x + across)])
            box = x - left, y - top, x - left + across, y - top + down
            kind = Image.Resampling.BICUBIC if is_cubic else Image.Resampling.BILINEAR
            raster = SmoothRaster(np.asarray(part.resize(shape[::-1], kind, box)))
        return raster.mirrored(self.vertical, self.horizontal)

    def to_arrays(self) -> dict[str, Any]:
        """The file itself. Pixels would fix a scale, and a cache would then change what later steps give."""
        part = [self.top, self.left, *self.shape, self.vertical, self.horizontal]
        data = np.frombuffer(self.file.data, np.uint8)
        return {"jpeg": data, "path": self.file.path, "is_turned": self.file.is_turned, "part": part}

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any]) -> "Photo":
        file = JpegFile.opened(arrays["jpeg"].tobytes(), str(arrays["path"]), MAX_PIXELS, bool(arrays["is_turned"]))
        top, left, height, width, *flips = msgspec.convert(arrays["part"], tuple[int, int, int, int, bool, bool])
        if not (file and 0 <= top < top + height <= file.shape[0] and 0 <= left < left + width <= file.shape[1]):
            raise ValueError("its part lies outside its JPEG")
        return Photo(file, top, left, (height, width), *flips)

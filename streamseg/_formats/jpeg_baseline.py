"""Ordinary colour JPEGs, through our own kernels. They give libjpeg's bytes in less time."""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamseg._kernels.jpeg_header import CODES, FRAME, IS_ODD, RESTARTS, SCAN, STEPS
from streamseg._kernels.jpeg_pixels import STEP, to_rgb
from streamseg._kernels.jpeg_scan import read_scan
from streamseg._typing import Array

_SAMPLINGS = {b"\x11\x11\x11": (1, 1), b"\x21\x11\x11": (2, 1), b"\x22\x11\x11": (2, 2)}
_NARROWEST = 5
"""Below this width libjpeg widens chroma by another filter."""


class Planes(NamedTuple):
    """Luma, blue and red chroma in one flat array. Chroma rows have a spare byte on either side.

    Attributes:
        across, down: Luma pixels for each chroma pixel.
        blue, red: Where those planes begin.
    """

    across: int
    down: int
    luma_stride: int
    chroma_stride: int
    blue: int
    red: int


def decode_baseline(data: bytes, facts: list[int], reduction: int = 1) -> Array | None:
    """(H, W, 3) uint8 RGB. None for any other kind of file, and for one that is damaged or odd in any way.

    `facts` are those of `find_segments`.
    A `reduction` of 2, 4 or 8 gives the mean of each square of that side, and divides H and W, rounding up.
    """
    frame, scan, restarts = facts[FRAME], facts[SCAN], facts[RESTARTS]
    if facts[IS_ODD] or not (plan := _plan(data[frame + 4 : frame + 19], data[scan + 2 : scan + 14])):
        return None
    height, width, tables_in, rows, columns, layout, places, size = plan
    starts, interval = tables_in(facts), restarts and data[restarts + 4] << 8 | data[restarts + 5]
    if 0 in starts or rows * columns * len(places) > 4 * len(data):  # a block takes two bits or more
        return None
    planes, source = np.empty(size, np.uint8), np.frombuffer(data, np.uint8)
    if not read_scan(source, scan + 14, starts, places, rows, columns, interval or rows * columns, planes):
        return None
    if reduction > 1:
        planes, layout = _reduced(planes, Planes(*layout), rows, columns, reduction)
        height, width = -(-height // reduction), -(-width // reduction)
    pixels = np.empty(3 * (height * width + STEP), np.uint8)
    to_rgb(planes, layout, height, width, pixels)
    pixels.flags.writeable = False
    return pixels[: -3 * STEP].reshape(height, width, 3)


def _reduced(flat: Array, layout: Planes, rows: int, columns: int, reduction: int) -> tuple[Array, tuple[int, ...]]:
    """Planes of one size. Colour is converted after this, since that costs several times more than shrinking."""
    import cv2

    height, width = 8 * rows * layout.down // reduction, 8 * columns * layout.across // reduction
    out, size = np.empty(3 * height * width + STEP, np.uint8), height * width
    luma = flat[: size * reduction**2].reshape(-1, layout.luma_stride)
    chroma = (flat[at : at + 8 * rows * layout.chroma_stride].reshape(8 * rows, -1) for at in (layout.blue, layout.red))
    for plane, own in zip(
        (luma, *(plane[:, : 8 * columns] for plane in chroma)), out[:-STEP].reshape(3, -1), strict=True
    ):
        while plane.shape != (height, width):  # OpenCV halves far faster than it quarters
            half = max(plane.shape[1] // 2, width), max(plane.shape[0] // 2, height)
            plane = cv2.resize(plane, half, interpolation=cv2.INTER_AREA)
        own[:] = plane.reshape(-1)
    return out, tuple(Planes(1, 1, width, width, size, 2 * size))


def _table_places(frame: bytes, scan: bytes) -> list[int]:
    """Where `facts` has the `starts` of `read_scan`.

    There are none, unless one scan has all of 8-bit Y, Cb and Cr, with one code for chroma.
    """
    components, steps = frame[6::3], frame[8::3]
    if len(frame) != 15 or frame[0:6:5] != b"\x08\3" or components not in (b"\1\2\3", b"\0\1\2") or max(steps) > 3:
        return []
    if scan[:3] != b"\0\x0c\3" or scan[3:9:2] != components or scan[8:] != scan[6:7] + b"\0\x3f\0":
        return []
    codes = [CODES + number for both in scan[4:7:2] if not both & ~0x33 for number in (both >> 4, 4 + (both & 3))]
    return codes + [STEPS + number for number in steps] if len(codes) == 4 else []


@lru_cache(maxsize=1024)
def _plan(
    frame: bytes, scan: bytes
) -> tuple[int, int, Callable[[list[int]], Any], int, int, tuple[int, ...], Array, int] | None:
    """From the bodies of those two segments: the height and width, what picks `starts` from `facts`, the rows and
    columns of units, the fields of `Planes`, the `places` of `read_scan`, and the planes' bytes.
    """
    tables, height, width = _table_places(frame, scan), int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
    if not tables or frame[7::3] not in _SAMPLINGS or width < _NARROWEST or not height:
        return None
    across, down = _SAMPLINGS[frame[7::3]]
    rows, columns = -(-height // (8 * down)), -(-width // (8 * across))
    luma_stride, chroma_stride = 8 * across * columns, 8 * columns + 8
    blue = 8 * down * rows * luma_stride + 8
    red = blue + 8 * rows * chroma_stride
    places = [
        (8 * (y * luma_stride + x), 8 * down * luma_stride, 8 * across, luma_stride)
        for y in range(down)
        for x in range(across)
    ]
    places += [(at, 8 * chroma_stride, 8, chroma_stride) for at in (blue, red)]
    layout = tuple(Planes(across, down, luma_stride, chroma_stride, blue, red))
    return height, width, itemgetter(*tables), rows, columns, layout, np.array(places, np.int64), 2 * red - blue + STEP

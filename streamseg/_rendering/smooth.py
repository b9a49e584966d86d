"""An image with pending work: geometry that interpolates, colour changes and normalisation."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamseg._formats.paged import Paged
from streamseg._kernels.finishing import BFLOAT16_BITS, FLOAT16_BITS, OWN_TYPE
from streamseg._kernels.render import NARROWEST, render
from streamseg._kernels.stages import SLACK, run_stage
from streamseg._kernels.warp import warp
from streamseg._rendering.axis import Axis
from streamseg._rendering.box import Box, covering_box
from streamseg._rendering.tones import ROUND, Normalization, Tones, blur, clip_to, factors_of, stages_in
from streamseg._typing import Array, Shape

_FLOAT32 = np.dtype(np.float32)


_HALF_BITS = {None: OWN_TYPE, "float16": FLOAT16_BITS, "bfloat16": BFLOAT16_BITS}


@lru_cache(maxsize=64)
def _color(fill: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    """In the type that an image of `dtype` is computed in."""
    return np.array(fill, np.float32 if dtype.itemsize <= 2 or dtype == _FLOAT32 else np.float64)


def _planes(shape: tuple[int, int, int], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Scratch memory, flat with its slack, and in `shape`."""
    flat = np.empty(shape[0] * shape[1] * shape[2] + SLACK, dtype)
    return flat, flat[:-SLACK].reshape(shape)


class _PendingWarp(NamedTuple):
    """`inverse`, (2, 3) float64, takes a new point (x, y, 1) to the source."""

    inverse: Array
    fill: tuple[float, ...]

    def window(self, source: Array | Paged, rows: Axis, columns: Axis) -> tuple[Array, Axis, Axis]:
        """Warp only the pixels that the axes read. Returns them, and the axes into them."""
        (top, rows), (left, columns) = rows.trimmed(), columns.trimmed()
        out = np.empty((rows.size, columns.size, source.shape[2]), source.dtype)
        shape, corner = (source.shape[0], source.shape[1]), (0, 0)
        if (small := self._prefiltered_shape(shape)) != shape or isinstance(source, Paged):
            to_small = self.inverse * [[small[1] / shape[1]], [small[0] / shape[0]]]
            box = covering_box(to_small, Box(top, left, top + rows.size, left + columns.size), 2, small)
            corner, size = box[:2], (box.bottom - box.top, box.right - box.left)
            source = SmoothRaster(source).resized(small, True, False).windowed(*corner, size, None).array()
        fill, rounds = np.array(self.fill, np.float64), source.dtype.kind != "f"
        warp(source, corner, shape, small, self.inverse, top, left, fill, rounds, out)
        out.flags.writeable = False
        return out, rows, columns

    def _prefiltered_shape(self, shape: Shape) -> Shape:
        """Two taps skip pixels once an axis shrinks to half, so such an axis is first resized with antialiasing."""
        across, down = (step if step > 2 - 1e-9 else 1 for step in np.hypot(*self.inverse[:, :2].T).tolist())
        return math.ceil(shape[0] / down - 1e-9) or 1, math.ceil(shape[1] / across - 1e-9) or 1


def _paged_window(source: Paged, rows: Axis, columns: Axis) -> tuple[Array, Axis, Axis]:
    top, bottom, rows = rows.localized(source.shape[0], 2)
    left, right, columns = columns.localized(source.shape[1], NARROWEST)
    return source.window(top, left, bottom, right), rows, columns


class SmoothRaster:
    """An immutable (H, W, C) array, and the work that has not yet been done on it.

    In order: `source` is warped, a window of it is resampled, `tones` and `normalization` run, and padding gets `fill`.
    Work that does not fit this order, such as a second resize, first renders what is pending.
    """

    __slots__ = (
        "_rendered",
        "antialias",
        "columns",
        "fill",
        "is_cubic",
        "normalization",
        "rows",
        "source",
        "tones",
        "warp",
    )

    def __init__(self, source: Array | Paged) -> None:
        """`source` must be C-contiguous and must never change."""
        self._rendered: Array | None = None
        if not isinstance(source, Paged):
            source.flags.writeable = False
            self._rendered = source
        self.source = source
        self.rows = Axis.whole(source.shape[0])
        self.columns = Axis.whole(source.shape[1])
        self.antialias = self.is_cubic = False
        self.warp: _PendingWarp | None = None
        self.tones: Tones = ()
        self.normalization: Normalization | None = None
        self.fill: tuple[float, ...] = (0.0,) * source.shape[2]

    def __reduce__(self) -> tuple[Any, ...]:
        return SmoothRaster, (self.array(),)

    def __copy__(self) -> "SmoothRaster":
        new = SmoothRaster.__new__(SmoothRaster)
        new.source, new.rows, new.columns, new.antialias = self.source, self.rows, self.columns, self.antialias
        new.tones, new.normalization, new.fill, new._rendered = self.tones, self.normalization, self.fill, None
        new.warp, new.is_cubic = self.warp, self.is_cubic
        return new

    def _next(self, must_render: object) -> "SmoothRaster":
        """A copy to add work to, with what is pending done first if it must be."""
        return (SmoothRaster(self.array()) if must_render else self).__copy__()

    @property
    def is_rendered(self) -> bool:
        return self._rendered is not None

    @property
    def shape(self) -> Shape:
        return self.rows.length, self.columns.length

    @property
    def channels(self) -> int:
        return len(self.fill)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype if self.normalization is None else _FLOAT32

    @property
    def is_padded(self) -> bool:
        return self.rows.is_padded or self.columns.is_padded

    @property
    def _is_resized(self) -> bool:
        return self.rows.is_resized or self.columns.is_resized

    def resized(self, shape: Shape, antialias: bool, is_cubic: bool) -> "SmoothRaster":
        new = self._next(self._is_resized or self.is_padded or self.tones or self.normalization)
        new.rows, new.columns = new.rows.resized(shape[0]), new.columns.resized(shape[1])
        new.antialias, new.is_cubic = antialias, is_cubic
        if is_cubic and new.dtype.kind != "f":  # the filter overshoots
            new.tones = clip_to(new.dtype)
        return new

    def warped(self, inverse: Array, shape: Shape, fill: tuple[float, ...]) -> "SmoothRaster":
        """`fill` colours new padding: one value per channel, in the current units."""
        is_whole = (self.rows, self.columns) == tuple(map(Axis.whole, self.source.shape[:2]))
        new = self._next(not is_whole or self.warp or self.tones or self.normalization)
        new.warp, new.rows, new.columns = _PendingWarp(inverse, fill), Axis.whole(shape[0]), Axis.whole(shape[1])
        return new

    def mirrored(self, vertical: bool, horizontal: bool) -> "SmoothRaster":
        new = self.__copy__()
        new.rows = new.rows.mirrored() if vertical else new.rows
        new.columns = new.columns.mirrored() if horizontal else new.columns
        return new

    def windowed(self, top: int, left: int, shape: Shape, fill: tuple[float, ...] | None) -> "SmoothRaster":
        """`fill` is as in `warped`, or None if the window adds no padding."""
        new = self._next((fill and self.is_padded and fill != self.fill) or (self.tones and stages_in(self.tones)))
        new.rows, new.columns = new.rows.windowed(top, shape[0]), new.columns.windowed(left, shape[1])
        new.fill = fill or new.fill
        return new

    def toned(self, tones: Tones) -> "SmoothRaster":
        """Change the colours of an 8-bit image. The result is 8-bit too. Under `contrast` it must have no padding."""
        new = self.__copy__()
        new.tones += tones + ROUND
        if self.is_padded:
            new.fill = tuple(self._fill_pixel().toned(tones).array().ravel().tolist())
        return new

    def blurred(self, sigma: float) -> "SmoothRaster":
        """By a Gaussian that reaches at least three deviations far. Padding is blurred too."""
        new = self._next(self.is_padded or self.normalization)
        new.tones += blur(sigma) + (() if new.dtype.kind == "f" else ROUND)
        return new

    def normalized(self, normalization: Normalization) -> "SmoothRaster":
        new = self._next(self.normalization)
        new.normalization = normalization
        if new.is_padded:
            new.fill = tuple(self._fill_pixel().normalized(normalization).array().ravel().tolist())
        return new

    def unnormalized(self) -> "SmoothRaster | None":
        """The 8-bit image, if normalising it and zeroing its padding would give this one."""
        if self.normalization is None or self.source.dtype != np.uint8 or (self.is_padded and any(self.fill)):
            return None
        new = self.__copy__()
        new.normalization, new.fill = None, (0.0,) * self.channels
        return new

    def _fill_pixel(self) -> "SmoothRaster":
        return SmoothRaster(np.array([[self.fill]], self.dtype))

    def array(self) -> Array:
        """(H, W, C), read-only. The pending work stays pending, so looking never changes a later result."""
        if self._rendered is None:
            out = np.empty((*self.shape, self.channels), self.dtype)
            self.render_into(out, planar=False)
            out.flags.writeable = False
            self._rendered = out
        return self._rendered

    def render_into(self, out: Array, planar: bool, half: str | None = None) -> None:
        """Write all of `out`, (C, H, W) if `planar` else (H, W, C), with zeros past this image's size.

        With `half` ("float16" or "bfloat16"), `out` is uint16 and receives that type's bits.
        """
        source, rows, columns, fill = self.source, self.rows, self.columns, self.fill
        if half is not None and any(fill):
            bits = np.empty((1, 1, len(fill)), np.uint16)
            self._fill_pixel().render_into(bits, planar=False, half=half)
            fill = tuple(bits.ravel().tolist())
        if self.warp is not None:
            source, rows, columns = self.warp.window(source, rows, columns)
        elif isinstance(source, Paged):
            source, rows, columns = _paged_window(source, rows, columns)
        unchanged, color = factors_of(Normalization((0.0,) * len(fill), (1.0,) * len(fill))), _color(fill, source.dtype)
        factors, bits_kind = factors_of(self.normalization) if self.normalization else unchanged, _HALF_BITS[half]
        rounds = source.dtype.kind != "f" and (rows.size != rows.scaled or columns.size != columns.scaled)
        window = source, tuple(rows), tuple(columns), self.antialias, self.is_cubic, rounds
        program = np.array(self.tones, np.float32).reshape(-1, 4)
        if not (stages := stages_in(self.tones)):
            render(*window, program, factors, color, bits_kind, out, planar)
            return
        shape = len(fill), rows.length, columns.length
        flat, planes = _planes(shape, source.dtype)
        render(*window, program[: stages[0]], unchanged, color, OWN_TYPE, planes, True)
        for start, stop in pairwise(stages):
            earlier, (flat, planes) = flat, _planes(shape, source.dtype)
            run_stage(earlier, shape, program[start:stop], unchanged, color, OWN_TYPE, planes, True)
        run_stage(flat, shape, program[stages[-1] :], factors, color, bits_kind, out, planar)

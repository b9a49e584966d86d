"""An image with pending work: geometry that interpolates, colour changes and normalisation."""

from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamseg._formats.paged import Paged
from streamseg._kernels.finishing import BFLOAT16_BITS, FLOAT16_BITS, OWN_TYPE
from streamseg._kernels.render import NARROWEST, render
from streamseg._kernels.stages import SLACK, run_stage
from streamseg._kernels.warp import warp
from streamseg._rendering.axis import Axis
from streamseg._rendering.geometry import Box, covering_box
from streamseg._rendering.moves import Mirror, Move, Scale, Warp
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


@cache
def _unchanging_factors(channels: int) -> Array:
    return factors_of(Normalization((0.0,) * channels, (1.0,) * channels))


class _PendingWarp(NamedTuple):
    move: Warp
    fill: tuple[float, ...]

    def window(self, source: Array | Paged, rows: Axis, columns: Axis) -> tuple[Array, Axis, Axis]:
        """Warp only the pixels that the axes read. Returns them, and the axes into them."""
        (top, rows), (left, columns) = rows.trimmed(), columns.trimmed()
        out = np.empty((rows.size, columns.size, source.shape[2]), source.dtype)
        inverse, corner = self.move.inverse(), (0, 0)
        if isinstance(source, Paged):
            box = covering_box(inverse, Box(top, left, top + rows.size, left + columns.size), 2, self.move.before)
            source, corner = source.window(*box), box[:2]
        fill, rounds = np.array(self.fill, np.float64), source.dtype.kind != "f"
        warp(source, corner, self.move.before, inverse, top, left, fill, rounds, out)
        out.flags.writeable = False
        return out, rows, columns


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

    def _copy(self) -> "SmoothRaster":
        new = SmoothRaster.__new__(SmoothRaster)
        new.source, new.rows, new.columns, new.antialias = self.source, self.rows, self.columns, self.antialias
        new.tones, new.normalization, new.fill, new._rendered = self.tones, self.normalization, self.fill, None
        new.warp, new.is_cubic = self.warp, self.is_cubic
        return new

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

    def moved(self, move: Move, fill: tuple[float, ...]) -> "SmoothRaster":
        """`fill` colours any padding that `move` adds: one value per channel, in the current units."""
        if isinstance(move, Scale):
            is_busy = bool(self._is_resized or self.is_padded or self.tones or self.normalization)
            new = (SmoothRaster(self.array()) if is_busy else self)._copy()
            new.rows, new.columns = new.rows.resized(move.after[0]), new.columns.resized(move.after[1])
            new.antialias, new.is_cubic = move.antialias, move.is_cubic
            if move.is_cubic and new.dtype.kind != "f":  # the filter overshoots
                new.tones = clip_to(new.dtype)
        elif isinstance(move, Warp):
            is_whole = (self.rows, self.columns) == tuple(map(Axis.whole, self.source.shape[:2]))
            is_idle = is_whole and not (self.warp or self.tones or self.normalization)
            new = SmoothRaster(self.source if is_idle else self.array())._copy()
            new.warp = _PendingWarp(move, fill)
            new.rows, new.columns = Axis.whole(move.after[0]), Axis.whole(move.after[1])
        elif isinstance(move, Mirror):
            new = self._copy()
            new.rows = new.rows.mirrored() if move.vertical else new.rows
            new.columns = new.columns.mirrored() if move.horizontal else new.columns
        else:
            adds_padding = move.adds_padding
            is_busy = (adds_padding and self.is_padded and fill != self.fill) or bool(stages_in(self.tones))
            new = (SmoothRaster(self.array()) if is_busy else self)._copy()
            new.rows = new.rows.windowed(move.top, move.after[0])
            new.columns = new.columns.windowed(move.left, move.after[1])
            new.fill = fill if adds_padding else new.fill
        return new

    def toned(self, tones: Tones) -> "SmoothRaster":
        """Change the colours of an 8-bit image. The result is 8-bit too. Under `contrast` it must have no padding."""
        new = self._copy()
        new.tones += tones + ROUND
        if self.is_padded:
            new.fill = tuple(self._fill_pixel().toned(tones).array().ravel().tolist())
        return new

    def blurred(self, sigma: float) -> "SmoothRaster":
        """By a Gaussian that reaches at least three deviations far. Padding is blurred too."""
        new = (SmoothRaster(self.array()) if self.is_padded or self.normalization else self)._copy()
        new.tones += blur(sigma) + (() if new.dtype.kind == "f" else ROUND)
        return new

    def normalized(self, normalization: Normalization) -> "SmoothRaster":
        new = (SmoothRaster(self.array()) if self.normalization else self)._copy()
        new.normalization = normalization
        if new.is_padded:
            new.fill = tuple(self._fill_pixel().normalized(normalization).array().ravel().tolist())
        return new

    def unnormalized(self) -> "SmoothRaster | None":
        """The 8-bit image, if normalising it and zeroing its padding would give this one."""
        if self.normalization is None or self.source.dtype != np.uint8 or (self.is_padded and any(self.fill)):
            return None
        new = self._copy()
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
        unchanged, color = _unchanging_factors(len(fill)), _color(fill, source.dtype)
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

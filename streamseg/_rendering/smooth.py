"""An image with pending work: geometry that interpolates, colour changes and normalisation."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from streamseg._formats.paged import Paged
from streamseg._kernels.finishing import BFLOAT16_BITS, FLOAT16_BITS, OWN_TYPE
from streamseg._kernels.render import render
from streamseg._kernels.stages import SLACK, run_stage
from streamseg._kernels.warp import render_warped
from streamseg._rendering.axis import Axis
from streamseg._rendering.box import Box
from streamseg._rendering.limits import require_renderable
from streamseg._rendering.moves import Move, Scale
from streamseg._rendering.moves.general import GeneralMove, WarpFilter
from streamseg._rendering.tones import ROUND, Normalization, Tones, blur, clip_to, factors_of, stages_in
from streamseg._rendering.warping import PendingWarp
from streamseg._typing import Array, Shape

_FLOAT32 = np.dtype(np.float32)
_NO_AXIS = Axis.whole(0)
_NO_TONES = np.empty((0, 4), np.float32)
_HALF_BITS = {None: OWN_TYPE, "float16": FLOAT16_BITS, "bfloat16": BFLOAT16_BITS}


@lru_cache(maxsize=64)
def _color(fill: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    """In the type that an image of `dtype` is computed in."""
    return np.array(fill, np.float32 if dtype.itemsize <= 2 or dtype == _FLOAT32 else np.float64)


@lru_cache(maxsize=16)
def _unchanged(channels: int) -> Array:
    return factors_of(Normalization((0.0,) * channels, (1.0,) * channels))


def _planes(shape: tuple[int, int, int], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Scratch memory, flat with its slack, and in `shape`."""
    flat = np.empty(shape[0] * shape[1] * shape[2] + SLACK, dtype)
    return flat, flat[:-SLACK].reshape(shape)


def _render_in_stages(
    first_pass: Callable[..., None],
    shape: tuple[int, int, int],
    dtype: np.dtype[Any],
    stages: list[int],
    program: Array,
    factors: Array,
    color: Array,
    *output: Any,
) -> None:
    """From `program` on, the arguments are those of `render`. `shape` and `dtype` are the scratch planes'."""
    (flat, planes), unchanged = _planes(shape, dtype), _unchanged(shape[0])
    first_pass(program[: stages[0]], unchanged, color, OWN_TYPE, planes, True)
    for start, stop in pairwise(stages):
        earlier, (flat, planes) = flat, _planes(shape, dtype)
        run_stage(earlier, shape, program[start:stop], unchanged, color, OWN_TYPE, planes, True)
    run_stage(flat, shape, program[stages[-1] :], factors, color, *output)


def _paged_window(source: Paged, rows: Axis, columns: Axis) -> tuple[Array, Axis, Axis]:
    top, bottom, rows = rows.localized(source.shape[0])
    left, right, columns = columns.localized(source.shape[1])
    return source.window(top, left, bottom, right), rows, columns


class SmoothRaster(msgspec.Struct, eq=False):  # since each step copies it, which a Struct does in C
    """An immutable (H, W, C) array, and the work that has not yet been done on it.

    In order: `source` is warped, a window of it is resampled, `tones` and `normalization` run, and padding gets `fill`.
    Work that does not fit this order, such as a second resize, first renders what is pending.

    A warp merges with the resamplings around it, but only with those that a random step has drawn or that follow such
    a one. A cache could stand after any other, and must not change a pixel.
    """

    source: Array | Paged
    """It is the only argument. It must be C-contiguous and must never change."""
    rows: Axis = _NO_AXIS
    columns: Axis = _NO_AXIS
    channels: int = 0
    dtype: np.dtype[Any] = _FLOAT32
    """Of the result."""
    antialias: bool = False
    is_cubic: bool = False
    is_drawn: bool = False
    warp: PendingWarp | None = None
    tones: Tones = ()
    normalization: Normalization | None = None
    fill: tuple[float, ...] = ()
    _rendered: Array | None = None

    def __post_init__(self) -> None:
        source = self.source
        if not isinstance(source, Paged):
            source.setflags(False)  # type: ignore[call-arg]  # by position it is faster
            self._rendered = source
        height, width, self.channels = source.shape
        self.rows, self.columns, self.dtype = Axis.whole(height), Axis.whole(width), source.dtype
        self.fill = (0.0,) * self.channels

    def __reduce__(self) -> tuple[Any, ...]:
        return SmoothRaster, (self.array(),)

    def _next(self, must_render: object = False) -> "SmoothRaster":
        """A copy to add work to, with what is pending done first if it must be."""
        new: SmoothRaster = SmoothRaster(self.array()) if must_render else self.__copy__()  # type: ignore[attr-defined]
        new._rendered = None
        return new

    @property
    def is_rendered(self) -> bool:
        return self._rendered is not None

    @property
    def shape(self) -> Shape:
        return self.rows.length, self.columns.length

    @property
    def _source_dtype(self) -> np.dtype[Any]:
        return self.source.dtype if self.warp is None else self.warp.base.dtype

    @property
    def is_padded(self) -> bool:
        rows, columns = self.rows, self.columns
        return rows.visible != rows.length or columns.visible != columns.length

    @property
    def _is_resized(self) -> bool:
        rows, columns = self.rows, self.columns
        return rows.size != rows.scaled or columns.size != columns.scaled

    def resized(self, shape: Shape, antialias: bool, is_cubic: bool, is_drawn: bool = False) -> "SmoothRaster":
        new = self._next(self._is_resized or self.is_padded or self.tones or self.normalization)
        new.rows, new.columns = new.rows.resized(shape[0]), new.columns.resized(shape[1])
        new.antialias, new.is_cubic, new.is_drawn = antialias, is_cubic, is_drawn
        if is_cubic and new.dtype.kind != "f":  # the filter overshoots
            new.tones = clip_to(new.dtype)
        return new

    def warped(self, move: GeneralMove, fill: tuple[float, ...]) -> "SmoothRaster":
        """`fill` colours new padding: one value per channel, in the current units."""
        is_filled = move.moved_box(Box(0, 0, *move.before)) is not None
        step: Any = (
            move,
            None if is_filled else fill,
            *((None, False) if move.is_exact else (move.interpolation, move.antialias)),
        )
        earlier = self._open_warp() if self.warp or move.is_exact else self._resize_as_warp()
        warp = (earlier and earlier.then(*step)) or PendingWarp(self, (move,), *step[1:])
        return self._under(warp._replace(is_drawn=warp.is_drawn or move.is_drawn))

    def warp_resized(self, move: Move, interpolation: WarpFilter, antialias: bool) -> "SmoothRaster | None":
        """With a resize merged into the pending warp, if it can be."""
        earlier = self._open_warp()
        warp = earlier.then(move, None, interpolation, antialias) if earlier and earlier.interpolation else None
        return warp and self._under(warp)

    def _open_warp(self) -> PendingWarp | None:
        """All that is pending as one warp, if later moves may join it."""
        if not (self.warp and self.warp.is_drawn) or self._is_resized or self.tones or self.normalization:
            return None
        return self.warp.through(self.rows, self.columns, self.fill)

    def _resize_as_warp(self) -> PendingWarp | None:
        """Likewise, for a resize that shrinks to more than half, with its flips and crops."""
        rows, columns = self.rows, self.columns
        if not (self.is_drawn and self._is_resized) or self.is_padded or self.tones or self.normalization:
            return None
        if self.is_cubic or rows.size >= 2 * rows.scaled or columns.size >= 2 * columns.scaled:
            return None
        before, scaled = (rows.size, columns.size), (rows.scaled, columns.scaled)
        base = SmoothRaster(self.source)
        base = base if before == base.shape else base.windowed(rows.start, columns.start, before, None)
        warp = PendingWarp(base, (Scale(before, scaled, False, "center"),), None, "bilinear", self.antialias, True)
        rows, columns = (axis._replace(start=0, size=axis.scaled) for axis in (rows, columns))
        return warp.through(rows, columns, self.fill)

    def _under(self, warp: PendingWarp) -> "SmoothRaster":
        new, (height, width) = SmoothRaster(warp.base.source)._next(), warp.moves[-1].after
        new.rows, new.columns = Axis.whole(height), Axis.whole(width)
        new.warp, new.dtype = warp, warp.base.dtype
        return new

    def mirrored(self, vertical: bool, horizontal: bool) -> "SmoothRaster":
        new = self._next()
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
        """Change the colours. Whole numbers stay whole. Under `contrast` it must have no padding."""
        new = self._next()
        new.tones += tones + (() if self.dtype.kind == "f" else ROUND)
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
        new.normalization, new.dtype = normalization, _FLOAT32
        if new.is_padded:
            new.fill = tuple(self._fill_pixel().normalized(normalization).array().ravel().tolist())
        return new

    def unnormalized(self) -> "SmoothRaster | None":
        """The 8-bit image, if normalising it and zeroing its padding would give this one."""
        if self.normalization is None or self._source_dtype != np.uint8 or (self.is_padded and any(self.fill)):
            return None
        new = self._next()
        new.normalization, new.dtype, new.fill = None, self._source_dtype, (0.0,) * self.channels
        return new

    def _fill_pixel(self) -> "SmoothRaster":
        return SmoothRaster(np.array([[self.fill]], self.dtype))

    def array(self) -> Array:
        """(H, W, C), read-only. The pending work stays pending, so looking never changes a later result."""
        if self._rendered is None:
            require_renderable(self.shape, self.source.shape)
            out = np.empty((*self.shape, self.channels), self.dtype)
            self.render_into(out, planar=False)
            out.flags.writeable = False
            self._rendered = out
        return self._rendered

    def view(self) -> Array:
        """The same values as `array`, without a copy if only crops and flips are pending."""
        return self._cut() if self._is_only_cut and not (self.normalization or self.is_rendered) else self.array()

    @property
    def _is_only_cut(self) -> bool:
        return not (self.warp or self.tones or self._is_resized or self.is_padded)

    def _cut(self) -> Array:
        source, (top, rows), (left, columns) = self.source, self.rows.trimmed(), self.columns.trimmed()
        bottom, right = top + rows.size, left + columns.size
        cut = source.window(top, left, bottom, right) if isinstance(source, Paged) else source[top:bottom, left:right]
        return cut[:: rows.step, :: columns.step]

    def _first_pass(self, computed_in: np.dtype[Any]) -> Callable[..., None]:
        """The kernel for the pending geometry. It still takes the arguments of `render` from `tones` on."""
        source, rows, columns = self.source, self.rows, self.columns
        if self.warp is not None:
            if not self._is_resized:
                return partial(render_warped, *self.warp.arguments(rows, columns, computed_in))
            (top, rows), (left, columns) = rows.trimmed(), columns.trimmed()
            source = self._under(self.warp).windowed(top, left, (rows.size, columns.size), None).array()
        elif isinstance(source, Paged):
            source, rows, columns = _paged_window(source, rows, columns)
        rounds = source.dtype.kind != "f" and self._is_resized
        return partial(render, source, tuple(rows), tuple(columns), self.antialias, self.is_cubic, rounds)

    def _copy_into(self, planes: Array) -> None:
        """Bands that are only cropped, flipped and normalised, as float32. The renderer copies only RGB as fast."""
        height, width = self.shape
        own, cut = planes[:, :height, :width], self._cut().transpose(2, 0, 1)
        if self.normalization is None:
            own[...] = cut
        else:
            with np.errstate(all="ignore"):
                for plane, band, mean, gain in zip(own, cut, *factors_of(self.normalization), strict=True):
                    np.multiply(np.subtract(band, mean, out=plane), gain, out=plane)
        if own.shape != planes.shape:
            planes[:, height:], planes[:, :height, width:] = 0, 0

    def render_into(self, out: Array, planar: bool, half: str | None = None) -> None:
        """Write all of `out`, (C, H, W) if `planar` else (H, W, C), with zeros past this image's size.

        With `half` ("float16" or "bfloat16"), `out` is uint16 and receives that type's bits.
        """
        self._prepared(out, planar, half)()

    def renderer(self, out: Array, planar: bool, half: str | None = None) -> Callable[[], None]:
        """What does `render_into` later. Kernels evict Python from the CPU's cache, so a batch prepares all first."""
        if self.warp is None and not isinstance(self.source, Paged):
            return self._prepared(out, planar, half)
        return partial(self.render_into, out, planar, half)  # preparing would make pixels, and hold them meanwhile

    def _prepared(self, out: Array, planar: bool, half: str | None) -> Callable[[], None]:
        fill, dtype, tones = self.fill, self._source_dtype, self.tones
        is_banded = len(fill) == 1 or (planar and len(fill) != 3)
        if is_banded and self._is_only_cut and out.dtype == _FLOAT32 and np.can_cast(dtype, _FLOAT32):
            return partial(self._copy_into, out if planar else out.transpose(2, 0, 1))
        if half is not None and any(fill):
            bits = np.empty((1, 1, len(fill)), np.uint16)
            self._fill_pixel().render_into(bits, planar=False, half=half)
            fill = tuple(bits.ravel().tolist())
        color = _color(fill, dtype)
        factors = factors_of(self.normalization) if self.normalization else _unchanged(len(fill))
        program = np.array(tones, np.float32) if tones else _NO_TONES
        draw, rest = self._first_pass(color.dtype), (program, factors, color, _HALF_BITS[half], out, planar)
        if tones and (stages := stages_in(tones)):
            return partial(_render_in_stages, draw, (len(fill), *self.shape), dtype, stages, *rest)
        return partial(draw, *rest)

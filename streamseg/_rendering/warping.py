"""An image's pending moves that are not separable, with the resamplings that have merged into them."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamseg._kernels import warp
from streamseg._rendering.axis import Axis
from streamseg._rendering.box import Box
from streamseg._rendering.moves import Mirror, Move, Window
from streamseg._rendering.moves.general import WarpFilter
from streamseg._rendering.moves.move import IDENTITY, product
from streamseg._rendering.moves.tracing import route_of, smooth_stages
from streamseg._rendering.tones import clip_to
from streamseg._typing import Array, Shape

if TYPE_CHECKING:
    from streamseg._rendering.smooth import SmoothRaster

_FILTERS = {"nearest": warp.NEAREST, "bilinear": warp.BILINEAR, "bicubic": warp.BICUBIC}
_WHOLE_BASE = 2.5
"""Up to this many times the visible pixels, rendering all of a base is quicker than finding what is seen of it."""
_MARGIN = 3
"""Pixels around a window that a filter may read."""
_IN_FLOAT32, _IN_FLOAT64 = np.float32(0), np.float64(0)
_FLOAT32_SIDE = 4096
"""Up to this size, places in float32 are wrong by far less than would change an 8-bit value by one."""


class PendingWarp(NamedTuple):
    """Attributes:
    base: What `moves` start from. Only the part of it that is seen gets rendered.
    fill: The colour of their padding, or None if they add none.
    interpolation: None while they only rearrange pixels.
    is_drawn: As `GeneralMove.is_drawn`, for any of them.
    """

    base: "SmoothRaster"
    moves: tuple[Move, ...]
    fill: tuple[float, ...] | None = None
    interpolation: WarpFilter | None = None
    antialias: bool = False
    is_drawn: bool = False

    def then(
        self,
        move: Move,
        fill: tuple[float, ...] | None,
        interpolation: WarpFilter | None = None,
        antialias: bool = False,
    ) -> "PendingWarp | None":
        """With one more move, or None if a single resampling cannot do both."""
        if fill and self.fill and not np.array_equal(fill, self.fill, equal_nan=True):
            return None
        if interpolation and self.interpolation and (interpolation != self.interpolation or interpolation == "nearest"):
            return None
        own = self.fill or fill, self.interpolation or interpolation, self.antialias or antialias
        return PendingWarp(self.base, (*self.moves, move), *own, self.is_drawn)

    def through(self, rows: Axis, columns: Axis, fill: tuple[float, ...]) -> "PendingWarp | None":
        """With the crops, flips and pads of axes that resize nothing."""
        before, after, seen = self.moves[-1].after, (rows.length, columns.length), (rows.visible, columns.visible)
        if not all(seen):
            return None
        moves: list[Move] = [Window(before, seen, rows.trimmed()[0], columns.trimmed()[0])] if seen != before else []
        if rows.step < 0 or columns.step < 0:
            moves.append(Mirror(seen, seen, rows.step < 0, columns.step < 0))
        cropped = self._replace(moves=(*self.moves, *moves))
        return cropped if seen == after else cropped.then(Window(seen, after, -rows.offset, -columns.offset), fill)

    def arguments(self, rows: Axis, columns: Axis, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        """For `render_warped`, up to its axes. `dtype` is the one that is computed in."""
        shape, small = self.base.shape, self._prefiltered_shape()
        source, box = self._seen(small, rows, columns)
        gains, sides = (small[1] / shape[1], small[0] / shape[0]), (source.shape[1], source.shape[0])
        limits = (-math.inf, math.inf) if source.dtype.kind == "f" else clip_to(source.dtype)[0][1:3]
        if source.dtype.kind != "f" and source.itemsize == 4:
            limits = np.iinfo(source.dtype).min, np.iinfo(source.dtype).max
        lasts, last_cells = (side - 1 for side in sides), (max(side - 2, 0) for side in sides)
        frame = np.array([*gains, *lasts, box.left, box.top, *last_cells, *limits], np.float64)
        (stages, nodes, tables), us, vs, _ = route_of(self.moves)
        route = stages if self.fill else stages[:0], nodes, tables
        is_small = source.itemsize == 1 and max(max(*move.before, *move.after) for move in self.moves) <= _FLOAT32_SIDE
        places = _IN_FLOAT32 if is_small else _IN_FLOAT64
        kind, border = _FILTERS[self.interpolation or "nearest"], np.array(self.fill or (0,) * source.shape[2], dtype)
        sampling = source, frame, smooth_stages(self.moves), places, route, (us, vs), kind, border
        return *sampling, tuple(rows), tuple(columns)

    def _seen(self, small: Shape, rows: Axis, columns: Axis) -> tuple[Array, Box]:
        """As much of the base, resized to `small`, as the axes see."""
        base, shape = self.base, self.base.shape
        if small == shape and (base.is_rendered or math.prod(shape) <= _WHOLE_BASE * rows.visible * columns.visible):
            return base.array(), Box(0, 0, *shape)
        (top, rows), (left, columns) = rows.trimmed(), columns.trimmed()
        low, high = np.array([left, top], np.float64), np.array([left + columns.size, top + rows.size], np.float64)
        for move in reversed(self.moves):
            low, high = move.source_bounds(low, high)
        (left, right), (top, bottom) = (
            (max(math.floor(begin * new / old) - _MARGIN, 0), min(math.ceil(end * new / old) + _MARGIN, new))
            for begin, end, old, new in zip(low.tolist(), high.tolist(), shape[::-1], small[::-1], strict=True)
        )
        base = base if small == shape else base.resized(small, True, False)
        seen = np.ascontiguousarray(base.windowed(top, left, (bottom - top, right - left), None).view())
        seen.flags.writeable = False  # the kernels are compiled for that
        return seen, Box(top, left, bottom, right)

    def _prefiltered_shape(self) -> Shape:
        """Two taps skip pixels once an axis shrinks to half, so such an axis is first resized with antialiasing."""
        shape, steps = self.base.shape, IDENTITY
        if not self.antialias or self.interpolation in (None, "nearest"):
            return shape
        for move in self.moves:
            steps = product(steps, move.central_steps())
        across, down = (step if step > 2 - 1e-9 else 1 for step in (math.hypot(a, b) for a, b, _ in steps[:2]))
        return math.ceil(shape[0] / down - 1e-9) or 1, math.ceil(shape[1] / across - 1e-9) or 1

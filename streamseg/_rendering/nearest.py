"""A label map with pending geometry. Nearest-neighbour moves compose exactly, however many there are."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from streamseg._formats.paged import Paged
from streamseg._kernels.labels import gather, largest_class
from streamseg._kernels.routes import gather_along
from streamseg._rendering.limits import require_renderable
from streamseg._rendering.moves import Move, Window, trace
from streamseg._rendering.moves.tracing import are_separable, program_of, route_of
from streamseg._typing import Array, Shape


class NearestRaster:
    """An immutable (H, W) or (H, W, C) array, the moves not yet made on it, and the value of its padding."""

    __slots__ = ("_indices", "_rendered", "fill", "moves", "source")

    def __init__(self, source: Array | Paged, fill: float, moves: tuple[Move, ...] = ()) -> None:
        """`source` must be C-contiguous and must never change. Its type must hold `fill`."""
        self._rendered: Array | None = None
        if not moves and not isinstance(source, Paged):
            source.setflags(False)  # type: ignore[call-arg]  # by position it is faster
            self._rendered = source
        self.source = source
        self.fill = fill
        self.moves = moves
        self._indices: tuple[Array, Array] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NearestRaster, (self.array(), self.fill)

    @property
    def shape(self) -> Shape:
        return self.moves[-1].after if self.moves else (self.source.shape[0], self.source.shape[1])

    def moved(self, move: Move) -> "NearestRaster":
        return NearestRaster(self.source, self.fill, (*self.moves, move))

    def window(self, top: int, left: int, height: int, width: int) -> "NearestRaster":
        return self.moved(Window(self.shape, (height, width), top, left))

    def _traced(self) -> tuple[Array, Array, Array]:
        """As much of the source as it shows, and the row and column in that of each pixel."""
        if self._indices is None:
            self._indices = trace(self.moves, self.shape)
        if not isinstance(self.source, Paged):
            return self.source, *self._indices
        (top, bottom, rows), (left, right, columns) = map(_localized, self._indices)
        return self.source.window(top, left, bottom, right), rows, columns

    def array(self) -> Array:
        """The moved array, read-only."""
        if self._rendered is None:
            require_renderable(self.shape, self.source.shape)
            out = np.empty(self.shape + self.source.shape[2:], self.source.dtype)
            self.render_into(out)
            out.flags.writeable = False
            self._rendered = out
        return self._rendered

    def renderer(self, out: Array) -> Callable[[], None]:
        """What does `render_into` later, as in `SmoothRaster`."""
        source = self.source
        if isinstance(source, Paged) or source.ndim != 2 or source.dtype.kind == "f" or not are_separable(self.moves):
            return partial(self.render_into, out)
        return partial(gather, *self._traced(), np.array([self.fill], source.dtype), out)

    def render_into(self, out: Array) -> None:
        """Write all of `out`, (H, W) or (H, W, C), with `fill` past this map's size."""
        source = self.source
        is_plain = len(source.shape) == 2 and source.dtype != np.float16
        if is_plain and isinstance(source, np.ndarray) and not are_separable(self.moves):
            gather_along(*route_of(self.moves), source, np.array([self.fill], source.dtype), out)
            return
        source, rows, columns = self._traced()
        if rows.ndim == 2:
            out[...] = self.fill
            is_real = (rows >= 0).reshape(rows.shape + (1,) * (out.ndim - 2))
            flat = source.reshape(-1, *source.shape[2:])
            picked = flat.take(rows.astype(np.int64) * source.shape[1] + columns, axis=0, mode="clip")
            np.copyto(out[: rows.shape[0], : rows.shape[1]], picked, casting="unsafe", where=is_real)
            return
        if source.ndim == 2 and source.dtype != np.float16:
            gather(source, rows, columns, np.array([self.fill], source.dtype), out)
            return
        out[...] = self.fill
        ys, xs = np.flatnonzero(rows >= 0), np.flatnonzero(columns >= 0)
        if ys.size and xs.size:
            out[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1] = source.take(rows[ys], 0).take(columns[xs], 1)

    def largest_class(self, top: int, left: int, height: int, width: int) -> tuple[int, int]:
        """Pixels of the commonest value, and of all values, in a window. `fill` counts for neither."""
        if isinstance(self.source, Paged):
            window = NearestRaster(self.window(top, left, height, width).array(), self.fill)
            return window.largest_class(0, 0, height, width)
        if self.source.dtype.kind == "u" and self.source.itemsize <= 2:
            source, moves = (self.source, self.moves) if are_separable(self.moves) else (self.array(), ())
            rows, columns = self.shape
            inside = top, left, min(height, rows - top), min(width, columns - left)
            return largest_class(source, program_of(moves), inside, int(self.fill))
        values = self.array()[top : top + height, left : left + width]
        counts = np.unique(values[values != self.fill], return_counts=True)[1]
        return int(counts.max(initial=0)), int(counts.sum())


def _localized(indices: Array) -> tuple[int, int, Array]:
    """The range of the indices that are not −1, and the same indices from its start."""
    real = indices[indices >= 0]
    begin, end = (int(real.min()), int(real.max()) + 1) if real.size else (0, 1)
    return begin, end, np.maximum(indices - begin, -1)

"""A label map with pending geometry. Nearest-neighbour moves compose exactly, however many there are."""

from typing import Any

import numpy as np

from streamseg._kernels.labels import gather, largest_class
from streamseg._rendering.moves import Move, trace
from streamseg._typing import Array, Shape


class NearestRaster:
    """An immutable (H, W) or (H, W, C) array, the moves not yet made on it, and the value of its padding."""

    __slots__ = ("_indices", "_rendered", "fill", "moves", "source")

    def __init__(self, source: Array, fill: float, moves: tuple[Move, ...] = ()) -> None:
        """`source` must be C-contiguous and must never change. Its type must hold `fill`."""
        if not moves:
            source.flags.writeable = False
        self.source = source
        self.fill = fill
        self.moves = moves
        self._rendered = None if moves else source
        self._indices: tuple[Array, Array] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NearestRaster, (self.array(), self.fill)

    @property
    def shape(self) -> Shape:
        return self.moves[-1].after if self.moves else (self.source.shape[0], self.source.shape[1])

    def moved(self, move: Move) -> "NearestRaster":
        return NearestRaster(self.source, self.fill, (*self.moves, move))

    def _traced(self) -> tuple[Array, Array]:
        if self._indices is None:
            self._indices = trace(self.moves, self.shape)
        return self._indices

    def array(self) -> Array:
        """The moved array, read-only."""
        if self._rendered is None:
            out = np.empty(self.shape + self.source.shape[2:], self.source.dtype)
            self.render_into(out)
            out.flags.writeable = False
            self._rendered = out
        return self._rendered

    def render_into(self, out: Array) -> None:
        """Write all of `out`, (H, W) or (H, W, C), with `fill` past this map's size."""
        rows, columns = self._traced()
        if rows.ndim == 2:
            out[...] = self.fill
            is_real = (rows >= 0).reshape(rows.shape + (1,) * (out.ndim - 2))
            flat = self.source.reshape(-1, *self.source.shape[2:])
            picked = flat.take(rows.astype(np.int64) * self.source.shape[1] + columns, axis=0, mode="clip")
            np.copyto(out[: rows.shape[0], : rows.shape[1]], picked, casting="unsafe", where=is_real)
            return
        if self.source.ndim == 2 and self.source.dtype != np.float16:
            gather(self.source, rows, columns, np.array([self.fill], self.source.dtype), out)
            return
        out[...] = self.fill
        ys, xs = np.flatnonzero(rows >= 0), np.flatnonzero(columns >= 0)
        if ys.size and xs.size:
            out[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1] = self.source.take(rows[ys], 0).take(columns[xs], 1)

    def largest_class(self, top: int, left: int, height: int, width: int) -> tuple[int, int]:
        """Pixels of the commonest value, and of all values, in a window. `fill` counts for neither."""
        if self.source.dtype.kind == "u" and self.source.itemsize <= 2:
            source, (rows, columns) = self.source, self._traced()
            if rows.ndim == 2:
                source, (rows, columns) = self.array(), trace((), self.shape)
            return largest_class(source, rows[top : top + height], columns[left : left + width], int(self.fill))
        window = self.array()[top : top + height, left : left + width]
        counts = np.unique(window[window != self.fill], return_counts=True)[1]
        return int(counts.max(initial=0)), int(counts.sum())

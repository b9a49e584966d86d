"""A cloud's pending work: choices merge into one index, and moves wait for the pass that writes the points."""

from functools import cache
from typing import NamedTuple

import numpy as np

from streamseg._kernels import clouds
from streamseg._rendering.boxes3d import scale_of
from streamseg._typing import Array, Shape

_MOST_SHARED_ROWS = 1 << 22
_NO_MOVES, _NO_NORMALS = np.empty((0, 4, 4)), np.empty((0, 3), np.int64)


def all_rows(count: int) -> Array:
    """0 to `count` − 1 as read-only int32."""
    return _shared_rows(count.bit_length())[:count] if count < _MOST_SHARED_ROWS else _frozen(_rows(count))


def is_all_rows(rows: Array) -> bool:
    """True only for what `all_rows` gave, and then at no cost."""
    return len(rows) < _MOST_SHARED_ROWS and rows.base is _shared_rows(len(rows).bit_length())


@cache
def _shared_rows(bits: int) -> Array:
    return _frozen(_rows(1 << bits))


def _rows(count: int) -> Array:
    return np.arange(count, dtype=np.int32)


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def chosen_rows(rows: Array, places: Array) -> Array:
    """`rows[places]`, read-only."""
    is_compiled = rows.dtype == places.dtype == np.int32 and places.flags.carray and not rows.flags.writeable
    return _frozen(clouds.taken(rows, places) if is_compiled else rows.take(places))


def shuffled_rows(count: int, generator: np.random.Generator) -> Array:
    """What a new `generator`'s `permutation(count)` gives, as int32, in a third of the time."""
    order, last = _rows(count), count - 1
    while last > 0:  # a place takes from one to two words
        last = clouds.shuffle_down(order, last, generator.bit_generator.random_raw(3 * last // 4 + 8).view(np.uint32))
    return order


class PendingPoints(NamedTuple):
    """Attributes:
    source: (N, F) float32, read-only and C-contiguous.
    rows: (M,) int32, read-only: the chosen ones, in their order.
    columns: The chosen ones, which begin with 0, 1, 2.
    matrices: The moves, (4, 4) float64 each, in their order. Each scales all axes alike.
    normals: For each normal that turns with the moves, its three places in `columns`.
    """

    source: Array
    rows: Array
    columns: tuple[int, ...]
    matrices: tuple[Array, ...] = ()
    normals: tuple[tuple[int, ...], ...] = ()

    @staticmethod
    def of(points: Array) -> "PendingPoints":
        source = _frozen(np.ascontiguousarray(points, np.float32).view())
        return PendingPoints(source, all_rows(len(points)), tuple(range(points.shape[1])))

    def chosen(self, rows: Array) -> "PendingPoints":
        return PendingPoints(self.source, chosen_rows(self.rows, rows), *self[2:])

    def moved(self, matrix: Array, normals: tuple[tuple[int, ...], ...]) -> "PendingPoints":
        return PendingPoints(self.source, self.rows, self.columns, (*self.matrices, matrix), normals)

    def _parts(self) -> tuple[Array, Array, Array]:
        return self.source, self.rows, np.array(self.matrices, np.float64) if self.matrices else _NO_MOVES

    def within(self, bounds: Array) -> Array:
        """The places of the points strictly inside (6,) float32 `bounds`."""
        return clouds.places_within(*self._parts(), bounds)

    def seen(self, camera: Array, shape: Shape) -> Array:
        """The places of the points that (3, 4) `camera` projects into an image of this shape."""
        is_untouched = not self.matrices and is_all_rows(self.rows) and self.source.shape[1] == 4
        return clouds.places_seen(*self._parts(), np.array([*camera.flat, *shape], np.float64), is_untouched)

    def bounds(self) -> Array:
        """(2, 3) float64: the lowest and the highest x, y and z, or zeros without points."""
        if not len(self.rows):
            return np.zeros((2, 3))
        lows, highs = clouds.extremes(*self._parts())
        return np.array([lows.min(1), highs.max(1)], np.float64)

    def rendered(self, out: Array | None = None) -> Array:
        """(M, G) float32, in `out` or in new memory."""
        out = np.empty((len(self.rows), len(self.columns)), np.float32) if out is None else out
        if not self.matrices and is_all_rows(self.rows) and self.columns == tuple(range(self.source.shape[1])):
            out[...] = self.source
            return out
        normals, turns = _NO_NORMALS, _NO_MOVES
        if self.normals:
            normals, turns = np.array(self.normals, np.int64), np.array([m / scale_of(m) for m in self.matrices])
            turns[:, :, 3] = 0
        clouds.render_points(*self._parts(), np.array(self.columns, np.int64), normals, turns, out)
        return out

"""A cloud's pending work: choices merge into one index, and moves wait for the pass that writes the points."""

from functools import cache
from typing import NamedTuple

import numpy as np

from streamseg._kernels import clouds
from streamseg._kernels.point_groups import GROUP
from streamseg._kernels.shuffling import write_permutation
from streamseg._rendering.boxes3d import scale_of
from streamseg._typing import Array, Shape

_MOST_SHARED_ROWS = 1 << 22
_NO_MOVES = np.empty((0, 4, 4))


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
    if rows.dtype == places.dtype == np.int32 and places.flags.carray and not rows.flags.writeable:
        if clouds.take(rows, places, chosen := np.empty(len(places), np.int32)):
            return _frozen(chosen)
        raise IndexError("a point's row is out of range")
    return _frozen(rows.take(places))


def shuffled_rows(count: int, seed: int) -> Array:
    """What `np.random.default_rng(seed).permutation(count)` gives, as int32. `seed` has at most 128 bits."""
    write_permutation(np.frombuffer(seed.to_bytes(16, "little"), np.uint32), order := np.empty(count, np.int32))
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
        places = np.empty(len(self.rows) + GROUP, np.int32)
        return places[: clouds.places_within(*self._parts(), bounds, places)]

    def seen(self, camera: Array, shape: Shape) -> Array:
        """The places of the points that (3, 4) `camera` projects into an image of this shape."""
        is_untouched = not self.matrices and is_all_rows(self.rows) and self.source.shape[1] == 4
        terms, places = (
            np.array([*camera.ravel().tolist(), *shape], np.float64),
            np.empty(len(self.rows) + GROUP, np.int32),
        )
        return places[: clouds.places_seen(*self._parts(), terms, is_untouched, places)]

    def bounds(self) -> Array:
        """(2, 3) float64: the lowest and the highest x, y and z, or zeros without points."""
        if not len(self.rows):
            return np.zeros((2, 3))
        clouds.extremes(*self._parts(), ends := np.empty((2, 3, GROUP), np.float32))
        return np.array([ends[0].min(1), ends[1].max(1)], np.float64)

    def rendered(self, out: Array | None = None) -> Array:
        """(M, G) float32, in `out` or in new memory."""
        out = np.empty((len(self.rows), len(self.columns)), np.float32) if out is None else out
        if not self.matrices and is_all_rows(self.rows) and self.columns == tuple(range(self.source.shape[1])):
            out[...] = self.source
            return out
        clouds.render_points(*self._parts(), np.array(self.columns, np.int64), out)
        for normal in self.normals:
            turns = np.array([matrix / scale_of(matrix) for matrix in self.matrices])
            turns[:, :, 3] = 0
            clouds.turn_columns(out, np.array(normal, np.int64), turns)
        return out

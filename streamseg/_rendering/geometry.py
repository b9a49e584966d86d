"""The history of a sample's canvas: enough to tell padding from pixels, and to undo it all."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg._formats.paged import Paged
from streamseg._kernels.labels import mark_outside, mark_outside_all
from streamseg._kernels.routes import mark_padding
from streamseg._rendering.box import NOTHING, Box, box_around, box_of
from streamseg._rendering.limits import require_renderable, require_sides
from streamseg._rendering.moves import Move, matrix_of
from streamseg._rendering.moves.tracing import are_separable, program_of, route_of
from streamseg._rendering.nearest import NearestRaster
from streamseg._typing import Array, Shape

_ALWAYS_FITS = 20_000
"""Of a canvas's height plus width. It spares each step two calls."""


class Voids(NamedTuple):
    """The pixels for which a file has no data.

    Attributes:
        marks: (H, W) uint8, 1 on them, on the canvas after `depth` moves.
        are_padding: Otherwise they count as real for all but the steps that scale intensities.
    """

    marks: Array | Paged
    are_padding: bool
    depth: int = 0


class Geometry(NamedTuple):
    """Attributes:
    original: The shape when the sample was decoded or built.
    shape: The canvas now, padding included.
    real: The part of the canvas that is not padding; None after a warp, when it is no box.
    moves: What led here.
    is_restorable: False once a user replaced the fields with ones of another size.
    first_padding: (H, W) bool, if there was padding before the first of `moves`; or the boxes that were none.
    """

    original: Shape
    shape: Shape
    real: Box | None
    moves: tuple[Move, ...] = ()
    is_restorable: bool = True
    first_padding: Array | tuple[Box, ...] | None = None
    voids: Voids | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Geometry, tuple(self.settled() if self.voids else self)

    def settled(self) -> "Geometry":
        """The same without an open file, and with only the voids that lie under the canvas."""
        if self.voids is None:
            return self
        return self._replace(voids=self.voids._replace(marks=self._marks(self.voids).array(), depth=len(self.moves)))

    def _marks(self, voids: Voids) -> NearestRaster:
        """With the padding that moves have added."""
        return NearestRaster(voids.marks, 1, self.moves[voids.depth :])

    def without_data(self) -> Array | None:
        """(H, W) bool, true on padding and on voids. None if there can be neither."""
        if self.voids is not None:
            return self._marks(self.voids).array().view(np.bool_)
        return self.padding() if self.is_padded else None

    @staticmethod
    def of(shape: Shape) -> "Geometry":
        return _geometry((shape, shape, box_of((0, 0, *shape)), (), True, None, None))

    @property
    def is_padded(self) -> bool:
        """After a warp it is taken to be."""
        return self.real != (0, 0, *self.shape)

    def restarted(self, shape: Shape, padding: Array | None = None) -> "Geometry":
        """After a change that we could not follow. `padding` is (H, W) bool, if it is known."""
        if padding is None or not padding.any():
            return Geometry(self.original, shape, Box(0, 0, *shape), (), is_restorable=False)
        top, left, bottom, right = box = box_around(~padding)
        return Geometry(
            self.original, shape, None if padding[top:bottom, left:right].any() else box, (), False, padding
        )

    def moved(self, move: Move) -> "Geometry":
        (original, _, real, moves, is_restorable, first_padding, voids), after = self, move.after
        if after[0] + after[1] > _ALWAYS_FITS:
            require_sides(after, move.before)
            if not move.is_separable:  # masks are traced through it pixel by pixel
                require_renderable(after, original)
        if real is not None and (real != NOTHING or not move.is_separable):
            real = move.moved_box(real)
            real = real if real is None or (real.top < real.bottom and real.left < real.right) else NOTHING
        return _geometry((original, after, real, (*moves, move), is_restorable, first_padding, voids))

    def matrix(self) -> Array | None:
        """(3, 3) float64: takes the original's (x, y, 1) to the canvas. None after a perspective or a distortion."""
        return matrix_of(self.moves)

    def real_box(self) -> Box:
        """The bounding box of the real pixels."""
        return box_around(~self.padding()) if self.real is None else self.real

    def padding(self) -> Array:
        """(H, W) bool, true on all but the real pixels."""
        require_renderable(self.shape, self.original)
        out = np.empty(self.shape, np.bool_)
        self.write_padding(out)
        return out

    def without_copies(self) -> "Geometry":
        """With padding in place of every reflected border."""
        if not any(move.makes_copies for move in self.moves):
            return self
        return self._replace(real=None, moves=tuple(move.without_copies() for move in self.moves))

    def padding_writer(self, out: Array) -> Callable[[], None]:
        """What does `write_padding` later."""
        return partial(self.write_padding, out) if self.real is None else partial(mark_outside, out, *self.real)

    def write_padding(self, out: Array) -> None:
        """Set `out`, a boolean (H, W) at least as large as the canvas, to True on all but the real pixels."""
        if self.real is not None:
            mark_outside(out, *self.real)
        elif self.voids is not None and self.voids.are_padding:
            self._marks(self.voids).render_into(out.view(np.uint8))
        elif self.first_padding is None and not are_separable(self.moves):
            mark_padding(*route_of(self.moves), out)
        elif isinstance(self.first_padding, tuple) and are_separable(self.moves):
            mark_outside_all(out, np.array(self.first_padding, np.int64), program_of(self.moves), *self.shape)
        else:
            first = np.zeros(self.original, np.bool_) if self.first_padding is None else self.first_padding
            if isinstance(first, tuple):
                shape = self.moves[0].before
                first = Geometry(shape, shape, None, first_padding=first).padding()
            NearestRaster(first.view(np.uint8), 1, self.moves).render_into(out.view(np.uint8))


_geometry: Callable[[tuple[Any, ...]], Geometry] = partial(tuple.__new__, Geometry)
"""Unlike the constructor, it runs no Python."""

"""What every move can do."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import msgspec
import numpy as np
from torch import Tensor

from streamseg._rendering.box import Box
from streamseg._typing import Array, Shape

if TYPE_CHECKING:
    from streamseg._rendering.smooth import SmoothRaster

Affine: TypeAlias = tuple[tuple[float, float, float], tuple[float, float, float]]
"""Rows of the matrix that takes (x, y, 1) to (x', y'). Pixel i spans i to i + 1."""
Matrix: TypeAlias = tuple[tuple[float, float, float], tuple[float, float, float], tuple[float, float, float]]
IDENTITY: Matrix = (1, 0, 0), (0, 1, 0), (0, 0, 1)
FAR = 1e7
"""A point beyond a perspective's horizon goes about this many pixels away, or further."""


class Move(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One geometric change, such as a resize, a crop, a flip or a warp. `Field.moved` gets each in turn.

    Coordinates are (x, y) in pixels, and pixel i spans i to i + 1.

    Attributes:
        before, after: The canvas's (height, width).
    """

    before: Shape
    after: Shape

    is_separable: ClassVar[bool] = True
    """Whether it treats rows and columns apart, and so has an `instruction`."""
    is_exact: ClassVar[bool] = False
    """Whether each new pixel is one old pixel, and none comes twice."""
    can_cut: ClassVar[bool] = False
    """False for a move that always takes the whole canvas to the whole canvas."""

    @property
    def fill(self) -> tuple[float, ...]:
        """The colour of any padding that it adds to an image: one value, or one for each channel."""
        return (0.0,)

    @property
    def mirrors(self) -> bool:
        """Whether it makes a mirror image, so that left and right change places."""
        (a, b, _), (d, e, _) = self._matrix()
        return a * e < b * d

    @property
    def makes_copies(self) -> bool:
        """Whether a reflected border may show a point more than once. `points` refuses such a move."""
        return self.inset >= 0

    def without_copies(self) -> "Move":
        """The same move with a border of padding, for a field that need not follow the reflections."""
        return self

    def points(self, xy: Any) -> Array:
        """Where points (…, 2) lie afterwards, as float64. They may be outside the new canvas."""
        if self.makes_copies:
            raise ValueError(
                "a reflected border shows copies of objects, lines and points, which would have no labels; "
                "use border='pad'"
            )
        return self._forwards(np.asarray(xy, np.float64))

    def _forwards(self, xy: Array) -> Array:
        matrix = np.array(self._matrix(), np.float64)
        moved: Array = xy @ matrix[:, :2].T + matrix[:, 2]
        return moved

    def inverse(self) -> "Move":
        """The move that takes `after` back to `before`."""
        raise NotImplementedError

    def affine(self) -> Affine | None:
        """Two rows that take (x, y, 1) to (x', y'), or None for a perspective or a distortion."""
        return None

    def _matrix(self) -> Affine:
        if (matrix := self.affine()) is None:
            raise NotImplementedError
        return matrix

    def jacobians(self) -> Array:
        """What it does to short vectors: (2, 2), or (*after, 2, 2) if that differs among the new pixels."""
        return np.array(self._matrix(), np.float64)[:, :2]

    @property
    def flips(self) -> tuple[bool, bool]:
        """Whether it is a horizontal flip, and a vertical one."""
        return False, False

    @property
    def keeps_all_pixels(self) -> bool:
        height, width = self.before
        corners = self.without_copies().points([(0, 0), (width, 0), (0, height), (width, height)])
        return bool(((corners > -1e-6) & (corners < np.add(self.after[::-1], 1e-6))).all())

    def instruction(self) -> tuple[int, ...]:
        """For `_kernels.labels.trace`."""
        raise NotImplementedError

    @property
    def inset(self) -> float:
        """See `_kernels.stage_maps.INSET`."""
        return -1.0

    def backwards(self) -> Matrix | None:
        """From a new point (x, y, 1) to the old; or None for a move that has a `grid`."""
        if (matrix := self.affine()) is None:
            return None
        (a, b, c), (d, e, f) = matrix
        area = a * e - b * d
        first, second = (e / area, -b / area, (b * f - e * c) / area), (-d / area, a / area, (d * c - a * f) / area)
        return first, second, (0, 0, 1)

    def grid(self) -> tuple[Array, Array, float]:
        """The nodes and the frame of `_kernels.displacements`, and the longest offset along an axis."""
        raise NotImplementedError

    def sources(self, xy: Any) -> Array:
        """Where new points (…, 2) come from, before any reflection."""
        return projected(np.array(self.backwards()), np.asarray(xy, np.float64))

    def central_steps(self) -> Matrix:
        """The affine map that is like `backwards` in the middle of the new canvas, apart from its shift."""
        if (matrix := self.backwards()) is None or matrix[2] == (0, 0, 1):
            return matrix or IDENTITY
        x, y, depth = (a * self.after[1] / 2 + b * self.after[0] / 2 + c for a, b, c in matrix)
        if depth <= 0:
            return IDENTITY
        (a, b, _), (d, e, _), (g, h, _) = matrix
        x, y = x / depth, y / depth
        return ((a - x * g) / depth, (b - x * h) / depth, 0), ((d - y * g) / depth, (e - y * h) / depth, 0), (0, 0, 1)

    def source_bounds(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Boxes on the old canvas around all that boxes on the new one show. Their corners are (…, 2) of x and y."""
        (low, high), size = self._source_bounds(low, high), np.array(self.before[::-1])
        if self.makes_copies:
            low, high = np.minimum(low, 2 * size - 1 - high), np.maximum(high, 1 - low)
        return np.minimum(np.maximum(low, 0), size), np.minimum(np.maximum(high, 0), size)

    def _source_bounds(self, low: Array, high: Array) -> tuple[Array, Array]:
        corners = self.sources([low, high, np.where((True, False), low, high), np.where((False, True), low, high)])
        beyond = (np.abs(corners).max((0, -1)) > FAR)[..., None]
        return np.where(beyond, -np.inf, corners.min(0)), np.where(beyond, np.inf, corners.max(0))

    def moved_box(self, box: Box) -> Box | None:
        """The pixels that come from `box`, or None if they are no box. The result may be empty."""
        return None

    def pending_on(self, raster: "SmoothRaster", fill: tuple[float, ...], may_overshoot: bool) -> "SmoothRaster":
        """`fill` has a value for each channel."""
        raise NotImplementedError

    def undone(self, planes: Tensor, fill: float, align_corners: bool) -> Tensor:
        """Take a prediction (K, *after) to (K, *before), on its device."""
        raise NotImplementedError


def product(left: Matrix, right: Matrix) -> Matrix:
    """NumPy takes longer to start."""
    (a, b, c), (d, e, f), (g, h, i) = right
    first, second, third = [(x * a + y * d + z * g, x * b + y * e + z * h, x * c + y * f + z * i) for x, y, z in left]
    return first, second, third


def determinant(matrix: Matrix) -> float:
    (a, b, c), (d, e, f), (g, h, i) = matrix
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def inverted(matrix: Matrix) -> Matrix:
    ((a, b, c), (d, e, f), (g, h, i)), volume = matrix, determinant(matrix)
    adjugate = (
        (e * i - f * h, c * h - b * i, b * f - c * e),
        (f * g - d * i, a * i - c * g, c * d - a * f),
        (d * h - e * g, b * g - a * h, a * e - b * d),
    )
    first, second, third = [(x / volume, y / volume, z / volume) for x, y, z in adjugate]
    return first, second, third


def projected(matrix: Array, xy: Array) -> Array:
    """Points (…, 2) through a (3, 3) matrix."""
    moved = xy @ matrix[:, :2].T + matrix[:, 2]
    points: Array = moved[..., :2] / np.maximum(moved[..., 2:], FAR**-2)
    return points


def matrix_of(moves: Sequence[Move]) -> Array | None:
    """(3, 3) float64: all of `moves` in one, if all are affine."""
    matrix = np.eye(3)
    for move in moves:
        if (own := move.affine()) is None:
            return None
        matrix = np.array([*own, (0, 0, 1)]) @ matrix
    return matrix


def points_after(moves: Sequence[Move], xy: Array) -> Array:
    """Where points (…, 2) lie after all of `moves`, apart from any reflected copies."""
    for move in moves:
        xy = move.without_copies().points(xy)
    return xy


def points_before(moves: Sequence[Move], xy: Array) -> Array:
    """The way back from `points_after`."""
    for move in reversed(moves):
        xy = move.sources(xy)
    return xy

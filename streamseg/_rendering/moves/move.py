"""What every move can do."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import msgspec
import numpy as np
from torch import Tensor

from streamseg._kernels import labels
from streamseg._rendering.box import Box
from streamseg._typing import Array, Shape

if TYPE_CHECKING:
    from streamseg._rendering.smooth import SmoothRaster

Affine: TypeAlias = tuple[tuple[float, float, float], tuple[float, float, float]]
"""Rows of the matrix that takes (x, y, 1) to (x', y'). Pixel i spans i to i + 1."""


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
        (a, b, _), (d, e, _) = self.affine()
        return a * e < b * d

    def points(self, xy: Any) -> Array:
        """Where points (…, 2) lie afterwards, as float64. They may be outside the new canvas."""
        matrix = np.array(self.affine(), np.float64)
        moved: Array = np.asarray(xy, np.float64) @ matrix[:, :2].T + matrix[:, 2]
        return moved

    def inverse(self) -> "Move":
        """The move that takes `after` back to `before`."""
        raise NotImplementedError

    def affine(self) -> Affine:
        raise NotImplementedError

    @property
    def flips(self) -> tuple[bool, bool]:
        """Whether it is a horizontal flip, and a vertical one."""
        return False, False

    @property
    def keeps_all_pixels(self) -> bool:
        height, width = self.before
        corners = self.points([(0, 0), (width, 0), (0, height), (width, height)])
        return bool(((corners > -1e-6) & (corners < np.add(self.after[::-1], 1e-6))).all())

    def instruction(self) -> tuple[int, ...]:
        """For `_kernels.labels.trace`."""
        raise NotImplementedError

    def trace_back(self, ys: Array, xs: Array, rows: Array, columns: Array) -> None:
        """For a move without an instruction: see `_kernels.warp.trace_back`."""
        raise NotImplementedError

    def moved_box(self, box: Box) -> Box | None:
        """The pixels that come from `box`, or None if they are no box. The result may be empty."""
        return None

    def pending_on(self, raster: "SmoothRaster", fill: tuple[float, ...], may_overshoot: bool) -> "SmoothRaster":
        """`fill` has a value for each channel."""
        raise NotImplementedError

    def undone(self, planes: Tensor, fill: float, align_corners: bool) -> Tensor:
        """Take a prediction (K, *after) to (K, *before), on its device."""
        raise NotImplementedError


def matrix_of(moves: Sequence[Move]) -> Array:
    """(3, 3) float64: all of `moves` in one."""
    matrix = np.eye(3)
    for move in moves:
        matrix = np.array([*move.affine(), (0, 0, 1)]) @ matrix
    return matrix


def trace(moves: Sequence[Move], shape: Shape) -> tuple[Array, Array]:
    """The source row and column of each pixel after `moves`, which end at `shape`. Padding is −1.

    They are (H,) and (W,), or both (H, W) if a move is not separable.
    """
    general: list[Move] = []
    programs: list[list[tuple[int, ...]]] = [[]]
    for move in moves:
        if move.is_separable:
            programs[-1].append(move.instruction())
        else:
            general.append(move)
            programs.append([])
    rows, columns = _trace_axes(programs.pop(), shape)
    if general:
        columns, rows = np.meshgrid(columns.astype(np.int32), rows.astype(np.int32))
    for move in reversed(general):
        move.trace_back(rows, columns, *_trace_axes(programs.pop(), move.before))
    return rows, columns


def _trace_axes(program: list[tuple[int, ...]], shape: Shape) -> tuple[Array, Array]:
    return labels.trace(np.array(program, np.int64).reshape(-1, 7), *shape)

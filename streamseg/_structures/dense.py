"""A user's own per-pixel field."""

from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from PIL.Image import Image

from streamseg._arguments import option
from streamseg._rendering.moves import Move, Scale
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._structures.arrays import as_array, as_image, can_hold
from streamseg._typing import Array

Interpolation = Literal["nearest", "bilinear"]


class Dense:
    """Marks an entry of `Sample.extras`, such as depth, that follows the image's geometry.

    Values are moved, never changed: a flow field's vectors are not flipped or scaled.

    Args:
        array: (H, W) or (H, W, C), of the image's height and width.
        interpolation: "nearest" moves it exactly as the label map, and invents no values.
            "bilinear" moves it exactly as the image, but is never bicubic.
        fill: The value of padding.
    """

    __slots__ = ("_fill", "_ndim", "_raster")

    def __init__(self, array: Array, interpolation: Interpolation = "nearest", fill: float = 0) -> None:
        option("interpolation", interpolation, get_args(Interpolation))
        self._ndim = np.ndim(array)
        if self._ndim not in (2, 3):
            raise ValueError(f"Dense takes shape (height, width) or (height, width, channels), got {np.shape(array)}")
        if not isinstance(fill, Real | np.bool_):
            raise TypeError(f"fill must be a number, got {fill!r}")
        self._fill: float = fill
        self._raster: SmoothRaster | NearestRaster
        if interpolation == "nearest":
            self._raster = NearestRaster(as_array("Dense", array), fill)
        else:
            self._raster = SmoothRaster(as_image("Dense", array))
        if not can_hold(self._raster.source.dtype, fill):
            raise ValueError(f"fill={fill} does not fit in the array's type, {self._raster.source.dtype}")

    @property
    def array(self) -> Array:
        """(H, W) or (H, W, C), as it was given. Read-only."""
        array = self._raster.array()
        return array[..., 0] if array.ndim > self._ndim else array

    @property
    def interpolation(self) -> Interpolation:
        return "nearest" if isinstance(self._raster, NearestRaster) else "bilinear"

    @property
    def fill(self) -> float:
        return self._fill

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._raster.shape, *self._raster.source.shape[2 : self._ndim])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Dense({self.shape} {self._raster.source.dtype}, {self.interpolation}, fill={self._fill})"

    @staticmethod
    def _of(raster: SmoothRaster | NearestRaster, ndim: int, fill: float) -> "Dense":
        dense = Dense.__new__(Dense)
        dense._raster, dense._ndim, dense._fill = raster, ndim, fill
        return dense

    def _moved(self, move: Move) -> "Dense":
        if isinstance(self._raster, NearestRaster):
            return Dense._of(self._raster.moved(move), self._ndim, self._fill)
        move = move._replace(is_cubic=False) if isinstance(move, Scale) else move  # it would overshoot
        return Dense._of(self._raster.moved(move, (self._fill,) * self._raster.channels), self._ndim, self._fill)


def moved_extra(name: str, value: Any, move: Move) -> Any:
    """A Dense follows the move. Any other value stays, unless it looks like a per-pixel field."""
    if isinstance(value, Dense):
        return value._moved(move)
    shape = (value.height, value.width) if isinstance(value, Image) else tuple(getattr(value, "shape", ()))
    if move.before in (shape[:2], shape[-2:]):
        raise ValueError(
            f"extras[{name!r}] has the image's size {move.before} and would be left behind; "
            "wrap it in ss.Dense(...) so that it follows the geometry"
        )
    return value

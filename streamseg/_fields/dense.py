"""A user's own per-pixel field."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal, Self, get_args

import numpy as np
import torch

from streamseg._arguments import flag, option
from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import as_array, as_image, can_hold, read_only, to_numpy
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Gather, Refusal, pasted
from streamseg._formats.paged import Paged
from streamseg._rendering.moves import Move
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._typing import Array, Shape

Interpolation = Literal["nearest", "bilinear"]


def _turns(jacobians: Array, channels: int) -> Array:
    """(…, C, C) from (…, 2, 2). A normal keeps its length, so only the nearest turn or mirror applies to it."""
    if channels == 2:
        return jacobians
    (a, b), (c, d) = np.moveaxis(jacobians, (-2, -1), (0, 1))
    sign = np.where(a * d < b * c, -1, 1)
    cos, sin = np.array([a + sign * d, c - sign * b]) / np.hypot(a + sign * d, c - sign * b)
    rows = [[cos, -sign * sin, 0 * a], [sin, sign * cos, 0 * a], [0 * a, 0 * a, 0 * a + 1]]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


class Dense(Field):
    """An entry of `Sample.extras`, such as depth or flow, that follows the image's geometry and no colour step.

    In a batch it is (B, H, W) or (B, C, H, W), padded with its fill.

    Args:
        array: (H, W) or (H, W, C), of the image's height and width.
        interpolation: "nearest" moves it exactly as the label map, and invents no values.
            "bilinear" moves it exactly as the image, but is never bicubic.
        fill: The value of padding.
        vectors: Its floats are vectors with x to the right and y down. Two channels are a displacement in pixels, such
            as flow, which is mirrored, turned and scaled. Three are a normal, which is mirrored and turned about z.
            A pixel that holds `fill` in all channels stays as it is. Without this, values are never changed.
    """

    stored_as = "dense"
    _raster: SmoothRaster | NearestRaster
    _fill: float
    _ndim: int
    _turn: Array | None = None
    """For vectors, (C, C): what is still to be done to their values."""

    def __init__(
        self, array: Array, interpolation: Interpolation = "nearest", fill: float = 0, *, vectors: bool = False
    ) -> None:
        option("interpolation", interpolation, get_args(Interpolation))
        if not isinstance(fill, Real | np.bool_):
            raise TypeError(f"fill must be a number, got {fill!r}")
        self._fill, self._ndim = fill, len(array.shape) if isinstance(array, Paged) else np.ndim(array)
        if self._ndim not in (2, 3):
            raise ValueError(f"Dense takes shape (height, width) or (height, width, channels), got {np.shape(array)}")
        if interpolation == "nearest":
            self._raster = NearestRaster(array if isinstance(array, Paged) else as_array("Dense", array), fill)
        else:
            self._raster = SmoothRaster(array if isinstance(array, Paged) else as_image("Dense", array))
        source = self._raster.source
        if not can_hold(source.dtype, fill):
            raise ValueError(f"fill={fill} does not fit in the array's type, {source.dtype}")
        if flag("vectors", vectors):
            if source.dtype.kind != "f" or self.shape[2:] not in ((2,), (3,)):
                raise ValueError(f"vectors=True takes floats with 2 or 3 channels, got {self.shape} {source.dtype}")
            self._turn = np.eye(self.shape[2])

    @staticmethod
    def of_bands(bands: Array | Paged, interpolation: Interpolation, fill: float) -> "Dense":
        """From a file, which may still be open. A single band has no axis of its own."""
        dense = Dense(bands, interpolation, fill)  # type: ignore[arg-type]
        vars(dense).update(_ndim=3 if bands.shape[2:] > (1,) else 2)
        return dense

    @property
    def array(self) -> Array:
        """(H, W) or (H, W, C), as it was given. Read-only."""
        array = self._raster.array()
        if self._turn is None or np.array_equal(self._turn, np.eye(self._turn.shape[-1])):
            return array[..., 0] if array.ndim > self._ndim else array
        is_fill = (array == self._fill).all(2, keepdims=True)
        with np.errstate(invalid="ignore"):
            turned = array @ self._turn.T if self._turn.ndim == 2 else np.einsum("hwij,hwj->hwi", self._turn, array)
            return read_only(np.where(is_fill, array, turned.astype(array.dtype)))

    @property
    def interpolation(self) -> Interpolation:
        return "nearest" if isinstance(self._raster, NearestRaster) else "bilinear"

    @property
    def fill(self) -> float:
        return self._fill

    @property
    def vectors(self) -> bool:
        return self._turn is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._raster.shape, *self._raster.source.shape[2 : self._ndim])

    @property
    def canvas_shape(self) -> Shape:
        return self._raster.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        details = f"{self.interpolation}, fill={self._fill}{', vectors' * self.vectors}"
        return f"Dense({self.shape} {self._raster.source.dtype}, {details})"

    def _holding(self, array: Array) -> "Dense":
        return Dense(array, self.interpolation, self._fill, vectors=self.vectors)

    def moved(self, move: Move) -> "Dense":
        raster, turn = self._raster, self._turn
        if isinstance(raster, NearestRaster):
            raster = raster.moved(move)
        else:
            raster = move.pending_on(raster, (self._fill,) * raster.channels, False)
        if turn is not None:
            turn = _turns(move.jacobians(), len(turn)) @ turn
        dense = Dense.__new__(Dense)
        vars(dense).update(vars(self), _raster=raster, _turn=turn)
        return dense.rendered() if turn is not None and turn.ndim > 2 else dense

    def gathered(self, gather: Gather) -> "Dense":
        if self.vectors:
            raise Refusal("holds vectors, which another library's transform would not turn; use our geometric steps")
        return self._holding(gather(self.array, self._fill))

    def joined(self, other: Self, where: Array | None) -> "Dense":
        return self._holding(pasted(self.array, other.array, where))

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> torch.Tensor:
        arrays = [field.array for field in fields]
        batch.require_alike([f"channels {array.shape[2:]} of {array.dtype}" for array in arrays], "give them one type")
        out = batch.allocate((len(fields), *arrays[0].shape[2:], *batch.shape), arrays[0].dtype)
        for field, array, own in zip(fields, arrays, out, strict=True):
            height, width = array.shape[:2]
            own[..., :height, :width] = array if array.ndim == 2 else array.transpose(2, 0, 1)
            own[..., height:, :] = own[..., :height, width:] = field.fill
        return torch.from_numpy(out)

    @classmethod
    def uncollate(cls, collated: torch.Tensor, row: int) -> "Dense":
        return Dense(np.moveaxis(to_numpy(collated[row]), 0, -1 if collated.ndim == 4 else 0))

    def to_arrays(self) -> dict[str, Any]:
        fill = np.asarray(self._fill).item()
        return {"array": self.array, "interpolation": self.interpolation, "fill": fill, "vectors": self.vectors}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**arrays)

    def draw(self, canvas: Canvas) -> None:
        canvas.panel(
            "", np.hypot(*np.moveaxis(self.array, 2, 0)) if self.vectors and self.shape[2] == 2 else self.array
        )

    def rendered(self) -> "Dense":
        return self._holding(self.array)

    def sources(self) -> Sequence[Array | Paged]:
        return (self._raster.source,)

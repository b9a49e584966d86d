"""A class for each pixel."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from streamseg._arguments import integer
from streamseg._drawing.canvas import Canvas
from streamseg._drawing.colors import blended
from streamseg._fields.arrays import as_label_map, to_numpy
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Gather, Refusal, pasted
from streamseg._formats.paged import Paged
from streamseg._rendering.moves import Move
from streamseg._rendering.nearest import NearestRaster
from streamseg._typing import Array, Shape


class LabelMap(Field):
    """(H, W) integer class ids, with pending moves. Its raster's fill is the ignore value."""

    stored_as = "label_map"

    def __init__(self, raster: NearestRaster) -> None:
        self.raster = raster

    @property
    def array(self) -> Array:
        return self.raster.array()

    @property
    def canvas_shape(self) -> Shape:
        return self.raster.shape

    def __repr__(self) -> str:
        return f"{self.raster.shape} {self.raster.source.dtype}"

    def _holding(self, ids: Array) -> "LabelMap":
        return LabelMap(NearestRaster(ids, self.raster.fill))

    def moved(self, move: Move) -> "LabelMap":
        return LabelMap(self.raster.moved(move))

    def gathered(self, gather: Gather) -> "LabelMap":
        return self._holding(gather(self.array, self.raster.fill))

    def _beside(self, other: Self) -> tuple[Array, Array]:
        """Both arrays in one type."""
        if other.raster.fill != self.raster.fill:
            raise Refusal(f"has ignore_index={self.raster.fill}, but the partner's has {other.raster.fill}")
        dtype = np.result_type(self.array, other.array)
        return self.array.astype(dtype, copy=False), other.array.astype(dtype, copy=False)

    def joined(self, other: Self, where: Array | None) -> "LabelMap":
        return self._holding(pasted(*self._beside(other), where))

    def blended(self, other: Self, share: float) -> "LabelMap":
        """A pixel that shows two classes has no true one."""
        own, its = self._beside(other)
        return self._holding(np.where(own == its, own, own.dtype.type(self.raster.fill)))

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> torch.Tensor:
        batch.require_alike([f"ignore_index {field.raster.fill}" for field in fields], "use one")
        out = batch.allocate((len(fields), *batch.shape), np.int64)
        for field, own in zip(fields, out, strict=True):
            field.raster.render_into(own)
        return torch.from_numpy(out)

    @classmethod
    def uncollate(cls, collated: torch.Tensor, row: int) -> "LabelMap":
        return LabelMap(NearestRaster(to_numpy(collated[row]).astype(np.int64), 0))

    def to_arrays(self) -> dict[str, Any]:
        return {"semantic": self.array, "ignore_index": int(self.raster.fill)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        ignore_index = integer("ignore_index", arrays["ignore_index"])
        return cls(NearestRaster(as_label_map(arrays["semantic"], ignore_index), ignore_index))

    def draw(self, canvas: Canvas) -> None:
        ignore_index, image, legend = canvas.ignore_index, canvas.background, canvas.legend
        ids = np.where(canvas.padding, ignore_index, canvas.picked(self.array).astype(np.int64))
        is_ignored = ids == ignore_index
        overlay = np.where(is_ignored[..., None], image, blended(image, legend.colored(ids, ignore_index), 0.7))
        canvas.add("", legend.marked(overlay, is_ignored & ~canvas.padding, "ignored"))

    def rendered(self) -> "LabelMap":
        return self._holding(self.array)

    def sources(self) -> Sequence[Array | Paged]:
        return (self.raster.source,)

"""A class for each pixel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from streamseg._arguments import integer
from streamseg._drawing.canvas import Canvas
from streamseg._drawing.colors import blended
from streamseg._fields.arrays import as_label_map, to_numpy
from streamseg._fields.collation import Collation, Compact
from streamseg._fields.field import Field, Gather, Refusal, pasted
from streamseg._formats.paged import Paged
from streamseg._rendering.box import Box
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

    def _common_type(self, *others: Self) -> np.dtype[Any]:
        for other in others:
            if other.raster.fill != self.raster.fill:
                raise Refusal(f"has ignore_index={self.raster.fill}, but the partner's has {other.raster.fill}")
        return np.result_type(*(field.raster.source.dtype for field in (self, *others)))

    def _beside(self, other: Self) -> tuple[Array, Array]:
        dtype = self._common_type(other)
        return self.array.astype(dtype, copy=False), other.array.astype(dtype, copy=False)

    def joined(self, other: Self, where: Array | None) -> "LabelMap":
        return self._holding(pasted(*self._beside(other), where))

    def blended(self, other: Self, share: float) -> "LabelMap":
        """A pixel that shows two classes has no true one."""
        own, its = self._beside(other)
        return self._holding(np.where(own == its, own, own.dtype.type(self.raster.fill)))

    @classmethod
    def assembled(
        cls, fields: Sequence[Self], boxes: Sequence[Box], shape: Shape, fill: tuple[float, ...]
    ) -> "LabelMap":
        ids = np.full(shape, ignore_index := fields[0].raster.fill, cls._common_type(*fields))
        for field, (top, left, bottom, right) in zip(fields, boxes, strict=True):
            ids[top:bottom, left:right] = field.raster.window(top, left, bottom - top, right - left).array()
        return LabelMap(NearestRaster(ids, ignore_index))

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> "torch.Tensor | Compact":
        if len({field.raster.fill for field in fields}) > 1:
            batch.require_alike([f"ignore_index {field.raster.fill}" for field in fields], "use one")
        is_compact = batch.is_sent and all(field.raster.source.dtype == np.uint8 for field in fields)
        out = batch.allocate((len(fields), *batch.shape), np.uint8 if is_compact else np.int64)
        batch.renders += [field.raster.renderer(out[row]) for row, field in enumerate(fields)]
        return Compact(_widened, (out,)) if is_compact else torch.from_numpy(out)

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


def _widened(allocate: Callable[..., Array], ids: Array) -> torch.Tensor:
    np.copyto(out := allocate(ids.shape, np.int64), ids)
    return torch.from_numpy(out)

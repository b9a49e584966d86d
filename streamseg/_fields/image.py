"""A sample's image."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import as_image, can_hold, to_numpy
from streamseg._fields.collation import Collation, Compact
from streamseg._fields.field import Field, Recolor, Refusal
from streamseg._fields.image_batches import Unnormalized, collate_images
from streamseg._fields.nested_tensor import NestedTensor
from streamseg._formats.paged import Paged
from streamseg._rendering.box import Box
from streamseg._rendering.collage import Collage, Overlay
from streamseg._rendering.moves import Move
from streamseg._rendering.photo import Photo
from streamseg._rendering.smooth import SmoothRaster
from streamseg._rendering.tones import Normalization, Tones
from streamseg._typing import Array, Shape


class Image(Field):
    """(H, W, C) with its pending work, and what `normalize` used if it has been through that."""

    stored_as = "image"
    photo: Photo | None = None
    """What `raster` shows, while that is only a crop of a JPEG that may be decoded at a lower scale."""

    def __init__(self, raster: SmoothRaster, normalization: Normalization | None = None) -> None:
        self.raster, self.normalization = raster, normalization

    @classmethod
    def of_photo(cls, photo: Photo) -> Self:
        image = cls(photo.raster())
        image.photo = photo
        return image

    @property
    def array(self) -> Array:
        return self.raster.array()

    @property
    def canvas_shape(self) -> Shape:
        return self.raster.shape

    @property
    def traits(self) -> str:
        return f"{self.raster.channels} channel(s) of {self.raster.dtype}"

    def __repr__(self) -> str:
        return f"{(*self.raster.shape, self.raster.channels)} {self.raster.dtype}"

    def with_array(self, value: Any, name: str = "image") -> "Image":
        """Other pixels. Floats are taken to be normalised as these were."""
        raster = SmoothRaster(as_image(name, value))
        return Image(raster, self.normalization if raster.dtype.kind == "f" else None)

    def toned(self, tones: Tones) -> "Image":
        return Image(self.raster.toned(tones), self.normalization) if tones else self

    def can_hold(self, fill: tuple[float, ...]) -> bool:
        return len(fill) in (1, self.raster.channels) and all(can_hold(self.raster.dtype, value) for value in fill)

    def moved(self, move: Move) -> "Image":
        raster, fill = self.raster, move.fill
        if self.photo is not None:
            if photo := self.photo.moved(move):
                return Image.of_photo(photo)
            raster, move = self.photo.reduced_for(move) or (raster, move)
        return Image(
            move.pending_on(raster, fill * raster.channels if len(fill) == 1 else fill, True), self.normalization
        )

    def recolored(self, change: Recolor) -> "Image":
        return change(self)

    def _require_alike(self, other: Self) -> None:
        own, its = self.raster, other.raster
        if (other.normalization, its.channels, its.dtype) != (self.normalization, own.channels, own.dtype):
            raise Refusal("differs from the partner's in type or in normalisation; join them before normalize")

    def joined(self, other: Self, where: Array | None) -> "Image":
        self._require_alike(other)
        if where is None:
            raise Refusal("needs where=, to tell whose pixels to take")
        return Image(SmoothRaster(Overlay(self.raster, other.raster, where.copy())), self.normalization)

    def blended(self, other: Self, share: float) -> "Image":
        import cv2  # slow to import

        self._require_alike(other)
        own, its = (image.array.reshape(self.raster.shape[0], -1) for image in (self, other))
        if own.dtype in (np.uint8, np.uint16, np.float32):
            mixed = cv2.addWeighted(own, 1 - share, its, share, 0)
        else:
            exact = own * np.float64(1 - share) + its * np.float64(share)
            mixed = (exact if own.dtype.kind == "f" else exact.round()).astype(own.dtype)
        return Image(SmoothRaster(mixed.reshape(self.array.shape)), self.normalization)

    @classmethod
    def assembled(cls, fields: Sequence[Self], boxes: Sequence[Box], shape: Shape, fill: tuple[float, ...]) -> "Image":
        for field in fields[1:]:
            cls._require_alike(fields[0], field)
        return Image(SmoothRaster(Collage([field.raster for field in fields], boxes, fill)), fields[0].normalization)

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> NestedTensor | Unnormalized | Compact:
        rasters = [field.raster for field in fields]
        if len({(raster.channels, raster.dtype) for raster in rasters}) > 1:
            batch.require_alike([field.traits for field in fields], "convert the files, or the samples in a map")
        return collate_images(rasters, batch)

    @classmethod
    def uncollate(cls, collated: NestedTensor, row: int) -> "Image":
        return Image(SmoothRaster(as_image("images", to_numpy(collated.tensors[row].permute(1, 2, 0)))))

    def to_arrays(self) -> dict[str, Any]:
        if self.photo is not None:
            return self.photo.to_arrays()
        return {"image": self.array} | (
            {"normalization": [*map(list, self.normalization)]} if self.normalization else {}
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        if "jpeg" in arrays:
            return cls.of_photo(Photo.from_arrays(arrays))
        return cls(SmoothRaster(as_image("image", arrays["image"])), stored_normalization(arrays))

    def shown(self, canvas: Canvas) -> Array:
        """(h, w, 3) uint8, with `normalize` undone."""
        values, is_eight_bit = canvas.averaged(self.array), self.raster.dtype == np.uint8
        if self.raster.dtype.kind == "f" and self.normalization and len(self.normalization.mean) == values.shape[2]:
            values = values * self.normalization.std + self.normalization.mean
            low, high = np.percentile(np.nan_to_num(values), (1, 99))
            is_eight_bit = low > -64 and 2 < high < 320  # with room for noise added since
        return canvas.rgb(values, is_eight_bit)

    def draw(self, canvas: Canvas) -> None:
        canvas.show_image(self.shown(canvas))

    def rendered(self) -> "Image":
        pixels = self.array
        return self if self.photo else Image(SmoothRaster(pixels), self.normalization)

    def sources(self) -> Sequence[Array | Paged]:
        return (self.raster.source,)


def stored_normalization(arrays: Mapping[str, Any]) -> Normalization | None:
    given = arrays.get("normalization")
    return None if given is None else Normalization(*(tuple(map(float, values)) for values in given))

"""Further images that share a sample's draws."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor

from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import as_image, read_only, to_numpy
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Recolor, Refusal
from streamseg._fields.image import Image, stored_normalization
from streamseg._fields.image_batches import stacked_images
from streamseg._formats.paged import Paged
from streamseg._rendering.moves import Move
from streamseg._rendering.smooth import SmoothRaster
from streamseg._typing import Array, Shape

_MOST_DRAWN = 8


class Frames(Field):
    """Further images, such as a clip or the earlier of a pair, that get the image's geometry, colour and `normalize`.

    In a batch they are (B, T, C, H, W), in the type of `images` and padded like them.

    Args:
        images: (T, H, W, C), or a list of T arrays (H, W, C) or (H, W), all of one shape and type.
    """

    stored_as = "frames"

    def __init__(self, images: Iterable[Any]) -> None:
        if isinstance(images, Tensor) or (isinstance(images, np.ndarray) and images.ndim != 4):
            raise TypeError(f"Frames takes a list of arrays, or one of (T, H, W, C), got {tuple(images.shape)}")
        self._images = tuple(
            one if isinstance(one, Image) else Image(SmoothRaster(as_image("a frame", one))) for one in images
        )
        if len(found := {repr(image) for image in self._images}) != 1:
            raise ValueError(f"Frames takes one or more images of one shape and type, got {sorted(found)}")

    @property
    def array(self) -> Array:
        """(T, H, W, C), read-only. Reading it renders any pending work."""
        return read_only(np.stack([image.array for image in self._images]))

    @property
    def canvas_shape(self) -> Shape:
        return self._images[0].canvas_shape

    def __len__(self) -> int:
        return len(self._images)

    def __repr__(self) -> str:
        return f"Frames({len(self)} of {self._images[0]!r})"

    def moved(self, move: Move) -> "Frames":
        return self.recolored(lambda image: image.moved(move))

    def recolored(self, change: Recolor) -> "Frames":
        frames = Frames.__new__(Frames)
        vars(frames).update(_images=tuple(map(change, self._images)))
        return frames

    def _beside(self, other: Self) -> Iterable[tuple[Image, Image]]:
        if len(other) != len(self):
            raise Refusal(f"has {len(self)} frames, but the partner's has {len(other)}")
        return zip(self._images, images_in(other), strict=True)

    def joined(self, other: Self, where: Array | None) -> "Frames":
        return Frames(own.joined(its, where) for own, its in self._beside(other))

    def blended(self, other: Self, share: float) -> "Frames":
        return Frames(own.blended(its, share) for own, its in self._beside(other))

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> Tensor:
        clips = list(map(images_in, fields))
        batch.require_alike(
            [f"{len(clip)} frames of {clip[0].traits}" for clip in clips], "give them one length and type"
        )
        rasters = [image.raster for clip in clips for image in clip]
        frames = stacked_images(rasters, batch.allocate, batch.shape, batch.dtype, batch.channels_last)
        return frames.view(len(clips), -1, *frames.shape[1:])

    @classmethod
    def uncollate(cls, collated: Tensor, row: int) -> "Frames":
        return Frames(to_numpy(collated[row].permute(0, 2, 3, 1)))

    def to_arrays(self) -> dict[str, Any]:
        normalization = self._images[0].normalization
        return {"array": self.array} | ({"normalization": [*map(list, normalization)]} if normalization else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        normalization = stored_normalization(arrays)
        return cls(Image(SmoothRaster(as_image("a frame", one)), normalization) for one in arrays["array"])

    def draw(self, canvas: Canvas) -> None:
        for number, image in enumerate(self._images[:_MOST_DRAWN]):
            canvas.add(f"frame {number}", image.shown(canvas))

    def rendered(self) -> "Frames":
        return self.recolored(Image.rendered)

    def sources(self) -> Sequence[Array | Paged]:
        return [image.raster.source for image in self._images]


def images_in(field: Field) -> list[Image]:
    """All that a colour step would change in any kind of field."""
    found: list[Image] = []

    def note(image: Image) -> Image:
        found.append(image)
        return image

    field.recolored(note)
    return found

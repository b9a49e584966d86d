"""DETR's padded images with their mask. It is unrelated to `torch.nested`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from streamseg._arguments import integer


@dataclass(init=False, repr=False, eq=False)  # Lightning casts the tensors that it finds in a dataclass
class NestedTensor:
    """Images of different sizes, padded to one.

    Args:
        tensors: (B, C, H, W), or (C, H, W) for a single image.
        mask: (B, H, W) bool, true on padding. "auto" makes one that is all false.
    """

    tensors: Tensor
    mask: Tensor | Any  # Any stands for None, which a batch never holds

    def __init__(self, tensors: Tensor, mask: Tensor | Literal["auto"] | None = None) -> None:
        self.tensors = tensors
        if isinstance(mask, str):
            if mask != "auto" or tensors.ndim not in (3, 4):
                raise ValueError(f"mask='auto' needs 3 or 4 dimensions, got {mask!r} and shape {tuple(tensors.shape)}")
            mask = tensors.new_zeros((*tensors.shape[:-3], *tensors.shape[-2:]), dtype=torch.bool)
        self.mask = mask

    @classmethod
    def from_tensor_list(cls, tensors: Sequence[Tensor], stride: int = 1) -> "NestedTensor":
        """Place (C, H, W) tensors top left on zeros, padded to a multiple of `stride`.

        As in DETR, the result takes the first tensor's type and device, and the most channels.
        """
        stride = integer("stride", stride, 1)
        if len(tensors) == 0 or any(tensor.ndim != 3 for tensor in tensors):
            raise ValueError(f"expected one or more (C, H, W) tensors, got {[tuple(t.shape) for t in tensors]}")
        channels, height, width = (max(sides) for sides in zip(*(tensor.shape for tensor in tensors), strict=True))
        height, width = height + -height % stride, width + -width % stride
        padded = tensors[0].new_zeros((len(tensors), channels, height, width))
        mask = tensors[0].new_ones((len(tensors), height, width), dtype=torch.bool)
        for i, tensor in enumerate(tensors):
            c, h, w = tensor.shape
            padded[i, :c, :h, :w] = tensor
            mask[i, :h, :w] = False
        return cls(padded, mask)

    def decompose(self) -> tuple[Tensor, Tensor | Any]:
        """`tensors` and `mask`."""
        return self.tensors, self.mask

    def to(self, *args: Any, **kwargs: Any) -> "NestedTensor":
        """A new pair, with the arguments of `Tensor.to`. The mask follows the device and stays boolean."""
        tensors = self.tensors.to(*args, **kwargs)
        non_blocking = kwargs.get("non_blocking", False)
        return type(self)(
            tensors, None if self.mask is None else self.mask.to(tensors.device, non_blocking=non_blocking)
        )

    def pin_memory(self) -> "NestedTensor":
        """A new pair in page-locked memory."""
        return type(self)(self.tensors.pin_memory(), None if self.mask is None else self.mask.pin_memory())

    @property
    def device(self) -> torch.device:
        """That of `tensors`."""
        return self.tensors.device

    @property
    def shape(self) -> dict[str, torch.Size | None]:
        """DINO's form: {"tensors.shape": …, "mask.shape": …}."""
        return {"tensors.shape": self.tensors.shape, "mask.shape": None if self.mask is None else self.mask.shape}

    def imgsize(self) -> list[Tensor]:
        """For each image, the float32 (height, width) of its real pixels' bounding box."""
        return [torch.tensor(image.shape[-2:], dtype=torch.float32) for image in self._unpadded()]

    def to_img_list(self) -> list[Tensor] | Tensor:
        """Each image as a (C, h, w) view of its real pixels' bounding box; one tensor for 3-D input."""
        images = self._unpadded()
        return images[0] if self.tensors.ndim == 3 else images

    def __repr__(self) -> str:
        mask = None if self.mask is None else tuple(self.mask.shape)
        return f"NestedTensor(tensors={tuple(self.tensors.shape)} {self.tensors.dtype}, mask={mask})"

    def _unpadded(self) -> list[Tensor]:
        images = [self.tensors] if self.tensors.ndim == 3 else list(self.tensors)
        if self.mask is None:
            return images
        real = ~self.mask.reshape(len(images), *self.mask.shape[-2:])
        spans = zip(images, real.any(2).cpu(), real.any(1).cpu(), strict=True)
        return [image[:, _span(rows), _span(columns)] for image, rows, columns in spans]


def _span(is_real: Tensor) -> slice:
    indices = is_real.nonzero()
    return slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else slice(0, 0)

"""Rendering images into a batch: finished, or in 8 bits for a device or another machine to finish."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from streamseg._fields.collation import HALF_TYPES, Collation, Compact
from streamseg._fields.nested_tensor import NestedTensor
from streamseg._rendering.smooth import SmoothRaster
from streamseg._rendering.tones import Normalization, factors_of
from streamseg._typing import Array, Shape


@dataclass
class Unnormalized:
    """The 8-bit images of `batch(normalize_on_device=True)`.

    A trainer that casts every float tensor thereby chooses the result's type, and leaves the arithmetic exact.

    Attributes:
        factor_bits: (B, 2, C) int32: the bits of what `factors_of` gives.
        like: An empty tensor of the result's type.
    """

    images: NestedTensor
    factor_bits: Tensor
    like: Tensor

    def finished(self) -> NestedTensor:
        """With the same arithmetic as the renderer."""
        pixels, mask = self.images.decompose()
        factors = self.factor_bits.view(torch.float32)
        values = pixels.float().sub_(factors[:, 0, :, None, None]).mul_(factors[:, 1, :, None, None])
        return NestedTensor(values.masked_fill_(mask[:, None], 0).to(self.like.dtype), mask)


def collate_images(rasters: list[SmoothRaster], batch: Collation) -> NestedTensor | Unnormalized | Compact:
    """All have one type and as many channels."""
    raw = _before_normalizing(rasters, batch) if batch.normalize_on_device else None
    if batch.is_sent and not raw and (compact := _compact(rasters, batch)):
        return compact
    dtype = None if raw else batch.dtype
    pixels = stacked_images(raw or rasters, batch.allocate, batch.shape, dtype, batch.channels_last, batch.renders)
    images = NestedTensor(pixels, torch.from_numpy(_padding_mask(batch)))
    if not raw:
        return images
    factors = np.stack([factors_of(raster.normalization) for raster in rasters if raster.normalization])
    return Unnormalized(
        images, torch.from_numpy(factors.view(np.int32)), torch.empty(0, dtype=batch.dtype or torch.float32)
    )


def stacked_images(
    rasters: Sequence[SmoothRaster],
    allocate: Callable[..., Array],
    canvas: Shape,
    dtype: torch.dtype | None,
    channels_last: bool,
    later: list[Callable[[], None]] | None = None,
) -> Tensor:
    """(N, C, H, W), each rendered straight into its place: at once, or by the calls that it adds to `later`."""
    half, channels = None if dtype is None else HALF_TYPES.get(dtype), rasters[0].channels
    shape = (*canvas, channels) if channels_last else (channels, *canvas)
    pixels = allocate((len(rasters), *shape), np.uint16 if half else np.float32 if dtype else rasters[0].dtype)
    tensor = torch.from_numpy(pixels.transpose(0, 3, 1, 2) if channels_last else pixels)
    renders = [raster.renderer(pixels[row], not channels_last, half) for row, raster in enumerate(rasters)]
    if later is None:
        for render in renders:
            render()
    else:
        later += renders
    return tensor.view(dtype) if half and dtype else tensor


def _padding_mask(batch: Collation) -> Array:
    """(B, H, W) bool, which is written with the batch's `renders`."""
    mask = batch.allocate((len(batch.keys), *batch.shape), np.bool_)
    geometries = zip(filter(None, batch.geometries), mask, strict=True)
    batch.renders += [geometry.padding_writer(own) for geometry, own in geometries]
    return mask


def _compact(rasters: list[SmoothRaster], batch: Collation) -> Compact | None:
    """The 8-bit images without their padding, if normalising and padding them on arrival gives the same values."""
    raw = [raster.unnormalized() for raster in rasters if raster.rows.visible and raster.columns.visible]
    if len(raw) < len(rasters) or not all(raw):
        return None
    parts, mask = [], _padding_mask(batch)
    for raster, eight_bit in zip(rasters, filter(None, raw), strict=True):
        rows, columns = raster.rows, raster.columns
        size = rows.visible, columns.visible
        shown = eight_bit.windowed(rows.offset, columns.offset, size, None) if raster.is_padded else eight_bit
        pixels = batch.allocate((*size, raster.channels), np.uint8)
        batch.renders.append(shown.renderer(pixels, planar=False))
        parts.append((pixels, raster.normalization, rows.offset, columns.offset))
    mask_bits = np.empty((*mask.shape[:2], -(-mask.shape[2] // 8)), np.uint8)
    batch.renders.append(lambda: np.copyto(mask_bits, np.packbits(mask, 2)))  # the mask is written only by then
    return Compact(_normalized, (parts, mask_bits, batch.shape, batch.dtype, batch.channels_last))


def _normalized(
    allocate: Callable[..., Array],
    parts: list[tuple[Array, Normalization, int, int]],
    mask_bits: Array,
    canvas: Shape,
    dtype: torch.dtype | None,
    channels_last: bool,
) -> NestedTensor:
    mask = np.unpackbits(mask_bits, 2, canvas[1]).view(np.bool_)
    rasters = [
        SmoothRaster(pixels).normalized(normalization).windowed(-top, -left, canvas, (0.0,) * pixels.shape[2])
        for pixels, normalization, top, left in parts
    ]
    return NestedTensor(stacked_images(rasters, allocate, canvas, dtype, channels_last), torch.from_numpy(mask))


def _before_normalizing(rasters: list[SmoothRaster], batch: Collation) -> list[SmoothRaster] | None:
    """The 8-bit images, if normalising them later and zeroing what the mask marks gives the same values."""
    raw = []
    for raster, geometry in zip(rasters, batch.geometries, strict=True):
        if geometry is None or geometry.real is None or (unnormalized := raster.unnormalized()) is None:
            return None
        top, left, bottom, right = geometry.real
        if (bottom - top, right - left) != (raster.rows.visible, raster.columns.visible):
            return None
        raw.append(unnormalized)
    return raw

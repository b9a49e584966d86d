"""Rendering samples straight into a batch's memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from streamseg._batching.clouds import collate_clouds
from streamseg._batching.extras import collate_extras
from streamseg._batching.instances import collate_instances
from streamseg._batching.memory import Allocate
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Window
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._rendering.tones import factors_of
from streamseg._structures.batch import Batch
from streamseg._structures.meta import History
from streamseg._structures.nested_tensor import NestedTensor
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

HALF_TYPES = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


@dataclass(frozen=True)
class Batching:
    """The checked arguments of `Pipe.batch`."""

    size: int
    stride: int = 1
    drop_last: bool = False
    dtype: torch.dtype | None = None
    channels_last: bool = False
    normalize_on_device: bool = False
    height: int | None = None
    width: int | None = None

    def collate(self, samples: Sequence[Sample], is_filler: Sequence[bool], allocate: Allocate) -> Batch:
        for sample in samples:
            if not isinstance(sample, Sample):
                raise TypeError(
                    f"batch takes ss.Samples, but a map returned a {type(sample).__name__}; "
                    "return sample.replace(...), or move that map after batch"
                )
        fields: dict[str, Any] = {"is_filler": torch.from_numpy(np.array(is_filler, np.bool_))}
        if labels := _all_or_none(samples, "_label", "label"):
            fields["labels"] = torch.from_numpy(np.array(labels, np.int64))
        histories = [sample._history() for sample in samples]
        canvas = None
        if any(sample._views for sample in samples):
            fields["views"] = [self.collate(view, is_filler, allocate) for view in _views(samples)]
        elif geometries := _all_or_none(samples, "_geometry", "pixels"):
            canvas = self._canvas(samples, geometries)
            histories = [_padded(history, canvas) for history in histories]
            if images := _all_or_none(samples, "_image", "image"):
                fields |= self._images(samples, images, geometries, canvas, allocate)
            if label_maps := _all_or_none(samples, "_semantic", "label map"):
                fields["semantic"] = _semantic(samples, label_maps, canvas, allocate)
        if "views" not in fields and (instances := _all_or_none(samples, "_instances", "instances")):
            fields["instances"] = collate_instances(samples, instances, canvas, allocate)
        if "views" not in fields and (clouds := _all_or_none(samples, "_cloud", "points")):
            cloud_fields, dropped = collate_clouds(samples, clouds, allocate)
            fields |= cloud_fields
            for history, counts in zip(histories, dropped, strict=True):
                history.dropped.update(Counter(history.dropped) + Counter(counts))
        fields |= _pretext(samples, canvas)
        fields["extras"] = collate_extras(samples, canvas, allocate)
        originals = [sample._original_semantic for sample in samples if sample._original_semantic is not None]
        return Batch(fields, histories, originals if len(originals) == len(samples) else None, samples[0]._ignore_index)

    def _canvas(self, samples: Sequence[Sample], geometries: list[Geometry]) -> Shape:
        if self.height is None or self.width is None:
            height, width = (max(geometry.shape[axis] for geometry in geometries) for axis in (0, 1))
            return height + -height % self.stride, width + -width % self.stride
        for sample, geometry in zip(samples, geometries, strict=True):
            if geometry.shape[0] > self.height or geometry.shape[1] > self.width:
                canvas = f"batch(height={self.height}, width={self.width})"
                raise sample._error(
                    f"its (height, width) {geometry.shape} does not fit {canvas}; resize or crop it first"
                )
        return self.height, self.width

    def _images(
        self,
        samples: Sequence[Sample],
        images: list[SmoothRaster],
        geometries: list[Geometry],
        canvas: Shape,
        allocate: Allocate,
    ) -> dict[str, Any]:
        channels, native = images[0].channels, images[0].dtype
        for sample, image in zip(samples, images, strict=True):
            if (image.channels, image.dtype) != (channels, native):
                raise sample._error(
                    f"its image has {image.channels} channel(s) of {image.dtype}, but {samples[0].key!r} in the same "
                    f"batch has {channels} of {native}; convert the files, or the samples in a map"
                )
        fields: dict[str, Any] = {}
        dtype = self.dtype
        if self.normalize_on_device and (raw := _before_normalizing(images, geometries)):
            factors = np.stack([factors_of(image.normalization) for image in images if image.normalization])
            fields["normalization"] = torch.from_numpy(factors), dtype or torch.float32
            images, native, dtype = raw, raw[0].dtype, None

        half = None if dtype is None else HALF_TYPES.get(dtype)
        shape = (*canvas, channels) if self.channels_last else (channels, *canvas)
        pixels = allocate((len(images), *shape), np.uint16 if half else native if dtype is None else np.float32)
        mask = allocate((len(images), *canvas), np.bool_)
        for i, image in enumerate(images):
            image.render_into(pixels[i], not self.channels_last, half)
            geometries[i].write_padding(mask[i])
        tensors = torch.from_numpy(pixels.transpose(0, 3, 1, 2) if self.channels_last else pixels)
        fields["images"] = NestedTensor(tensors.view(dtype) if half and dtype else tensors, torch.from_numpy(mask))
        return fields


def _before_normalizing(images: list[SmoothRaster], geometries: list[Geometry]) -> list[SmoothRaster] | None:
    """The 8-bit images, if normalising them later and zeroing what the mask marks gives the same values."""
    raw = []
    for image, geometry in zip(images, geometries, strict=True):
        if geometry.real is None:
            return None
        top, left, bottom, right = geometry.real
        unnormalized = image.unnormalized()
        if unnormalized is None or (bottom - top, right - left) != (image.rows.visible, image.columns.visible):
            return None
        raw.append(unnormalized)
    return raw


def _semantic(samples: Sequence[Sample], maps: list[NearestRaster], canvas: Shape, allocate: Allocate) -> torch.Tensor:
    out = allocate((len(maps), *canvas), np.int64)
    for i, labels in enumerate(maps):
        if labels.fill != maps[0].fill:
            raise samples[i]._error(f"its ignore_index is {labels.fill}, but {maps[0].fill} in its batch; use one")
        labels.render_into(out[i])
    return torch.from_numpy(out)


def _pretext(samples: Sequence[Sample], canvas: Shape | None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if None not in (indices := [sample._index for sample in samples]):
        fields["indices"] = torch.from_numpy(np.array(indices, np.int64))
    if masks := _all_or_none(samples, "_patch_mask", "patch mask"):
        if padded := next((s for s in samples if canvas and s._canvas().shape != canvas), None):
            raise padded._error(f"padding it to {canvas} would shift it against its patch mask; give samples one size")
        fields["patch_mask"] = _stacked(samples, masks, "patch_mask")
    if names := dict.fromkeys(name for sample in samples for name in sample._pseudo_labels):
        fields["pseudo_labels"] = {
            name: _stacked(samples, [s._pseudo_labels.get(name) for s in samples], f"pseudo_labels[{name!r}]")
            for name in names
        }
    return fields


def _stacked(samples: Sequence[Sample], arrays: list[Any], name: str) -> torch.Tensor:
    shapes = ["missing" if array is None else f"of shape {array.shape}" for array in arrays]
    for sample, shape in zip(samples, shapes, strict=True):
        if shape != shapes[0]:
            raise sample._error(f"its {name} is {shape}, but {shapes[0]} in {samples[0].key!r} of the same batch")
    return torch.from_numpy(np.stack(arrays))


def _all_or_none(samples: Sequence[Sample], attribute: str, name: str) -> list[Any]:
    values = [value for sample in samples if (value := getattr(sample, attribute)) is not None]
    if 0 < len(values) < len(samples):
        lacking = next(sample for sample in samples if getattr(sample, attribute) is None)
        raise lacking._error(f"it has no {name}, but others in its batch do; give it one, or filter it out")
    return values


def _views(samples: Sequence[Sample]) -> list[tuple[Sample, ...]]:
    for sample in samples:
        if len(sample._views) != len(samples[0]._views):
            raise sample._error(f"it has {len(sample._views)} views, but {len(samples[0]._views)} in its batch")
    return list(zip(*(sample._views for sample in samples), strict=True))


def _padded(history: History, canvas: Shape) -> History:
    geometry = history.geometry
    if geometry is None or geometry.shape == canvas:
        return history
    return history._replace(geometry=geometry.moved(Window(geometry.shape, canvas, 0, 0)), own_shape=geometry.shape)

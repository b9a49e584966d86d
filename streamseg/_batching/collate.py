"""Rendering samples straight into a batch's memory."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
import torch

from streamseg._batching.memory import Allocate
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field
from streamseg._formats.limits import MAX_PIXELS
from streamseg._rendering.limits import TooLarge, require_few_values, require_renderable
from streamseg._rendering.moves import Window
from streamseg._structures.batch import Batch
from streamseg._structures.meta import History
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape


@dataclass(frozen=True)
class Batching:
    """The checked arguments of `Pipe.batch`, whether a step combines samples, and `Collation.is_sent`."""

    size: int
    stride: int = 1
    drop_last: bool = False
    dtype: torch.dtype | None = None
    channels_last: bool = False
    normalize_on_device: bool = False
    height: int | None = None
    width: int | None = None
    num_classes: int | None = None
    combines: bool = False
    is_sent: bool = False

    def collate(self, samples: Sequence[Sample], is_filler: Sequence[bool], allocate: Allocate) -> Batch:
        for sample in samples:
            if not isinstance(sample, Sample):
                raise TypeError(
                    f"batch takes ss.Samples, but a map returned a {type(sample).__name__}; "
                    "return sample.replace(...), or move that map after batch"
                )
        histories, has_views = [sample.history() for sample in samples], any(sample.views for sample in samples)
        geometries = [None if has_views else sample.geometry for sample in samples]
        canvas = self._canvas(samples) if _all_have(samples, geometries, "pixels") else (0, 0)
        batch: Collation = Collation(
            canvas,
            lambda shape, dtype: _allocated(samples, weak_batch, allocate, shape, dtype),
            [sample.key for sample in samples],
            [sample.path for sample in samples],
            geometries,
            [history.dropped for history in histories],
            samples[0].ignore_index,
            self.dtype,
            self.channels_last,
            self.normalize_on_device,
            self.is_sent,
        )
        weak_batch: Collation = weakref.proxy(batch)  # a cycle would hold the decoded files until the collector ran
        kinds: dict[str, type[Field]] = {}
        fields = _collated(samples, [sample.fields for sample in samples], "{}", batch, kinds)
        fields["extras"] = _collated(samples, [sample.extras for sample in samples], "extras[{!r}]", batch, kinds)
        fields |= _targets(samples, batch) | {"is_filler": torch.from_numpy(np.array(is_filler, np.bool_))}
        if "labels" in fields and (self.combines or any(sample.is_mixed for sample in samples)):
            fields["label_weights"] = _label_weights(samples, self.num_classes)
        if has_views:
            batch.name = "sample"
            batch.require_alike([f"{len(sample.views)} views" for sample in samples], "give all as many")
            views = zip(*(sample.views for sample in samples), strict=True)
            fields["views"] = [self.collate(view, is_filler, allocate) for view in views]
        elif canvas != (0, 0):
            histories = [_padded(history, canvas) for history in histories]
        originals = [sample.original_semantic for sample in samples if sample.original_semantic is not None]
        result = Batch(fields, kinds, histories, originals if len(originals) == len(samples) else None)
        for render in batch.renders:
            render()
        return result

    def _canvas(self, samples: Sequence[Sample]) -> Shape:
        shapes = [sample.geometry.shape for sample in samples if sample.geometry]
        if self.height is None or self.width is None:
            height, width = map(max, zip(*shapes, strict=True))
            return height + -height % self.stride, width + -width % self.stride
        for sample, shape in zip(samples, shapes, strict=True):
            if shape[0] > self.height or shape[1] > self.width:
                canvas = f"batch(height={self.height}, width={self.width})"
                raise sample.error(f"its (height, width) {shape} does not fit {canvas}", "resize or crop it first")
        return self.height, self.width


def _allocated(
    samples: Sequence[Sample], batch: Collation, allocate: Allocate, shape: tuple[int, ...], dtype: Any
) -> Array:
    """Samples that are each within the limits may not be so together, or on the batch's canvas."""
    try:
        require_few_values(f"the batch's {batch.name}", shape)
        if batch.shape[0] * batch.shape[1] > MAX_PIXELS:
            require_renderable(batch.shape, max((one.canvas().original for one in samples), key=math.prod))
    except TooLarge as error:
        longest = max(samples, key=lambda one: max(one.geometry.shape) if one.geometry else 0)
        fix = "use a smaller batch, stride or fixed canvas, or crop or shrink the samples"
        raise longest.error(f"{error}, and no sample in it is longer than this", fix, "limit") from None
    return allocate(shape, dtype)


def _collated(
    samples: Sequence[Sample], each: Sequence[Any], naming: str, batch: Collation, kinds: dict[str, type[Field]]
) -> dict[str, Any]:
    """From each sample's values by name. Fields that views have replaced are left out. It adds to `kinds`."""
    collated, has_views = {}, bool(samples[0].views)
    for name in dict.fromkeys(chain.from_iterable(each)):
        batch.name, values = naming.format(name), [own[name] for own in each if name in own]
        types = dict.fromkeys(map(type, values))
        kind = next((own for own in types if issubclass(own, Field)), None)
        if kind and has_views and not kind.stays_beside_views:
            continue
        if len(values) < len(each):
            _all_have(samples, [name in own or None for own in each], batch.name)
        if kind is None:
            collated[name] = _collate_plain(values)
            continue
        if len(types) > 1:
            batch.require_alike([f"the type {type(value).__name__}" for value in values], "give them one type")
        kinds[batch.name], collated[name] = kind, kind.collate(values, batch)
    return collated


def _targets(samples: Sequence[Sample], batch: Collation) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if _all_have(samples, labels := [sample.label for sample in samples], "label"):
        fields["labels"] = torch.from_numpy(np.array(labels, np.int64))
    if None not in (indices := [sample.index for sample in samples]):
        fields["indices"] = torch.from_numpy(np.array(indices, np.int64))
    for name in dict.fromkeys(name for sample in samples for name in sample.pseudo_labels):
        arrays, batch.name = [sample.pseudo_labels.get(name) for sample in samples], f"pseudo_labels[{name!r}]"
        _all_have(samples, arrays, batch.name)
        batch.require_alike([f"shape {np.shape(array)}" for array in arrays], "give them one shape")  # type: ignore[arg-type]
        fields.setdefault("pseudo_labels", {})[name] = torch.from_numpy(np.stack(arrays))  # type: ignore[arg-type]
    return fields


def _label_weights(samples: Sequence[Sample], classes: int | None) -> torch.Tensor:
    if classes is None:
        raise ValueError("label_weights needs the number of classes; give batch num_classes=")
    weights = np.zeros((len(samples), classes), np.float32)
    for sample, row in zip(samples, weights, strict=True):
        for label, weight in sample.label_weights.items():
            if not 0 <= label < classes:
                raise ValueError(
                    f"{sample.key!r} has the label {label}, but there are {classes} classes; see batch(num_classes=)"
                )
            row[label] = weight
    return torch.from_numpy(weights)


def _all_have(samples: Sequence[Sample], values: Sequence[Any], name: str) -> bool:
    """False if all `values` are None. Only some may not be."""
    lacking = [samples[row] for row, value in enumerate(values) if value is None]
    if 0 < len(lacking) < len(samples):
        raise lacking[0].error(f"it has no {name}, but others in its batch do", "give it one, or filter it out")
    return not lacking


def _collate_plain(values: list[Any]) -> Any:
    if all(isinstance(value, Number | np.bool_) for value in values):
        stacked = np.array(values)
        if stacked.dtype.kind in "buifc":
            return torch.from_numpy(stacked)
    elif all(isinstance(v, torch.Tensor) or (isinstance(v, np.ndarray) and v.dtype.kind in "buifc") for v in values):
        tensors = [
            v if isinstance(v, torch.Tensor) else torch.from_numpy(v.astype(v.dtype.newbyteorder("="))) for v in values
        ]
        return torch.stack(tensors) if len({tensor.shape for tensor in tensors}) == 1 else tensors
    return values


def _padded(history: History, canvas: Shape) -> History:
    geometry = history.geometry
    if geometry is None or geometry.shape == canvas:
        return history
    return history._replace(geometry=geometry.moved(Window(geometry.shape, canvas, 0, 0)), own_shape=geometry.shape)

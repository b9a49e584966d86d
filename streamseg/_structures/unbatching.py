"""A batch's samples again, with their padding, so that a picture shows what a model would get."""

from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from streamseg._fields.arrays import to_numpy
from streamseg._fields.dense import Dense
from streamseg._fields.field import Field
from streamseg._fields.image import Image
from streamseg._fields.label_map import LabelMap
from streamseg._fields.objects import Objects
from streamseg._rendering.geometry import Geometry
from streamseg._structures.sample import Sample

if TYPE_CHECKING:
    from streamseg._structures.batch import Batch

_REPLACEABLE: dict[str, type[Field]] = {"image": Image, "semantic": LabelMap, "instances": Objects}
"""`Batch.replace` can add these to a batch that had none."""


def samples_of(batch: "Batch", most: int) -> list[Sample]:
    return [_sample(batch, row) for row in range(min(most, len(batch)))]


def _sample(batch: "Batch", row: int) -> Sample:
    history, labels = batch.histories[row], batch.fields.get("labels")
    sample = Sample.listed(history.identity).identified(is_filler=bool(batch.is_filler[row]))
    sample = sample.with_targets(None if labels is None else int(labels[row]), {})
    if "label_weights" in batch.fields and (weights := batch.label_weights[row]).max() < 1:
        sample = sample.with_weights({label: float(weights[label]) for label in weights.nonzero()[:, 0].tolist()})
    if "views" in batch.fields:
        return sample.with_views([_sample(view, row) for view in batch.views])
    geometry, collated = history.geometry, dict(batch.fields)
    padding = None if geometry is None else geometry.padding()
    if "image" in collated:
        pixels, mask = (images := batch.images).decompose()
        collated["image"], padding = images, np.zeros(pixels.shape[-2:], bool) if mask is None else to_numpy(mask[row])
    for name, kind in (_REPLACEABLE | dict(batch.kinds)).items():
        sample = sample.with_field(name, kind.uncollate(collated[name], row)) if name in collated else sample
    if image := sample.fields.get("image"):
        sample = sample.with_field("image", Image(image.raster, history.normalization))
    shape = None if padding is None else (len(padding), padding.shape[1])
    extras = {name: _extra(batch, row, name, shape) for name in batch.extras}
    return sample.with_only_extras(extras).with_geometry(shape and Geometry.of(shape).restarted(shape, padding))


def _extra(batch: "Batch", row: int, name: str, shape: tuple[int, int] | None) -> Field | None:
    """A tensor of the batch's size, such as a prediction that a map has added, is drawn too."""
    value, kind = batch.extras[name], batch.kinds.get(f"extras[{name!r}]")
    if isinstance(value, Tensor) and value.ndim in (3, 4) and value.shape[-2:] == shape:
        kind = Dense
    elif kind is None or kind is Dense:
        return None
    field = kind.uncollate(value, row)
    if field is not None and "cloud" in batch.fields and field.point_count == len(batch.points.features):
        return field.chosen_points(np.arange(*batch.points.offsets[row : row + 2].tolist()))
    return field

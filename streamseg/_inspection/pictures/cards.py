"""From a sample or a batch to cards. A sample is drawn as a batch of one, so both show what a model would get."""

import numpy as np

from streamseg._batching.collate import Batching
from streamseg._batching.memory import MemoryPool
from streamseg._inspection.pictures.birds_eye import BirdsEye
from streamseg._inspection.pictures.colors import Legend
from streamseg._inspection.pictures.pixels import Canvas
from streamseg._inspection.pictures.sheet import Card, Panel
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Scale
from streamseg._structures.batch import Batch
from streamseg._structures.dense import Dense
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

_MOST_VIEWS = 16
_CLOUD_ENLARGEMENT = 2
"""Cars would be specks otherwise."""


def batch_card(batch: Batch, row: int, size: int, legend: Legend) -> Card:
    shapes = [meta.img_shape for view in _views(batch) if (meta := view.meta[row]).pad_shape != (0, 0)]
    return _card(batch, row, size, legend, shapes)


def sample_card(sample: Sample, size: int, legend: Legend) -> Card:
    leaves = sample.views or (sample,)
    shapes = [leaf.meta.img_shape for leaf in leaves if leaf._geometry]
    longest = max((max(leaf._geometry.shape) for leaf in leaves if leaf._geometry), default=1)
    scale = _enlarged(size, sample._cloud is not None) / longest
    small = [_shrunk(leaf, scale) for leaf in leaves]
    shown = sample._with(_views=tuple(small), _extras={}) if sample.views else small[0]
    return _card(Batching(1).collate([shown], [sample.is_filler], MemoryPool()), 0, size, legend, shapes)


def _shrunk(sample: Sample, scale: float) -> Sample:
    """So that a huge image's masks are never filled at its own size."""
    sample = sample._with(_extras={name: v for name, v in sample.extras.items() if isinstance(v, Dense)})
    if sample._geometry is None or scale >= 1:
        return sample
    height, width = shape = sample._geometry.shape
    return sample._moved(Scale(shape, (max(round(height * scale), 1), max(round(width * scale), 1)), True, "center"))


def _enlarged(size: int, has_cloud: bool) -> int:
    return size * _CLOUD_ENLARGEMENT if has_cloud else size


def _views(batch: Batch) -> list[Batch]:
    return batch.views if "views" in batch._fields else [batch]


def _card(batch: Batch, row: int, size: int, legend: Legend, shapes: list[Shape]) -> Card:
    """All views are at one scale."""
    views = _views(batch)[:_MOST_VIEWS]
    geometries = [_geometry(view, row) for view in views]
    size = _enlarged(size, any("points" in view._fields for view in views))
    scale = size / max((max(geometry.shape) for geometry in geometries if geometry), default=1)
    panels = []
    for number, (view, geometry) in enumerate(zip(views, geometries, strict=True)):
        own = Canvas(view, row, geometry, scale, legend).panels() if geometry else []
        own += BirdsEye(view, row, size, legend).panels() if "points" in view._fields else []
        prefix = f"view {number}" if "views" in batch._fields else ""
        panels += [Panel(", ".join(filter(None, (prefix, title))), picture) for title, picture in own]
    return Card(batch.keys[row], _facts(batch, row, legend, shapes), panels)


def _geometry(batch: Batch, row: int) -> Geometry | None:
    """Boxes without an image get a canvas that holds them."""
    geometry = batch._histories[row].geometry
    if geometry is None and "instances" in batch._fields:
        right, bottom = np.ceil(batch.instances[row].boxes.numpy(force=True)[:, 2:].max(0, initial=1)).tolist()
        return Geometry.of((int(bottom), int(right))) if max(bottom, right) < 2**14 else None
    return geometry


def _facts(batch: Batch, row: int, legend: Legend, shapes: list[Shape]) -> str:
    fields, facts = batch._fields, []
    if "labels" in fields:
        facts.append(legend.name(int(batch.labels[row])))
    if "views" in fields:
        facts.append(f"{len(batch.views)} views")
    facts += [f"{height} x {width}" for height, width in dict.fromkeys(shapes)]
    for name, word in (("instances", "objects"), ("instances3d", "3D boxes")):
        if name in fields:
            facts.append(f"{word}: {len(fields[name][row])}")
    if batch.is_filler[row]:
        facts.append("filler")
    return ", ".join(facts)

"""From samples to a picture. Each field draws itself."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL.Image import Image

from streamseg._arguments import integer
from streamseg._drawing.canvas import Canvas
from streamseg._drawing.colors import Legend
from streamseg._drawing.ranges import described
from streamseg._drawing.sheet import Card, Panel, sheet
from streamseg._fields.field import Field
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Scale
from streamseg._structures.classes import Classes

if TYPE_CHECKING:
    from streamseg._structures.sample import Sample

LEAST_SIZE = 16
_MOST_VIEWS = 16
_MOST_VALUES_MEASURED = 1 << 26
_CLOUD_ENLARGEMENT = 2
"""Cars would be specks otherwise."""
_FROM_BELOW = ("image", "patch_mask", "instances", "semantic", "cloud")


def picture(
    samples: Iterable["Sample"], classes: Classes, size: int, class_names: Sequence[str] | None, heading: str = ""
) -> Image:
    legend, size = legend_for(classes, class_names), integer("size", size, LEAST_SIZE)
    return sheet([card(sample, size, legend) for sample in samples], legend, size, heading)


def png(picture: Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def legend_for(classes: Classes, class_names: Sequence[str] | None) -> Legend:
    if isinstance(class_names, str):
        raise TypeError(f"class_names must be a list of names, got {class_names!r}")
    return Legend(classes.names if class_names is None else tuple(map(str, class_names)), classes.palette)


def card(sample: "Sample", size: int, legend: Legend) -> Card:
    """All its views are at one scale."""
    views = [_with_a_canvas(view) for view in (sample.views or (sample,))[:_MOST_VIEWS]]
    size *= _CLOUD_ENLARGEMENT if "cloud" in views[0].fields else 1
    scale = size / max((max(view.geometry.shape) for view in views if view.geometry), default=1)
    weights = sorted(sample.label_weights.items(), key=lambda item: -item[1])
    facts = [legend.name(label) + f" {weight:.0%}" * sample.is_mixed for label, weight in weights]
    facts += [f"{len(sample.views)} views"] * bool(sample.views)
    facts += dict.fromkeys(
        "{} x {}".format(*view.meta.img_shape) for view in sample.views or (sample,) if view.geometry
    )
    panels = []
    for number, view in enumerate(views):
        canvas, prefix = _drawn(view, scale, size, legend), f"view {number}" * bool(sample.views)
        panels += [Panel(", ".join(filter(None, (prefix, title))), shown) for title, shown in canvas.panels()]
        facts += [] if sample.views else canvas.facts
    return Card(sample.key, ", ".join(facts + ["filler"] * sample.is_filler), panels)


def _with_a_canvas(sample: "Sample") -> "Sample":
    """Boxes without an image get one that holds them."""
    if sample.geometry is not None or sample.instances is None:
        return sample
    right, bottom = np.ceil(sample.instances.boxes[:, 2:].max(0, initial=1)).astype(int).tolist()
    return sample.with_geometry(Geometry.of((bottom, right))) if max(bottom, right) < 2**14 else sample


def _drawn(sample: "Sample", scale: float, size: int, legend: Legend) -> Canvas:
    sample = sample.with_only_extras({name: value for name, value in sample.extras.items() if isinstance(value, Field)})
    whole = sample
    if sample.geometry is not None and scale < 1:  # so that a huge image's masks are never filled at its own size
        height, width = shape = sample.geometry.shape
        small = max(round(height * scale), 1), max(round(width * scale), 1)
        sample, scale = sample.moved(Scale(shape, small, True, "center")), 1
    canvas = Canvas(sample.geometry, scale, size, legend, sample.ignore_index)
    for name in filter(sample.fields.__contains__, _FROM_BELOW):
        sample.fields[name].draw(canvas)
        if name == "image":
            canvas.facts += _image_facts(whole, sample, canvas.is_stretched)
    for canvas.name, field in sample.extras.items():
        field.draw(canvas)
    return canvas


def _image_facts(whole: "Sample", shown: "Sample", is_stretched: bool) -> list[str]:
    """For what a picture cannot show as it is. A huge image's range is that of its reduction."""
    raster = whole.pixels().raster
    if not is_stretched and raster.channels in (1, 3):
        return []
    is_exact = math.prod(raster.shape) * raster.channels <= _MOST_VALUES_MEASURED
    measured = whole if is_exact else shown
    return described(measured.image, measured.canvas().padding(), is_exact)

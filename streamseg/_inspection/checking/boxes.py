"""Objects that load, but cannot be what was meant."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamseg._errors import some_of
from streamseg._formats.witness import Witness
from streamseg._inspection.checking.report import counted
from streamseg._rendering.coordinates import box_areas, clip_boxes
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_SMALLEST_SIDE = 0.99  # a box of one pixel may have been rounded as a fraction


def box_problems(sample: Sample, witness: Witness) -> Iterator[tuple[str, str, str]]:
    """Each one's kind, problem and fix. They are judged as they are stored, if a reader has shown that."""
    if witness.objects:
        fields, shape = witness.objects, witness.shape
    elif sample.identity.tile is None and sample.geometry is not None:
        fields, shape = sample.fields["instances"].columns, sample.geometry.shape
    else:  # another tile of this image was the one that read it
        return
    boxes, clipped = fields["boxes"], clip_boxes(fields["boxes"], shape)
    inside = box_areas(clipped)
    if (is_empty := inside == 0).any():
        problem = f"a box has no area inside the image, so its object is left out{_named(fields, is_empty)}"
        yield "degenerate_box", problem, "correct or remove the annotation"
    if (is_outside := ~is_empty & (inside < box_areas(boxes) / 2)).any():
        problem = f"most of a box lies outside the image{_named(fields, is_outside)}"
        yield "degenerate_box", problem, "correct it; are corners given where a width and a height belong?"
    if (is_speck := ~is_empty & (clipped[:, 2:] - clipped[:, :2] < _SMALLEST_SIDE).any(1)).any():
        problem = f"a box is under one pixel wide or high{_named(fields, is_speck)}"
        yield "degenerate_box", problem, "correct or remove it; are fractions given where pixels belong?"
    if count := sample.dropped.get("bad_rings"):
        problem = f"{counted(count, 'polygon')} left out for having under three points, or half a point"
        yield "degenerate_polygon", problem, "correct or remove the polygon"
    places = list(zip(fields["labels"].tolist(), map(tuple, boxes.tolist()), strict=True))
    counts = Counter(places)
    if shared := [row for row, place in enumerate(places) if counts[place] > 1 and not is_empty[row]]:
        masks = None if witness.objects else getattr(sample.instances, "masks", None)
        # Two objects may differ within one box.
        details = [part for part in (fields.get("outlines"), fields.get("keypoints"), masks) if part is not None]
        objects = Counter((places[row], hash(tuple(part[row].tobytes() for part in details))) for row in shared)
        if twice := [f"class {label} at {_written(box)}" for ((label, box), _), count in objects.items() if count > 1]:
            yield "duplicate_box", f"an object is listed more than once: {some_of(twice)}", "keep one of them"


def _named(fields: dict[str, Array], is_bad: Array) -> str:
    """The objects by their id, or else by their place among the image's annotations."""
    names = []
    for row in np.flatnonzero(is_bad).tolist():
        name = f"id {fields['ids'][row]}" if "ids" in fields and fields["ids"][row] >= 0 else f"object {row + 1}"
        names.append(f"{name} at {_written(fields['boxes'][row])}")
    return f" ({some_of(names)})"


def _written(box: Any) -> str:
    return f"xyxy [{', '.join(f'{edge:.6g}' for edge in box)}]"

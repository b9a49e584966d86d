"""Crops that go by objects, and dropping what crops leave of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamseg._arguments import integer, interval, number, numbers, positive, probability
from streamseg._fields.objects import Objects
from streamseg._rendering.coordinates import box_areas
from streamseg._steps.crop import Crop
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need, RandomStep, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_MOST_ROUNDS = 100


def _objects(step: Step, sample: Sample) -> Any:
    sample.require_decoded("objects")
    if "instances" not in sample.fields:
        raise ValueError(f"{step.kind} needs objects, and sample {sample.key!r} has no instances")
    return sample.fields["instances"]


def _keeping(sample: Sample, is_kept: Array, cause: str) -> Sample:
    (rows,) = is_kept.nonzero()
    lost = len(is_kept) - len(rows)
    return sample.chosen_objects(rows).with_dropped(**{cause: lost}) if lost else sample


def _have_centres_in(boxes: Array, windows: Array) -> Array:
    """(M, N) bool, from (N, 4) and (M, 4) xyxy."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    are_inside: Array = ((centres > windows[:, None, :2]) & (centres < windows[:, None, 2:])).all(2)
    return are_inside


@dataclass(frozen=True, kw_only=True)
class CropObjects(Crop):
    """`crop`, and drop the objects whose box has its centre outside the window. They are counted as `cut_off`."""

    def apply(self, sample: Sample) -> Sample:
        window = np.array([(self.left, self.top, self.left + self.width, self.top + self.height)])
        is_kept = _have_centres_in(_objects(self, sample).columns["boxes"], window)[0]
        return super().apply(_keeping(sample, is_kept, "cut_off"))

    def size_after(self, shape: Shape, parts: tuple[tuple[int, str], ...]) -> Shape:
        return Crop.drawn(**vars(self)).size_after(shape, parts)


@dataclass(frozen=True, kw_only=True)
class RandomIouCrop(RandomStep):
    """SSD's crop, as torchvision draws it: `crop_objects` with a window that overlaps some object enough.

    One of `min_ious` is drawn, and then windows until one holds the centre of a box whose intersection over union with
    it is at least that. After `tries` windows, another of `min_ious` is drawn. A sample without objects stays whole.

    Args:
        scale: (lowest, highest) share of the width, and apart from that of the height.
        aspect: (lowest, highest) width over height of the window.
        min_ious: A 1 among them leaves the sample whole.
    """

    scale: tuple[float, float] = (0.3, 1.0)
    aspect: tuple[float, float] = (0.5, 2.0)
    min_ious: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    tries: int = 40
    p: float = 1.0

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        self._set(scale=interval("scale", self.scale, 0, 1), aspect=interval("aspect", self.aspect, 0))
        self._set(min_ious=tuple(probability("min_ious", iou) for iou in numbers("min_ious", self.min_ious)))
        positive("scale", self.scale[1])
        integer("tries", self.tries, 1)
        probability("p", self.p)

    def draw(self, sample: Sample, draws: Draws) -> CropObjects | None:
        boxes, size = _objects(self, sample).columns["boxes"], np.array(sample.canvas().shape[::-1])
        if not draws.chance(self.p) or not len(boxes):
            return None
        random = draws.generator()
        for _ in range(_MOST_ROUNDS):
            if (least := self.min_ious[draws.integer(0, len(self.min_ious) - 1)]) >= 1:
                break
            shares, places = random.random((2, self.tries, 2))
            sides = np.maximum(np.floor(size * (self.scale[0] + (self.scale[1] - self.scale[0]) * shares)), 1)
            corners, aspects = np.floor((size - sides) * places), sides[:, 0] / sides[:, 1]
            windows = np.hstack([corners, corners + sides])
            shared = np.minimum(windows[:, None, 2:], boxes[:, 2:]) - np.maximum(windows[:, None, :2], boxes[:, :2])
            overlaps = np.maximum(shared, 0).prod(2)
            ious = overlaps / (sides.prod(1)[:, None] + box_areas(boxes) - overlaps)
            fits = (_have_centres_in(boxes, windows) & (ious >= least)).any(1)
            if (fits := fits & (aspects >= self.aspect[0]) & (aspects <= self.aspect[1])).any():
                left, top, right, bottom = map(int, windows[fits.argmax()])
                return CropObjects.drawn(top=top, left=left, height=bottom - top, width=right - left)
        return None


@dataclass(frozen=True, kw_only=True)
class DropSlivers(FixedStep):
    """Drop the objects of which too little is left. They are counted as `slivers`.

    Args:
        min_size: For both sides of the box, in pixels.
        min_area: For the box, in square pixels.
        min_visible: For the share of the box that all crops, warps and joins so far have left.
        max_aspect: For the box's longer side over its shorter one.
        min_visible_outlined: In place of `min_visible` for objects with masks or rotated boxes.
    """

    min_size: float = 1.0
    min_area: float = 0.0
    min_visible: float = 0.0
    max_aspect: float | None = None
    min_visible_outlined: float | None = None

    def __post_init__(self) -> None:
        number("min_size", self.min_size, 0)
        number("min_area", self.min_area, 0)
        probability("min_visible", self.min_visible)
        probability("min_visible_outlined", self.min_visible_outlined or 0)
        number("max_aspect", 1 if self.max_aspect is None else self.max_aspect, 1)

    def apply(self, sample: Sample) -> Sample:
        objects = _objects(self, sample)
        boxes = objects.columns["boxes"]
        widths, heights = boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]
        short, long = np.minimum(widths, heights), np.maximum(widths, heights)
        is_kept = (short >= self.min_size) & (short * long >= self.min_area)
        least = self.min_visible_outlined if {"masks", "rotated_boxes"} & {*objects.names} else None
        is_kept &= objects.shares_shown >= (self.min_visible if least is None else least) - 1e-9
        return _keeping(sample, is_kept & (long <= short * self.max_aspect) if self.max_aspect else is_kept, "slivers")


@dataclass(frozen=True)
class TightenBoxes(FixedStep):
    """Shrink the box of each object that was cut to what is left of its mask. Boxes without masks stay as they are."""

    def apply(self, sample: Sample) -> Sample:
        objects = _objects(self, sample)
        if objects.masks is None or not (cut := np.flatnonzero(objects.shares_shown < 1)).size:
            return sample
        bounds, pixels = objects.masks.picked(cut.tolist()).measures()
        rows, boxes, shown = cut[pixels > 0], objects.columns["boxes"].copy(), objects.shares_shown.copy()
        loose = boxes[rows]
        tight = np.clip(bounds[pixels > 0], np.tile(loose[:, :2], 2), np.tile(loose[:, 2:], 2))
        boxes[rows], shown[rows] = tight, shown[rows] * box_areas(tight) / np.maximum(box_areas(loose), 1e-12)
        tightened = Objects(objects.columns | {"boxes": boxes}, objects.masks, objects.mirror_order, shown=shown)
        return sample.with_field("instances", tightened)

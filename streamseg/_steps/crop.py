"""Cropping."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from streamseg._arguments import integer, positive, probability
from streamseg._plan.keys import fractions
from streamseg._rendering.box import Box
from streamseg._rendering.finding import random_pixel
from streamseg._rendering.moves import Window
from streamseg._rendering.nearest import NearestRaster
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample

_TESTED_WINDOWS = 10


@dataclass(frozen=True, kw_only=True)
class Crop(FixedStep):
    """Cut out a window, in pixels. It never pads: a window that passes the right or bottom edge ends there."""

    top: int
    left: int
    height: int
    width: int

    needs = Need.FREE_CANVAS
    changes_size = True

    def __post_init__(self) -> None:
        self._set(top=integer("top", self.top, 0), left=integer("left", self.left, 0))
        self._set(height=integer("height", self.height, 1), width=integer("width", self.width, 1))

    def apply(self, sample: Sample) -> Sample:
        before = sample.canvas().shape
        after = min(self.height, before[0] - self.top), min(self.width, before[1] - self.left)
        if after[0] < 1 or after[1] < 1:
            raise sample.error(f"{self} starts outside the image of (height, width) {before}", "resize or pad it first")
        return sample if after == before else sample.moved(Window(before, after, self.top, self.left))


@dataclass(frozen=True, kw_only=True)
class CenterCrop(FixedStep):
    """Cut out the middle, in pixels, placed as torchvision places it. It never pads: a smaller image stays smaller."""

    height: int
    width: int

    needs = Need.FREE_CANVAS
    changes_size = True

    def __post_init__(self) -> None:
        self._set(height=integer("height", self.height, 1), width=integer("width", self.width, 1))

    def apply(self, sample: Sample) -> Sample:
        height, width = sample.canvas().shape
        top, left = max(round((height - self.height) / 2), 0), max(round((width - self.width) / 2), 0)
        return Crop.drawn(top=top, left=left, height=self.height, width=self.width).apply(sample)


@dataclass(frozen=True, kw_only=True)
class RandomCrop(RandomStep):
    """Cut out a uniformly placed window. It never pads: a smaller image stays smaller.

    Args:
        height, width: The window, in pixels.
        max_class_ratio: Below 1, prefer a window in which the commonest class has less than this share of
            the labelled pixels. Ten windows are tested, and then an eleventh is taken as it comes.
            This is mmsegmentation's `cat_max_ratio`. Samples without a label map take the first.
        containing: A class id, or several, of which the window is to hold one. One is drawn among those that the
            sample has, then one of its pixels, then a window that holds that pixel. Without a label map, it is
            an object's box, or as much of it as fits. A sample without these classes is cropped as usual.
        p: The probability that `containing` applies.
    """

    height: int
    width: int
    max_class_ratio: float = 1.0
    containing: int | Sequence[int] | None = None
    p: float = 1.0

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        self._set(height=integer("height", self.height, 1), width=integer("width", self.width, 1))
        positive("max_class_ratio", probability("max_class_ratio", self.max_class_ratio))
        if self.containing is not None:
            given = self.containing if isinstance(self.containing, Iterable) else [self.containing]
            self._set(containing=tuple(sorted({integer("containing", value, 0) for value in given})))
        if not self.containing and (probability("p", self.p) != 1 or self.containing is not None):
            raise ValueError("containing takes at least one class id, and p is its probability")
        probability("p", self.p)

    def require_classes(self, count: int) -> None:
        if isinstance(self.containing, tuple) and (wanted := max(self.containing)) >= count:
            raise ValueError(f"containing={wanted} is none of the classes 0 to {count - 1}, so it is never found")

    def _wanted_box(self, containing: tuple[int, ...], sample: Sample, draws: Draws) -> Box | None:
        labels, objects, classes = _labels(sample), sample.instances, list(containing)
        if labels is None and objects is None:
            raise ValueError(f"containing= needs a label map or objects, and sample {sample.key!r} has neither")
        if labels is not None and labels.fill in classes:
            raise ValueError(
                f"containing={labels.fill} is the ignore value; read 0/255 masks with label_map={{255: 1}}"
            )
        if not draws.chance(self.p):
            return None
        while classes:
            wanted = classes.pop(draws.integer(0, len(classes) - 1))
            if labels is not None:
                by_block = partial(fractions, key=draws.integer(0, 2**63 - 1))
                if pixel := random_pixel(labels, wanted, by_block, lambda count: draws.integer(0, count - 1)):
                    return Box(*pixel, pixel[0] + 1, pixel[1] + 1)
            elif objects is not None and len(boxes := objects.boxes[objects.labels == wanted]):
                left, top, right, bottom = boxes[draws.integer(0, len(boxes) - 1)].tolist()
                return Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))
        return None

    def draw(self, sample: Sample, draws: Draws) -> Crop | None:
        height, width = sample.canvas().shape
        spare_rows, spare_columns = max(height - self.height, 0), max(width - self.width, 0)
        box = self._wanted_box(self.containing, sample, draws) if isinstance(self.containing, tuple) else None
        if spare_rows == spare_columns == 0:
            return None
        tops, lefts = (0, spare_rows), (0, spare_columns)
        if box is not None:
            tops = _starts(box.top, box.bottom - self.height, spare_rows)
            lefts = _starts(box.left, box.right - self.width, spare_columns)
        labels = _labels(sample) if self.max_class_ratio < 1 else None
        for attempt in range(_TESTED_WINDOWS + 1):
            top, left = draws.integer(*tops), draws.integer(*lefts)
            if labels is None or attempt == _TESTED_WINDOWS:
                break
            largest, labelled = labels.largest_class(top, left, self.height, self.width)
            if labelled and largest / labelled < self.max_class_ratio:
                break
        return Crop.drawn(top=top, left=left, height=self.height, width=self.width)


def _labels(sample: Sample) -> NearestRaster | None:
    return sample.fields["semantic"].raster if "semantic" in sample.fields else None


def _starts(one: int, other: int, latest: int) -> tuple[int, int]:
    """The range from one start to the other, kept within 0..latest."""
    return min(max(min(one, other), 0), latest), min(max(one, other, 0), latest)


@dataclass(frozen=True, kw_only=True)
class RandomSizeCrop(RandomStep):
    """Cut out a uniformly placed window whose sides are each uniform from `min_size` to `max_size`, as DETR does.

    Both bounds are in pixels, and are lowered to the image's own side where that is shorter.
    """

    min_size: int
    max_size: int

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        least = integer("min_size", self.min_size, 1)
        self._set(min_size=least, max_size=integer("max_size", self.max_size, least))

    def draw(self, sample: Sample, draws: Draws) -> Crop:
        shape = sample.canvas().shape
        height, width = (draws.integer(min(self.min_size, side), min(self.max_size, side)) for side in shape)
        top, left = draws.integer(0, shape[0] - height), draws.integer(0, shape[1] - width)
        return Crop.drawn(top=top, left=left, height=height, width=width)

"""The built-in steps that combine samples."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from streamseg._arguments import integer, interval, numbers, positive
from streamseg._rendering.moves import Window
from streamseg._steps.draws import Draws
from streamseg._steps.partners import Combining
from streamseg._steps.step import Need
from streamseg._structures import mixing
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


@dataclass(frozen=True, kw_only=True)
class Mosaic(Combining):
    """Lay the sample and three partners around a random centre on a new canvas, each at its own size.

    The sample lies top left. What sticks out is cut off, and what stays uncovered is padding.

    Args:
        height, width: The canvas. YOLO's is twice the size of its training images.
        center: The bounds of each of the centre's coordinates, as shares of the canvas's side.
        fill: The image's padding, as in `pad`.
    """

    height: int
    width: int
    center: tuple[float, float] = (0.25, 0.75)
    fill: float | Sequence[float] = 0
    p: float = 1.0

    needs = Need.FREE_CANVAS
    partner_count = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = interval("center", self.center, 0, 1)
        self._set(height=integer("height", self.height, 2), width=integer("width", self.width, 2), center=(low, high))
        self._set(fill=self.fill if self.fill == 0 else numbers("fill", self.fill))

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        shape, parts = (self.height, self.width), [sample, *partners]
        y, x = (min(max(int(draws.uniform(*self.center) * side), 1), side - 1) for side in shape)
        sizes = [part.canvas().shape for part in parts]
        corners = [(y - rows * (at < 2), x - columns * (at % 2 == 0)) for at, (rows, columns) in enumerate(sizes)]
        return mixing.assembled(parts, corners, shape, sample.checked_fill(numbers("fill", self.fill)))


@dataclass(frozen=True)
class Mixup(Combining):
    """Blend a partner's image into the sample's, with a share drawn from Beta(`alpha`, `alpha`).

    The smaller image is first padded right and bottom. Both keep all their objects, classes are mixed in
    `label_weights`, and a label map is ignored where the two disagree.

    Args:
        alpha: Classifiers use 0.2 to 1. Detectors use 32, so that each image shows by about half.
    """

    alpha: float
    _: KW_ONLY
    p: float = 1.0

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=positive("alpha", self.alpha))

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        return mixing.blended(*_of_one_size(sample, *partners), draws.generator().beta(self.alpha, self.alpha))


@dataclass(frozen=True)
class Cutmix(Combining):
    """Take a rectangle from a partner. Its centre is uniform, and it is cut off at the edges.

    The smaller image is first padded right and bottom. Label maps and objects follow the pixels, and classes are mixed
    in `label_weights` by the pixels that each image keeps.

    Args:
        alpha: Before it is cut off, the rectangle's share of the area is drawn from Beta(`alpha`, `alpha`).
    """

    alpha: float = 1.0
    _: KW_ONLY
    p: float = 1.0

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=positive("alpha", self.alpha))

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        sample, partner = _of_one_size(sample, *partners)
        ratio, where = math.sqrt(draws.generator().beta(self.alpha, self.alpha)), np.zeros(sample.canvas().shape, bool)
        spans = [(draws.integer(0, side - 1), int(side * ratio) // 2) for side in where.shape]
        where[tuple(slice(max(middle - half, 0), middle + half) for middle, half in spans)] = True
        return mixing.joined(sample, partner, where)


@dataclass(frozen=True, kw_only=True)
class CopyPaste(Combining):
    """Paste some of a partner's objects by their masks, where they lie, as in Simple Copy-Paste.

    The smaller image is first padded right and bottom. The sample's own objects lose the pixels that are covered, and
    their boxes shrink to what is left. Crowds are not pasted.

    Args:
        max_objects: Their number is uniform from 0 to this, or to as many as the partner has.
    """

    max_objects: int = 100
    p: float = 1.0

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(max_objects=integer("max_objects", self.max_objects, 1))

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        sample, partner = _of_one_size(sample, *partners)
        if (objects := partner.fields.get("instances")) is None or objects.masks is None:
            raise ValueError(f"copy_paste needs the masks of {partner.key!r}; give its source masks=True")
        rows = np.flatnonzero(objects.columns.get("is_crowd", np.zeros(objects.object_count)) == 0)
        count = draws.integer(0, min(len(rows), self.max_objects))
        partner = partner.chosen_objects(np.sort(draws.generator().permutation(rows)[:count]))
        return mixing.joined(sample, partner, partner.instances.masks.any(0)) if count else sample


def _of_one_size(sample: Sample, partner: Sample) -> tuple[Sample, Sample]:
    own, its = sample.canvas().shape, partner.canvas().shape
    shape = max(own[0], its[0]), max(own[1], its[1])
    return _padded(sample, shape), _padded(partner, shape)


def _padded(sample: Sample, shape: Shape) -> Sample:
    return sample if (own := sample.canvas().shape) == shape else sample.moved(Window(own, shape, 0, 0))

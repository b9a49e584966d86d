"""The built-in steps that combine samples."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from streamseg._arguments import flag, integer, interval, numbers, positive, probability
from streamseg._fields.objects import Objects
from streamseg._rendering.coordinates import box_areas
from streamseg._rendering.masks import Masks
from streamseg._rendering.moves import Mirror, Window
from streamseg._steps.draws import Draws
from streamseg._steps.partners import Combining
from streamseg._steps.step import FixedStep, Need
from streamseg._structures import mixing
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_STILL_THE_BOX = 10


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
    _fill: tuple[float, ...] = field(init=False, repr=False, compare=False)

    needs = Need.FREE_CANVAS
    partner_count = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = interval("center", self.center, 0, 1)
        self._set(height=integer("height", self.height, 2), width=integer("width", self.width, 2), center=(low, high))
        fill = numbers("fill", self.fill)
        self._set(fill=self.fill if self.fill == 0 else fill, _fill=fill)

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        shape, parts = (self.height, self.width), [sample, *partners]
        y, x = (min(max(int(draws.uniform(*self.center) * side), 1), side - 1) for side in shape)
        sizes = [part.canvas().shape for part in parts]
        corners = [(y - rows * (at < 2), x - columns * (at % 2 == 0)) for at, (rows, columns) in enumerate(sizes)]
        return mixing.assembled(parts, corners, shape, sample.checked_fill(self._fill))


class _Mixing(Combining):
    alpha: float
    redraw: bool

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=positive("alpha", self.alpha), redraws_partners=flag("redraw", self.redraw))


@dataclass(frozen=True)
class Mixup(_Mixing):
    """Blend a partner's image into the sample's, with a share drawn from Beta(`alpha`, `alpha`).

    The smaller image is first padded right and bottom. Both keep all their objects, classes are mixed in
    `label_weights`, and a label map is ignored where the two disagree.

    Args:
        alpha: Classifiers use 0.2 to 1. Detectors use 32, so that each image shows by about half.
        redraw: With False, a partner goes through the steps above with the draws of its own turn, as when timm mixes
            within a batch. That work is then done once.
    """

    alpha: float
    _: KW_ONLY
    p: float = 1.0
    redraw: bool = True

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        return mixing.blended(*_of_one_size(sample, *partners), draws.generator().beta(self.alpha, self.alpha))


@dataclass(frozen=True)
class Cutmix(_Mixing):
    """Take a rectangle from a partner. Its centre is uniform, and it is cut off at the edges.

    The smaller image is first padded right and bottom. Label maps and objects follow the pixels, and classes are mixed
    in `label_weights` by the pixels that each image keeps.

    Args:
        alpha: Before it is cut off, the rectangle's share of the area is drawn from Beta(`alpha`, `alpha`).
        redraw: As in `mixup`.
    """

    alpha: float = 1.0
    _: KW_ONLY
    p: float = 1.0
    redraw: bool = True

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
        min_pixels: An object whose box shrinks by over 10 pixels on any side is dropped, unless it keeps more pixels
            than this. Such objects are counted as `slivers`.
    """

    max_objects: int = 100
    min_pixels: int = 0
    p: float = 1.0

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(max_objects=integer("max_objects", self.max_objects, 1))
        integer("min_pixels", self.min_pixels, 0)

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        sample, partner = _of_one_size(sample, *partners)
        rows = _pastable(_masked_objects(self.kind, partner)[0])
        if not (count := draws.integer(0, min(len(rows), self.max_objects))):
            return sample
        pasted = _pasted(self.kind, sample, partner, np.sort(draws.generator().permutation(rows)[:count]))
        return self._without_remnants(pasted, sample.fields["instances"]) if self.min_pixels else pasted

    def _without_remnants(self, sample: Sample, before: Objects) -> Sample:
        objects, masks = _masked_objects(self.kind, sample)
        assert objects.rows is not None
        own = objects.rows[objects.rows < before.object_count]
        shrinkage = np.abs(objects.columns["boxes"][: len(own)] - before.columns["boxes"][own]).max(1)
        doubtful = np.flatnonzero(shrinkage > _STILL_THE_BOX)
        lost = doubtful[masks.picked(doubtful.tolist()).measures()[1] <= self.min_pixels]
        return sample.chosen_objects(np.delete(np.arange(objects.object_count), lost)).with_dropped(slivers=len(lost))


@dataclass(frozen=True)
class PasteMirrored(FixedStep):
    """Paste copies of the sample's own objects, by their masks, where a left-right mirror puts them.

    This is Ultralytics' default copy-paste. Objects that are covered shrink as in `copy_paste`, and no crowd is copied.

    Args:
        share: Of the copies that fit, this share is pasted, beginning with those that cover the least.
        max_overlap: A copy fits if its box covers less than this share of every object's box.
    """

    share: float = 0.5
    _: KW_ONLY
    max_overlap: float = 0.3

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        self._set(share=probability("share", self.share), max_overlap=probability("max_overlap", self.max_overlap))

    def apply(self, sample: Sample) -> Sample:
        shape, objects = sample.canvas().shape, _masked_objects(self.kind, sample)[0]
        mirrored, boxes, rows = (
            sample.moved(Mirror(shape, shape, False, True)),
            objects.columns["boxes"],
            _pastable(objects),
        )
        copies = mirrored.fields["instances"].columns["boxes"][rows, None]
        sides = np.minimum(copies[..., 2:], boxes[:, 2:]) - np.maximum(copies[..., :2], boxes[:, :2])
        covered = (np.maximum(sides, 0).prod(2) / np.maximum(box_areas(boxes), 1e-7)).max(1, initial=0)
        count = round(self.share * np.count_nonzero(covered < self.max_overlap))
        chosen = np.sort(rows[np.argsort(covered, kind="stable")[:count]])
        return _pasted(self.kind, sample, mirrored, chosen) if count else sample


def _masked_objects(step: str, sample: Sample) -> tuple[Objects, Masks]:
    if (objects := sample.fields.get("instances")) is None or objects.masks is None:
        raise ValueError(f"{step} needs the masks of {sample.key!r}; give its source masks=True")
    return objects, objects.masks


def _pastable(objects: Objects) -> Array:
    return np.flatnonzero(objects.columns.get("is_crowd", np.zeros(objects.object_count)) == 0)


def _pasted(step: str, sample: Sample, partner: Sample, rows: Array) -> Sample:
    partner = mixing.as_donor(partner.chosen_objects(rows))
    return mixing.joined(sample, partner, _masked_objects(step, partner)[1].union())


def _of_one_size(sample: Sample, partner: Sample) -> tuple[Sample, Sample]:
    own, its = sample.canvas().shape, partner.canvas().shape
    shape = max(own[0], its[0]), max(own[1], its[1])
    return _padded(sample, shape), _padded(partner, shape)


def _padded(sample: Sample, shape: Shape) -> Sample:
    return sample if (own := sample.canvas().shape) == shape else sample.moved(Window(own, shape, 0, 0))

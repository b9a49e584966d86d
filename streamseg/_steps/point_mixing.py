"""Steps that mix a cloud with a partner's."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce

import numpy as np

from streamseg._arguments import flag, integer, probability
from streamseg._rendering.boxes3d import turn_about_z
from streamseg._steps.draws import Draws
from streamseg._steps.partners import Combining
from streamseg._steps.step import Need
from streamseg._structures.mixing import as_donor
from streamseg._structures.sample import Sample
from streamseg._typing import Array


def _require_no_pixels(step: str, sample: Sample) -> None:
    sample.movable_cloud()
    if sample.geometry is not None:
        raise ValueError(f"{step} mixes clouds alone, but {sample.key!r} has an image, which would not show that")


@dataclass(frozen=True)
class Mix3d(Combining):
    """With probability `p`, add all of a partner's points, labels and boxes, where they lie, as in Mix3D.

    Centre the clouds first, so that they overlap. The partner's instances get ids of their own.

    Args:
        redraw: As in `mixup`.
    """

    p: float = 0.8
    _: KW_ONLY
    redraw: bool = True

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(redraws_partners=flag("redraw", self.redraw))

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        _require_no_pixels(self.kind, sample)
        return sample.join(*partners)


@dataclass(frozen=True)
class PolarMix(Combining):
    """With probability `p`, mix a labelled scan with a partner's about the sensor, as mmdetection3d's PolarMix does.

    Args:
        classes: The ids of the classes whose points are pasted, such as vehicles and people.
        swap_p: The probability that a random half of the circle is taken from the partner.
        paste_p: The probability that the partner's points of `classes` are added three times: where they lie, turned by
            up to a third of the circle, and turned by between one and two thirds.
    """

    classes: Sequence[int]
    _: KW_ONLY
    swap_p: float = 0.5
    paste_p: float = 1.0
    p: float = 1.0

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.classes, Sequence | np.ndarray):
            raise TypeError(f"classes must be a list of class ids, got {self.classes!r}")
        self._set(classes=tuple(integer("classes", one, 0) for one in self.classes))
        self._set(swap_p=probability("swap_p", self.swap_p), paste_p=probability("paste_p", self.paste_p))

    def require_classes(self, count: int) -> None:
        if max(self.classes, default=0) >= count:
            raise ValueError(f"polar_mix names the class {max(self.classes)}, but the source has {count} classes")

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Sample:
        (partner,), parts = partners, []
        for one in (sample, partner):
            _require_no_pixels(self.kind, one)
            if one.point_labels is None or one.instances3d is not None or "cells" in one.movable_cloud().per_point:
                raise ValueError(f"polar_mix needs point labels in {one.key!r}, and no 3D boxes or grid sampling yet")
        partner = as_donor(partner)
        if draws.chance(self.swap_p):
            start = draws.uniform(0, math.pi)
            sample = sample.chosen_points(np.flatnonzero(~_is_in_half(sample.points, start)), "swapped")
            parts.append(partner.chosen_points(np.flatnonzero(_is_in_half(partner.points, start))))
        if draws.chance(self.paste_p):
            things = partner.chosen_points(np.flatnonzero(np.isin(partner.point_labels, self.classes)))
            angles = (draws.uniform(third, third + 1) * math.tau / 3 for third in (0, 1))
            parts += [things, *(things.moved_points(turn_about_z(angle)) for angle in angles)]
        return sample.join(reduce(Sample.join, parts)) if parts else sample


def _is_in_half(points: Array, start: float) -> Array:
    """Whether each lies within half a turn clockwise of the direction `start`."""
    is_in: Array = points[:, 0] * math.sin(start) > points[:, 1] * math.cos(start)
    return is_in

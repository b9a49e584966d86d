"""Views whose making is the label."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from streamseg._arguments import integer
from streamseg._fields.arrays import read_only
from streamseg._steps.crop import Crop
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.flip import Flip
from streamseg._steps.step import FixedStep, Need, Step
from streamseg._steps.warp import Rotate
from streamseg._structures.sample import Sample

_QUARTER_TURNS = Rotate(-90), Flip("diagonal"), Rotate(90)
_CENTRE = 4


def _labelled(sample: Sample, **labels: Any) -> Sample:
    arrays = {name: read_only(np.asarray(value)) for name, value in labels.items()}
    return sample.with_targets(sample.label, {**sample.pseudo_labels, **arrays})


@dataclass(frozen=True)
class RotationViews(FixedStep):
    """Make four views, turned 0, 90, 180 and 270 degrees **clockwise**. The canvas keeps its size, so crop a square.

    `pseudo_labels["rot_label"]` is [0, 1, 2, 3] on the sample, and each view's own number on that view.
    """

    needs = Need.FREE_CANVAS

    def apply(self, sample: Sample) -> Sample:
        turned = (sample, *(turn.apply(sample) for turn in _QUARTER_TURNS))
        views = tuple(_labelled(view, rot_label=number) for number, view in enumerate(turned))
        return _labelled(sample, rot_label=range(4)).with_views(views)


@dataclass(frozen=True, kw_only=True)
class PatchViews(Step):
    """Make nine views: a randomly placed patch from each cell of a 3 × 3 grid, for predicting relative location.

    The centre comes first, then its neighbours column by column: label 0 is top left, 1 left, 2 bottom left, 3 top,
    4 bottom, 5 top right, 6 right and 7 bottom right. Each view has its own as `pseudo_labels["patch_label"]`, and
    the centre −1. The sample has `patch_label` (8,), `unpatched_img` (H, W, C), and `patch_box` (9, 4): xyxy with
    both ends included, column by column, so with the centre fifth.

    Args:
        jitter: A patch is this many pixels smaller than its cell, and moves by up to one pixel more.
    """

    jitter: int = 21

    needs = Need.FREE_CANVAS
    is_random = True

    def __post_init__(self) -> None:
        self._set(jitter=integer("jitter", self.jitter, 0))

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, shape = Draws(occasion.sample), sample.canvas().shape
        height, width = (side // 3 - self.jitter for side in shape)
        if min(height, width) < 1:
            raise sample.error(
                f"its (height, width) {shape} leaves no patch at jitter={self.jitter}", "resize it first"
            )

        def placed(cell: int, side: int, size: int) -> int:
            first = cell * (side // 3)
            return draws.integer(first, min(first + self.jitter + 1, side - size))

        corners = [
            (placed(row, shape[0], height), placed(column, shape[1], width))
            for column, row in product(range(3), repeat=2)
        ]
        patches = [Crop.drawn(top=top, left=left, height=height, width=width).apply(sample) for top, left in corners]
        patches.insert(0, patches.pop(_CENTRE))
        boxes = [(left, top, left + width - 1, top + height - 1) for top, left in corners]
        whole = _labelled(sample, patch_label=range(8), patch_box=boxes, unpatched_img=sample.pixels().array)
        return whole.with_views(tuple(_labelled(view, patch_label=label) for label, view in enumerate(patches, -1)))

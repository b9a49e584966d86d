"""YOLO's warp, which puts a mosaic or a lone image on the training canvas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamseg._arguments import flag, integer, interval, number, numbers, positive
from streamseg._rendering.moves import Window
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.perspective import Warp
from streamseg._steps.resize import Resize
from streamseg._steps.step import Need, Step
from streamseg._structures.sample import Sample


@dataclass(frozen=True, kw_only=True)
class RandomZoom(Step):
    """Scale the image about its centre, and put that centre near the middle of a new canvas, as YOLO does.

    Without turns, shears and perspective it is a resize and a window, which is quicker than a warp.

    Args:
        height, width: The new canvas.
        scale: (lowest, highest) factor.
        shift: How far the centre may lie from the middle, either way, as a share of the new canvas's side.
        degrees, shear: The largest turn, and then the largest shear along each axis, either way and in degrees.
        perspective: The largest of the matrix's two perspective terms, per pixel. 0.0005 is a strong tilt.
        fill, antialias: As in `affine`.
    """

    height: int
    width: int
    scale: tuple[float, float] = (0.5, 1.5)
    shift: float = 0.1
    degrees: float = 0
    shear: float = 0
    perspective: float = 0
    fill: float | Sequence[float] = 0
    antialias: bool = True
    _fill: tuple[float, ...] = field(init=False, repr=False, compare=False)

    needs = Need.FREE_CANVAS
    is_random = True

    def __post_init__(self) -> None:
        self._set(height=integer("height", self.height, 1), width=integer("width", self.width, 1))
        self._set(scale=interval("scale", self.scale))
        positive("scale", self.scale[0])
        for name, most in (("shift", 1), ("degrees", 180), ("shear", 44), ("perspective", 0.01)):
            number(name, getattr(self, name), 0, most)
        self._set(_fill=numbers("fill", self.fill))
        flag("antialias", self.antialias)

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, after = Draws(occasion.sample), (self.height, self.width)
        scale = draws.uniform(*self.scale)
        y, x = (side * draws.uniform(0.5 - self.shift, 0.5 + self.shift) for side in after)
        if self.degrees or self.shear or self.perspective:
            return self._warp(sample, scale, x, y, draws).apply(sample)
        fill = sample.checked_fill(self._fill)
        sample = Resize.drawn(scale=scale, antialias=self.antialias, is_drawn=True).apply(sample)
        before = sample.canvas().shape
        return sample.moved(Window(before, after, round(before[0] / 2 - y), round(before[1] / 2 - x), fill))

    def _warp(self, sample: Sample, scale: float, x: float, y: float, draws: Draws) -> Warp:
        height, width = sample.canvas().shape
        angle, *shears = (math.radians(draws.uniform(-most, most)) for most in (self.degrees, self.shear, self.shear))
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        centred = [(1, 0, -width / 2), (0, 1, -height / 2), (0, 0, 1)]
        tilts = [draws.uniform(-self.perspective, self.perspective) for _ in range(2)]
        turned = [(cos, sin, 0), (-sin, cos, 0), (*tilts, 1)]
        placed = [(1, math.tan(shears[0]), x), (math.tan(shears[1]), 1, y), (0, 0, 1)]
        matrix = np.array(placed) @ turned @ centred
        return Warp.drawn(matrix=matrix, height=self.height, width=self.width, fill=self.fill, antialias=self.antialias)

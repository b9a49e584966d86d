"""Rotation and other affine warps."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from streamseg._arguments import flag, interval, number, numbers, positive, probability
from streamseg._rendering.moves import Warp
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample

_STEEPEST_SHEAR = 44


@dataclass(frozen=True, kw_only=True)
class Affine(FixedStep):
    """Shear, scale and turn about the centre, then shift. It is bilinear, and antialiases from half the size down.

    What enters from outside is padding. A box becomes the box around its turned mask, or else around its corners.

    Args:
        degrees: Counter-clockwise.
        scale: A factor.
        shear_x, shear_y: In degrees, below 45. Positive ones push the bottom to the right, and the right down.
        shift_x, shift_y: In fractions of the width and the height.
        expand: Make the canvas just large enough for the whole image, before the shift.
        fill: As in `pad`.
    """

    degrees: float = 0.0
    scale: float = 1.0
    shear_x: float = 0.0
    shear_y: float = 0.0
    shift_x: float = 0.0
    shift_y: float = 0.0
    expand: bool = False
    fill: float | Sequence[float] = 0

    needs = Need.FREE_CANVAS
    changes_size = True

    def __post_init__(self) -> None:
        for name in ("degrees", "shift_x", "shift_y"):
            number(name, getattr(self, name))
        for name in ("shear_x", "shear_y"):
            number(name, getattr(self, name), -_STEEPEST_SHEAR, _STEEPEST_SHEAR)
        positive("scale", self.scale)
        flag("expand", self.expand)
        numbers("fill", self.fill)

    def apply(self, sample: Sample) -> Sample:
        before = sample.canvas().shape
        # Rounded, so that quarter turns are exact.
        cos, sin = (round(function(math.radians(self.degrees)), 15) for function in (math.cos, math.sin))
        shear = [[1, math.tan(math.radians(self.shear_x))], [math.tan(math.radians(self.shear_y)), 1]]
        linear = self.scale * np.array([[cos, sin], [-sin, cos]]) @ shear
        size = np.array(before[::-1], np.float64)
        new_size = np.maximum(np.ceil(np.abs(linear) @ size - 1e-9), 1) if self.expand else size
        (a, b), (d, e) = linear.tolist()
        c, f = (new_size / 2 - linear @ size / 2 + size * (self.shift_x, self.shift_y)).tolist()
        after, fill = (int(new_size[1]), int(new_size[0])), sample.checked_fill(numbers("fill", self.fill))
        return sample.moved(Warp(before, after, ((a, b, c), (d, e, f)), fill))


@dataclass(frozen=True)
class Rotate(FixedStep):
    """Turn counter-clockwise about the centre: `affine` with `degrees` alone."""

    degrees: float
    _: KW_ONLY
    expand: bool = False
    fill: float | Sequence[float] = 0
    _affine: Affine = field(init=False, repr=False, compare=False)

    needs = Need.FREE_CANVAS
    changes_size = True

    def __post_init__(self) -> None:
        self._set(_affine=Affine(degrees=self.degrees, expand=self.expand, fill=self.fill))

    def apply(self, sample: Sample) -> Sample:
        return self._affine.apply(sample)


def _either_way(name: str, value: float | tuple[float, float], most: float = math.inf) -> tuple[float, float]:
    ends = value if isinstance(value, tuple | list) else (-number(name, value, 0), value)
    return interval(name, ends, -most, most)


@dataclass(frozen=True, kw_only=True)
class RandomAffine(RandomStep):
    """With probability `p`, draw the arguments of `affine` uniformly.

    Args:
        degrees, shear, shift: (lowest, highest), or one number for as much either way. Shear and shift are
            drawn for each axis.
        scale: (lowest, highest).
        expand, fill: As in `affine`.
    """

    degrees: float | tuple[float, float] = 0
    scale: tuple[float, float] = (1, 1)
    shear: float | tuple[float, float] = 0
    shift: float | tuple[float, float] = 0
    p: float = 1.0
    expand: bool = False
    fill: float | Sequence[float] = 0
    _ranges: dict[str, tuple[float, float]] = field(init=False, repr=False, compare=False)

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        shear, shift = _either_way("shear", self.shear, _STEEPEST_SHEAR), _either_way("shift", self.shift)
        ranges = {"degrees": _either_way("degrees", self.degrees), "scale": interval("scale", self.scale)}
        self._set(_ranges=ranges | {"shear_x": shear, "shear_y": shear, "shift_x": shift, "shift_y": shift})
        probability("p", self.p)
        Affine(scale=self.scale[0], expand=self.expand, fill=self.fill)

    def draw(self, sample: Sample, draws: Draws) -> Affine | None:
        if not draws.chance(self.p):
            return None
        drawn = {name: draws.uniform(*ends) for name, ends in self._ranges.items()}
        return Affine.drawn(**drawn, expand=self.expand, fill=self.fill)


@dataclass(frozen=True)
class RandomRotate(RandomStep):
    """With probability `p`, `rotate` by a uniform angle: `degrees` is (lowest, highest), or as much either way."""

    degrees: float | tuple[float, float]
    _: KW_ONLY
    p: float = 1.0
    expand: bool = False
    fill: float | Sequence[float] = 0
    _affine: RandomAffine = field(init=False, repr=False, compare=False)

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        self._set(_affine=RandomAffine(degrees=self.degrees, p=self.p, expand=self.expand, fill=self.fill))

    def draw(self, sample: Sample, draws: Draws) -> Affine | None:
        return self._affine.draw(sample, draws)

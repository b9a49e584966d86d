"""Rotation and other affine warps."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from streamseg._arguments import flag, interval, number, option, positive, probability
from streamseg._rendering.moves import Warp
from streamseg._rendering.moves.general import Border, WarpFilter
from streamseg._rendering.moves.move import Matrix, product
from streamseg._steps.draws import Draws
from streamseg._steps.resampling import FixedWarping, Warping
from streamseg._steps.step import RandomStep
from streamseg._structures.sample import Sample

AffineRule = Literal["streamseg", "albumentations", "torchvision"]
ShiftUnit = Literal["fraction", "pixel"]
_STEEPEST_SHEARS = {"streamseg": 44, "albumentations": 89, "torchvision": 89}


@dataclass(frozen=True, kw_only=True)
class Affine(FixedWarping):
    """Shear, scale and turn about the centre, then shift.

    A box becomes the box around its turned mask, or else around its corners.

    Args:
        degrees: Counter-clockwise.
        scale: A factor.
        scale_y: Another factor for the height.
        shear_x, shear_y: In degrees, below 45. Positive ones push the bottom to the right, and the right down.
        shift_x, shift_y: In fractions of the width and the height, or in pixels with `shift_unit="pixel"`.
        expand: Make the canvas just large enough for the whole image, before the shift.
        rule: "albumentations" shears after turning, and "torchvision" shears along one axis after the other. Both shift
            by whole pixels and take shears below 90. Signs are ours under every rule.
        fill: As in `pad`.
        border: What enters from outside. "pad" is padding. "reflect" mirrors image and labels about the outermost
            pixels, and "symmetric" about the edge; these refuse objects and lines, whose copies would have no labels.
        interpolation: For the image: "nearest", "bilinear", or Pillow's "bicubic".
        antialias: Average over the covered pixels from half the size down. OpenCV and torchvision do not.
    """

    degrees: float = 0.0
    scale: float = 1.0
    scale_y: float | None = None
    shear_x: float = 0.0
    shear_y: float = 0.0
    shift_x: float = 0.0
    shift_y: float = 0.0
    shift_unit: ShiftUnit = "fraction"
    expand: bool = False
    rule: AffineRule = "streamseg"
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        for name in ("degrees", "shift_x", "shift_y"):
            number(name, getattr(self, name))
        steepest = _STEEPEST_SHEARS[option("rule", self.rule, _STEEPEST_SHEARS)]
        for name in ("shear_x", "shear_y"):
            number(name, getattr(self, name), -steepest, steepest)
        positive("scale", self.scale)
        positive("scale_y", 1 if self.scale_y is None else self.scale_y)
        option("shift_unit", self.shift_unit, get_args(ShiftUnit))
        flag("expand", self.expand)
        self.check_sampling()

    def _linear(self) -> Matrix:
        # Rounded, so that quarter turns are exact.
        cos, sin = (round(function(math.radians(self.degrees)), 15) for function in (math.cos, math.sin))
        across, down = math.tan(math.radians(self.shear_x)), math.tan(math.radians(self.shear_y))
        shear = (1, across, 0), (down, 1 + across * down * (self.rule == "torchvision"), 0), (0, 0, 1)
        wider, taller = self.scale, self.scale_y or self.scale
        turn = (cos * wider, sin * taller, 0), (-sin * wider, cos * taller, 0), (0, 0, 1)
        return product(shear, turn) if self.rule == "albumentations" else product(turn, shear)

    def apply(self, sample: Sample) -> Sample:
        (height, width), rows, sides = sample.canvas().shape, [], []
        for (a, b, _), side, shift in zip(self._linear(), (width, height), (self.shift_x, self.shift_y), strict=False):
            shift *= side if self.shift_unit == "fraction" else 1
            if self.rule != "streamseg":
                shift = int(shift) if (self.rule, self.shift_unit) == ("albumentations", "fraction") else round(shift)
            sides.append(max(math.ceil(abs(a) * width + abs(b) * height - 1e-9), 1) if self.expand else side)
            rows.append((float(a), float(b), float(sides[-1] / 2 - (a * width + b * height) / 2 + shift)))
        if rows[0][0] * rows[1][1] == rows[0][1] * rows[1][0]:
            raise ValueError(f"{self} would flatten the image to a line")
        return sample.moved(Warp((height, width), (sides[1], sides[0]), (rows[0], rows[1]), **self.move_fields(sample)))


@dataclass(frozen=True)
class Rotate(FixedWarping):
    """Turn counter-clockwise about the centre: `affine` with `degrees` alone."""

    degrees: float
    _: KW_ONLY
    expand: bool = False
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True
    _affine: Affine = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._set(_affine=Affine(degrees=self.degrees, expand=self.expand, **self.sampling()))

    def apply(self, sample: Sample) -> Sample:
        return self._affine.apply(sample)


def either_way(name: str, value: float | tuple[float, float], most: float = math.inf) -> tuple[float, float]:
    ends = value if isinstance(value, tuple | list) else (-number(name, value, 0), value)
    return interval(name, ends, -most, most)


@dataclass(frozen=True, kw_only=True)
class RandomAffine(Warping, RandomStep):
    """With probability `p`, draw the arguments of `affine` uniformly.

    Args:
        degrees, shear, shift: (lowest, highest), or one number for as much either way. Shear and shift are
            drawn for each axis.
        scale: (lowest, highest).
        scale_y, shear_y, shift_y: Other ranges for the y axis. With `scale_y`, the two scales are drawn apart.
        shift_unit, expand, rule, fill, border, interpolation, antialias: As in `affine`.
    """

    degrees: float | tuple[float, float] = 0
    scale: tuple[float, float] = (1, 1)
    shear: float | tuple[float, float] = 0
    shift: float | tuple[float, float] = 0
    scale_y: tuple[float, float] | None = None
    shear_y: float | tuple[float, float] | None = None
    shift_y: float | tuple[float, float] | None = None
    shift_unit: ShiftUnit = "fraction"
    p: float = 1.0
    expand: bool = False
    rule: AffineRule = "streamseg"
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True
    _ranges: dict[str, tuple[float, float]] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        ranges = {"degrees": either_way("degrees", self.degrees), "scale": interval("scale", self.scale)}
        steepest = _STEEPEST_SHEARS[option("rule", self.rule, _STEEPEST_SHEARS)]
        for name, most in (("shear", steepest), ("shift", math.inf)):
            ranges[f"{name}_x"], down = either_way(name, getattr(self, name), most), getattr(self, f"{name}_y")
            ranges[f"{name}_y"] = ranges[f"{name}_x"] if down is None else either_way(f"{name}_y", down, most)
        if self.scale_y is not None:
            ranges["scale_y"] = interval("scale_y", self.scale_y)
        self._set(_ranges=ranges)
        probability("p", self.p)
        lowest: dict[str, Any] = {name: low for name, (low, _) in ranges.items()}
        Affine(**self._shared(), **lowest)

    def _shared(self) -> dict[str, Any]:
        return self.sampling() | {"shift_unit": self.shift_unit, "expand": self.expand, "rule": self.rule}

    def draw(self, sample: Sample, draws: Draws) -> Affine | None:
        if not draws.chance(self.p):
            return None
        return Affine.drawn(**self._shared(), **{name: draws.uniform(*ends) for name, ends in self._ranges.items()})


@dataclass(frozen=True)
class RandomRotate(Warping, RandomStep):
    """With probability `p`, `rotate` by a uniform angle: `degrees` is (lowest, highest), or as much either way."""

    degrees: float | tuple[float, float]
    _: KW_ONLY
    p: float = 1.0
    expand: bool = False
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True
    _affine: RandomAffine = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._set(_affine=RandomAffine(degrees=self.degrees, p=self.p, expand=self.expand, **self.sampling()))

    def draw(self, sample: Sample, draws: Draws) -> Affine | None:
        return self._affine.draw(sample, draws)

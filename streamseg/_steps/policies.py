"""RandAugment and TrivialAugment. Their geometric operations are our own moves, so all fields follow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import NormalDist
from typing import Any, get_args

from streamseg._arguments import integer, number, numbers, option, probability
from streamseg._fields.image import Image
from streamseg._rendering import tones
from streamseg._rendering.moves import Window, warp_of
from streamseg._rendering.moves.general import WarpFilter
from streamseg._steps.blur import Sharpness
from streamseg._steps.color_jitter import EnhanceColors, Solarize
from streamseg._steps.coloring import ColorStep, RandomColorStep, Scaled
from streamseg._steps.draws import Draws, one_among
from streamseg._steps.equalizing import Autocontrast, Equalize
from streamseg._steps.step import FixedStep, Need
from streamseg._steps.tone_curves import Invert, Posterize
from streamseg._structures.sample import Sample


@dataclass(frozen=True)
class SolarizeAdd(ColorStep):
    amount: float

    def check(self) -> None:
        number("solarize_add", self.amount, 0, 255)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        return image.toned(tones.lift(128 * white / 255, self.amount * white / 255, white))


_COLORS: dict[str, tuple[type[FixedStep], str | None]] = {
    "brightness": (EnhanceColors, "brightness"),
    "saturation": (EnhanceColors, "saturation"),
    "contrast": (EnhanceColors, "contrast"),
    "sharpness": (Sharpness, "factor"),
    "posterize": (Posterize, "bits"),
    "solarize": (Solarize, "threshold"),
    "autocontrast": (Autocontrast, None),
    "equalize": (Equalize, None),
    "invert": (Invert, None),
    "solarize_add": (SolarizeAdd, "amount"),
}
"""Each one's step, and the argument that takes the amount."""


def _turn(degrees: float, height: int, width: int) -> list[list[float]]:
    cos, sin, x, y = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), width / 2, height / 2
    return [[cos, sin, x - cos * x - sin * y], [-sin, cos, y + sin * x - cos * y]]


_MATRICES: dict[str, Callable[[float, int, int], list[list[float]]]] = {
    "shear_x": lambda slope, *_: [[1, slope, 0], [0, 1, 0]],
    "shear_y": lambda slope, *_: [[1, 0, 0], [slope, 1, 0]],
    "shift_x": lambda pixels, *_: [[1, 0, pixels], [0, 1, 0]],
    "shift_y": lambda pixels, *_: [[1, 0, 0], [0, 1, pixels]],
    "rotate": _turn,
}
_DRAWN = ("identity", *_MATRICES, *(name for name in _COLORS if name not in ("invert", "solarize_add")))
_TIMM_DRAWN = (*_MATRICES, *_COLORS)
_NORMAL = NormalDist()


class _MovingAndColoring(Scaled):
    fill: float | Sequence[float]
    interpolation: WarpFilter

    def check(self) -> None:
        numbers("fill", self.fill)
        option("interpolation", self.interpolation, get_args(WarpFilter))

    def all_needs(self) -> tuple[Need | None, ...]:
        return Need.RAW_COLORS, Need.FREE_CANVAS


@dataclass(frozen=True)
class Augment(_MovingAndColoring, FixedStep):
    """Run RandAugment's operations, each given as (name, amount). `fill` and `interpolation` are as in `affine`.

    - "shear_x" and "shear_y" take a slope, about the top left corner; "shift_x" and "shift_y" take pixels; and
      "rotate" takes degrees, counter-clockwise about the centre.
    - "brightness", "saturation" and "contrast" take the factors of `enhance_colors`. "sharpness", "posterize" and
      "solarize" take the argument of the step of that name. "solarize_add" takes levels to add to values below 128.
    - "identity", "autocontrast", "equalize" and "invert" take None.
    """

    operations: Sequence[tuple[str, float | None]]
    _: KW_ONLY
    fill: float | Sequence[float] = 0
    interpolation: WarpFilter = "bilinear"

    is_drawn = False

    def check(self) -> None:
        super().check()
        if not all(isinstance(one, tuple | list) and len(one) == 2 for one in self.operations):
            raise TypeError(f"operations must be a list of (name, amount), got {self.operations!r:.60}")
        self._set(operations=tuple(map(tuple, self.operations)))
        for name, amount in self.operations:
            kind, argument = _COLORS.get(option("an operation", name, ("identity", *_TIMM_DRAWN)), (None, None))
            if name in _MATRICES:
                number(name, amount)
            elif kind and argument:
                kind(**{argument: amount})
            elif amount is not None:
                raise ValueError(f"{name} takes no amount, got {amount!r}; give None")

    def apply(self, sample: Sample) -> Sample:
        shape, fill = sample.canvas().shape, sample.checked_fill(numbers("fill", self.fill))
        sampling = {"interpolation": self.interpolation, "antialias": False, "is_drawn": self.is_drawn}
        for name, amount in self.operations:
            if name in _MATRICES and amount:
                (_, _, right), (_, _, down) = matrix = _MATRICES[name](amount, *shape)
                if name.startswith("shift") and amount % 1 == 0:
                    sample = sample.moved(Window(shape, shape, -int(down), -int(right), fill))
                else:
                    sample = sample.moved(warp_of(matrix, shape, shape, fill=fill, **sampling))
            elif name in _COLORS:
                kind, argument = _COLORS[name]
                given: dict[str, Any] = {argument: amount} if argument else {}
                sample = kind.drawn(**given, full_scale=self.full_scale).apply(sample)
        return sample


class _DrawingOperations(_MovingAndColoring, RandomColorStep):
    def needs_rgb(self) -> str:
        return "some_of with the steps that suit its bands"

    def augment(self, operations: Sequence[tuple[str, float | None]]) -> Augment:
        return self.made(
            Augment, operations=operations, fill=self.fill, interpolation=self.interpolation, is_drawn=True
        )


class _Policy(_DrawingOperations):
    bins: int

    def check(self) -> None:
        super().check()
        integer("bins", self.bins, 2)

    def operation(self, level: int, most: dict[str, float], draws: Draws) -> tuple[str, float | None]:
        """`most` has the greatest amount of each move and of the factors, and the most bits lost."""
        name, strength = one_among(_DRAWN, draws), level / (self.bins - 1)
        signed = strength if draws.chance(0.5) else -strength
        if name in _MATRICES:
            return name, int(most[name] * signed) if name.startswith("shift") else most[name] * signed
        if name == "posterize":
            return name, round(8 - most[name] * strength)
        if name == "solarize":
            return name, 255 * (1 - strength)
        return name, 1 + most["factor"] * signed if name in _COLORS and _COLORS[name][1] else None


@dataclass(frozen=True, kw_only=True)
class RandAugment(_Policy):
    """With probability `p`, `augment` with `n` of torchvision's 14 operations, drawn with replacement.

    Args:
        magnitude: Their strength, from 0 to `bins` − 1. Each one's sign is drawn.
        fill, interpolation: As in `affine`.
    """

    n: int = 2
    magnitude: int = 9
    bins: int = 31
    fill: float | Sequence[float] = 0
    interpolation: WarpFilter = "bilinear"
    p: float = 1.0

    def check(self) -> None:
        super().check()
        integer("n", self.n, 0)
        number("magnitude", integer("magnitude", self.magnitude), 0, self.bins - 1)

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        height, width = sample.canvas().shape
        most = {"shear_x": 0.3, "shear_y": 0.3, "shift_x": 150 / 331 * width, "shift_y": 150 / 331 * height}
        most |= {"rotate": 30, "factor": 0.9, "posterize": 4}
        operations = tuple(self.operation(self.magnitude, most, draws) for _ in range(self.n))
        return self.augment(operations)


_WIDE = {"shear_x": 0.99, "shear_y": 0.99, "shift_x": 32, "shift_y": 32, "rotate": 135, "factor": 0.99, "posterize": 6}


@dataclass(frozen=True, kw_only=True)
class TrivialAugment(_Policy):
    """With probability `p`, `augment` with one operation at one of `bins` strengths, as TrivialAugmentWide does."""

    bins: int = 31
    fill: float | Sequence[float] = 0
    interpolation: WarpFilter = "bilinear"
    p: float = 1.0

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        operation = self.operation(draws.integer(0, self.bins - 1), _WIDE, draws)
        return self.augment((operation,))


@dataclass(frozen=True, kw_only=True)
class TimmAugment(_DrawingOperations):
    """With probability `p`, `augment` with `n` of timm's 15 operations. The defaults are its `rand-m9-mstd0.5-inc1`.

    Args:
        magnitude, deviation: Each operation's strength is a normal draw with these, kept from 0 to 10.
        each: The probability that an operation runs once it is drawn.
        fill, interpolation: As in `affine`.
    """

    n: int = 2
    magnitude: float = 9
    deviation: float = 0.5
    each: float = 0.5
    fill: float | Sequence[float] = 0
    interpolation: WarpFilter = "bicubic"
    p: float = 1.0

    def check(self) -> None:
        super().check()
        integer("n", self.n, 0)
        number("magnitude", self.magnitude, 0, 10)
        number("deviation", self.deviation, 0)
        probability("each", self.each)

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        height, width = sample.canvas().shape
        most = {"shear_x": 0.3, "shear_y": 0.3, "shift_x": 0.45 * width, "shift_y": 0.45 * height, "rotate": 30}
        return self.augment(tuple(self._operation(most, draws) for _ in range(self.n) if draws.chance(self.each)))

    def _operation(self, most: dict[str, float], draws: Draws) -> tuple[str, float | None]:
        name, spread = one_among(_TIMM_DRAWN, draws), _NORMAL.inv_cdf(draws.uniform(1e-12, 1 - 1e-12))
        strength = min(max(self.magnitude + self.deviation * spread, 0), 10) / 10
        signed = strength if draws.chance(0.5) else -strength
        if name in _MATRICES:
            return name, most[name] * signed
        whole = {"posterize": 4 - int(4 * strength), "solarize": 256 - int(256 * strength)}
        whole["solarize_add"] = int(110 * strength)
        return name, whole.get(name, 1 + 0.9 * signed if _COLORS[name][1] else None)

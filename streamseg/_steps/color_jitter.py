"""torchvision's colour changes, which self-supervised recipes use."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import permutations
from typing import Literal, get_args

from streamseg._arguments import interval, number, numbers, probability
from streamseg._fields.image import Image
from streamseg._kernels.tones import LUMA
from streamseg._rendering import tones
from streamseg._steps.color import ColorStep
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample

Effect = Literal["brightness", "contrast", "saturation", "hue"]
_EFFECTS: tuple[Effect, ...] = get_args(Effect)
_UNCHANGED = ColorStep()
_ORDERS = tuple(permutations(_EFFECTS))


@dataclass(frozen=True, kw_only=True)
class EnhanceColors(ColorStep):
    """Change an 8-bit image's colours as torchvision does, clipping after each effect. A factor of 1 changes nothing.

    Args:
        brightness: A factor about black.
        contrast: A factor about the mean luma of the real pixels.
        saturation: A factor about each pixel's luma.
        hue: A shift in turns, from −0.5 to 0.5.
        order: The names of all four, as they are to run.
    """

    brightness: float = 1.0
    contrast: float = 1.0
    saturation: float = 1.0
    hue: float = 0.0
    order: Sequence[Effect] = _EFFECTS

    def __post_init__(self) -> None:
        for name in _EFFECTS[:3]:
            number(name, getattr(self, name), 0, 255)
        number("hue", self.hue, -0.5, 0.5)
        if not isinstance(self.order, Sequence) or tuple(self.order) not in _ORDERS:
            raise ValueError(f"order must name each of {', '.join(_EFFECTS)} once, got {self.order!r}")
        self._set(order=tuple(self.order))

    def changed(self, image: Image, sample: Sample) -> Image:
        program: tones.Tones = ()
        for effect in self.order:
            if effect == "brightness":
                program += tones.levels(gain=self.brightness)
            elif effect == "contrast" and self.contrast != 1:
                image, program = image.toned(program), tones.contrast(self.contrast)
                if sample.canvas().is_padded:
                    program = tones.levels(self.contrast, (1 - self.contrast) * _real_mean_luma(sample, image))
            elif effect == "saturation" and image.raster.channels == 3:
                program += tones.grey_blend(self.saturation)
            elif effect == "hue" and image.raster.channels == 3:
                program += tones.saturation_hue(1, 360 * self.hue)
        return image.toned(program)


def _real_mean_luma(sample: Sample, image: Image) -> float:
    real = image.array[~sample.canvas().padding()]
    return float(real.sum(0) @ (LUMA if image.raster.channels == 3 else (1.0,)) / max(len(real), 1))


@dataclass(frozen=True)
class ColorJitter(RandomStep):
    """With probability `p`, draw the arguments of `enhance_colors` and its order, as torchvision's ColorJitter does.

    Args:
        brightness, contrast, saturation: A number x, for a factor from max(0, 1 − x) to 1 + x; or (lowest, highest).
        hue: A number x, for a shift of −x to x turns; or (lowest, highest).
    """

    brightness: float | tuple[float, float] = 0
    contrast: float | tuple[float, float] = 0
    saturation: float | tuple[float, float] = 0
    hue: float | tuple[float, float] = 0
    _: KW_ONLY
    p: float = 1.0
    _ranges: dict[str, tuple[float, float]] = field(init=False, repr=False, compare=False)

    needs = Need.EIGHT_BITS

    def __post_init__(self) -> None:
        ranges = {}
        for name in _EFFECTS:
            middle, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, 255)
            if not isinstance(ends := getattr(self, name), tuple | list):
                spread = number(name, ends, 0, most - middle)
                ends = max(middle - spread, least), middle + spread
            ranges[name] = interval(name, ends, least, most)
        self._set(_ranges=ranges, p=probability("p", self.p))

    def draw(self, sample: Sample, draws: Draws) -> ColorStep:
        if not draws.chance(self.p):
            return _UNCHANGED
        values = {name: draws.uniform(*ends) for name, ends in self._ranges.items()}
        return EnhanceColors.drawn(**values, order=_ORDERS[draws.integer(0, len(_ORDERS) - 1)])


@dataclass(frozen=True, kw_only=True)
class Grayscale(ColorStep):
    """Set all channels of an 8-bit image to their weighted mean. `weights` are for red, green and blue."""

    weights: Sequence[float] = LUMA
    _program: tones.Tones = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        weights = tuple(number("weights", weight, 0) for weight in numbers("weights", self.weights))
        if len(weights) != 3 or not any(weights):
            raise ValueError(f"weights must be (red, green, blue), not all 0, got {self.weights!r}")
        self._set(weights=weights, _program=tones.grey(tuple(weight / sum(weights) for weight in weights)))

    def changed(self, image: Image, sample: Sample) -> Image:
        return image.toned(self._program) if image.raster.channels == 3 else image


@dataclass(frozen=True)
class Solarize(ColorStep):
    """Turn each value v of an 8-bit image that is `threshold` or more into 255 − v."""

    threshold: float = 128

    def __post_init__(self) -> None:
        if 0 < number("threshold", self.threshold, 0, 256) < 1:
            raise ValueError(f"threshold is in levels from 0 to 255, got {self.threshold}; multiply it by 255")

    def changed(self, image: Image, sample: Sample) -> Image:
        return image.toned(tones.solarize(self.threshold))


class _SometimesColored(RandomStep):
    p: float
    _twin: FixedStep

    needs = Need.EIGHT_BITS

    def draw(self, sample: Sample, draws: Draws) -> FixedStep:
        return self._twin if draws.chance(self.p) else _UNCHANGED


@dataclass(frozen=True)
class RandomGrayscale(_SometimesColored):
    """`grayscale` with probability `p`."""

    p: float = 0.2
    _: KW_ONLY
    weights: Sequence[float] = LUMA

    def __post_init__(self) -> None:
        self._set(p=probability("p", self.p), _twin=Grayscale(weights=self.weights))


@dataclass(frozen=True)
class RandomSolarize(_SometimesColored):
    """`solarize` with probability `p`."""

    p: float = 0.2
    _: KW_ONLY
    threshold: float = 128

    def __post_init__(self) -> None:
        self._set(p=probability("p", self.p), _twin=Solarize(self.threshold))

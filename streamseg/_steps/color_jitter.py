"""torchvision's colour changes, which self-supervised recipes use."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import permutations
from typing import Literal, get_args

import numpy as np

from streamseg._arguments import interval, number, numbers
from streamseg._fields.image import Image
from streamseg._kernels.tones import LUMA
from streamseg._rendering import tones
from streamseg._steps.coloring import ColorStep, RandomColorStep, about, real_means
from streamseg._steps.draws import Draws
from streamseg._structures.sample import Sample

Effect = Literal["brightness", "contrast", "saturation", "hue"]
_EFFECTS: tuple[Effect, ...] = get_args(Effect)
_ORDERS = tuple(permutations(_EFFECTS))


@dataclass(frozen=True, kw_only=True)
class EnhanceColors(ColorStep):
    """Change an image's colours as torchvision does, clipping after each effect. A factor of 1 changes nothing.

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

    def check(self) -> None:
        for name in _EFFECTS[:3]:
            number(name, getattr(self, name), 0, 255)
        number("hue", self.hue, -0.5, 0.5)
        if not isinstance(self.order, Sequence) or tuple(self.order) not in _ORDERS:
            raise ValueError(f"order must name each of {', '.join(_EFFECTS)} once, got {self.order!r}")
        self._set(order=tuple(self.order))

    def needs_rgb(self) -> str:
        return "saturation=1 and hue=0" * (self.saturation != 1 or self.hue != 0)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        program: tones.Tones = ()
        channels = image.raster.channels
        for effect in self.order:
            if effect == "brightness":
                program += tones.levels(self.brightness, 0, white)
            elif effect == "contrast" and self.contrast != 1:
                image, program = image.toned(program), tones.contrast(self.contrast)
                is_plain = image.raster.dtype == np.uint8 and white == 255 and channels in (1, 3)
                if sample.canvas().is_padded or image.raster.is_padded or not is_plain:
                    image = image.rendered()  # the mean needs its pixels, so they are not computed again
                    program = tones.levels(self.contrast, (1 - self.contrast) * _real_mean_luma(sample, image), white)
            elif effect == "saturation" and channels == 3:
                program += tones.grey_blend(self.saturation, white)
            elif effect == "hue" and channels == 3:
                program += tones.saturation_hue(1, 360 * self.hue)
        return image.toned(program)


def _real_mean_luma(sample: Sample, image: Image) -> float:
    """Of other images than RGB, the mean of all bands."""
    means = real_means(sample, image)
    return float(means @ LUMA if len(means) == 3 else means.mean())


@dataclass(frozen=True)
class ColorJitter(RandomColorStep):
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

    def check(self) -> None:
        ranges = {}
        for name in _EFFECTS:
            middle, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, 255)
            ranges[name] = about(name, getattr(self, name), middle, least, most)
        self._set(_ranges=ranges)

    def needs_rgb(self) -> str:
        return "saturation=0 and hue=0" * (self._ranges["saturation"] != (1, 1) or any(self._ranges["hue"]))

    def twin(self, sample: Sample, draws: Draws) -> ColorStep:
        values = {name: draws.uniform(*ends) for name, ends in self._ranges.items()}
        return self.made(EnhanceColors, **values, order=_ORDERS[draws.integer(0, len(_ORDERS) - 1)])


@dataclass(frozen=True, kw_only=True)
class Grayscale(ColorStep):
    """Set all channels of an image to their weighted mean. `weights` are for red, green and blue."""

    weights: Sequence[float] = LUMA
    _program: tones.Tones = field(init=False, repr=False, compare=False)

    def check(self) -> None:
        weights = tuple(number("weights", weight, 0) for weight in numbers("weights", self.weights))
        if len(weights) != 3 or not any(weights):
            raise ValueError(f"weights must be (red, green, blue), not all 0, got {self.weights!r}")
        self._set(weights=weights, _program=tones.grey(tuple(weight / sum(weights) for weight in weights)))

    def needs_rgb(self) -> str:
        return "three of its bands"

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        return image.toned(self._program) if image.raster.channels == 3 else image


@dataclass(frozen=True)
class Solarize(ColorStep):
    """Turn each value v that is `threshold` or more into 255 − v. Both are in 255ths of the full scale."""

    threshold: float = 128

    def check(self) -> None:
        if 0 < number("threshold", self.threshold, 0, 256) < 1:
            raise ValueError(f"threshold is in levels from 0 to 255, got {self.threshold}; multiply it by 255")

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        beyond = tones.clip(white) * (self.full_scale is not None or image.raster.dtype.kind == "f")
        return image.toned(beyond + tones.solarize(self.threshold * (white / 255), white))


@dataclass(frozen=True)
class RandomGrayscale(RandomColorStep):
    """`grayscale` with probability `p`."""

    p: float = 0.2
    _: KW_ONLY
    weights: Sequence[float] = LUMA
    _twin: Grayscale = field(init=False, repr=False, compare=False)

    def check(self) -> None:
        self._set(_twin=Grayscale(weights=self.weights, full_scale=self.full_scale))

    def needs_rgb(self) -> str:
        return self._twin.needs_rgb()

    def twin(self, sample: Sample, draws: Draws) -> ColorStep:
        return self._twin


@dataclass(frozen=True)
class RandomSolarize(RandomColorStep):
    """`solarize` with probability `p`. `threshold` is a number, or (lowest, highest) to draw from."""

    p: float = 0.2
    _: KW_ONLY
    threshold: float | tuple[float, float] = 128

    def check(self) -> None:
        if isinstance(self.threshold, tuple | list):
            self._set(threshold=interval("threshold", self.threshold, 0, 256))
        for end in numbers("threshold", self.threshold):
            Solarize(end)

    def twin(self, sample: Sample, draws: Draws) -> ColorStep:
        ends = self.threshold
        return self.made(Solarize, threshold=draws.uniform(*ends) if isinstance(ends, tuple) else ends)

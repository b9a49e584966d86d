"""Colour changes that another library draws in a way that no public step's arguments can express."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamseg._fields.image import Image
from streamseg._rendering import filters
from streamseg._rendering.tones import Normalization
from streamseg._steps.color import Normalize
from streamseg._steps.color_jitter import EnhanceColors
from streamseg._steps.coloring import RandomColorStep, through
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.erasing import RandomErase
from streamseg._steps.noise import RandomJpegArtifacts
from streamseg._steps.step import FixedStep, Need, Step
from streamseg._steps.tone_curves import ChannelShuffle, HsvShift, RandomChannelShuffle
from streamseg._structures.sample import Sample

Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class RandomContrastBrightness(RandomColorStep):
    """A factor about the mean luma, and then one about black."""

    contrast: Range
    brightness: Range
    p: float = 1.0

    def check(self) -> None:
        EnhanceColors(contrast=self.contrast[0], brightness=self.brightness[0])

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        factors = {name: draws.uniform(*getattr(self, name)) for name in ("contrast", "brightness")}
        return self.made(EnhanceColors, **factors, order=tuple(factors))


@dataclass(frozen=True, kw_only=True)
class RandomHsvLevels(RandomColorStep):
    """`hsv_shift` in the levels of OpenCV's 8-bit HSV, whose hue moves in whole steps of two degrees."""

    hue: Range
    saturation: Range
    value: Range
    p: float = 1.0

    def needs_rgb(self) -> str:
        return "RandomBrightnessContrast"

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        hue, saturation, value = (draws.uniform(*ends) for ends in (self.hue, self.saturation, self.value))
        return self.made(HsvShift, hue_degrees=2 * math.floor(hue), saturation=saturation / 255, value=value / 255)


@dataclass(frozen=True, kw_only=True)
class RandomEnhancements(Step):
    """Each effect of `enhance_colors`, and a channel shuffle, with probability `each`. Contrast is second or last."""

    brightness: Range
    contrast: Range
    saturation: Range
    hue: Range
    each: float

    needs = Need.RAW_COLORS
    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, order = Draws(occasion.sample), ["brightness", "saturation", "hue"]
        order.insert(1 if draws.chance(0.5) else 3, "contrast")
        drawn = {name: draws.uniform(*getattr(self, name)) for name in order if draws.chance(self.each)}
        sample = EnhanceColors.drawn(**drawn, order=order).apply(sample)
        return RandomChannelShuffle(self.each).run(sample, occasion.under("\0shuffle"))


@dataclass(frozen=True, kw_only=True)
class RandomTripleBoxBlur(Step):
    """Pillow's stand-in for a Gaussian: three boxes, each with a fraction of a pixel at both ends."""

    sigma: Range

    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        variance = Draws(occasion.sample).uniform(*self.sigma) ** 2 / 3
        whole = int((math.sqrt(12 * variance + 1) - 1) / 2)
        end = (2 * whole + 1) * (variance - whole * (whole + 1) / 3) / (2 * ((whole + 1) ** 2 - variance))
        box = np.array([end, *[1] * (2 * whole + 1), end]) / (2 * (whole + end) + 1)
        change = partial(filters.convolved, weights=np.convolve(np.convolve(box, box), box))
        return sample.recolored(lambda image: through(image, sample, change, 3 * whole + 3))


@dataclass(frozen=True, kw_only=True)
class RandomBgrJpegArtifacts(RandomJpegArtifacts):
    """albumentations hands RGB to an encoder that expects BGR, so red and blue swap their weights in the luma."""

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        if (twin := self.draw(sample, Draws(occasion.sample))) is None:
            return sample
        if any(image.raster.channels != 3 for image in sample.images()):
            return twin.apply(sample)
        swap = ChannelShuffle.drawn(order=(2, 1, 0))
        return swap.apply(twin.apply(swap.apply(sample)))


@dataclass(frozen=True, kw_only=True)
class RandomFittedErase(RandomErase):
    """It narrows its ranges to what fits, and draws the aspect itself uniformly, not its logarithm."""

    def sizes(self, height: int, width: int, draws: Draws) -> list[tuple[int, int]]:
        (narrowest, widest), least = self.aspect, self.area[0] * height * width
        if (most := min(self.area[1] * height * width, narrowest * height**2, width**2 / widest)) < least or not most:
            return []
        area = draws.uniform(least, most)
        aspect = draws.uniform(narrowest, widest)
        return [(min(round(math.sqrt(area / aspect)), height), min(round(math.sqrt(area * aspect)), width))]


@dataclass(frozen=True)
class NormalizeShares(Normalize):
    """`normalize`, with `mean` and `std` as shares of the largest value of the image's type, or of 1 for floats."""

    mean: float | Sequence[float] = 0
    std: float | Sequence[float] = 1

    def _for_image(self, sample: Sample, image: Image) -> Normalization:
        dtype, channels = image.raster.dtype, image.raster.channels
        white = 1 if dtype.kind == "f" else np.iinfo(dtype).max
        if not {np.size(self.mean), np.size(self.std)} <= {1, channels}:
            raise sample.error(f"{self} does not suit an image of {channels} channel(s)", "give one value for each")
        return Normalization(*(tuple((np.ones(channels) * white * own).tolist()) for own in (self.mean, self.std)))

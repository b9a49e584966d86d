"""Colour changes and normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamseg._arguments import flag, integer, interval, number, numbers, positive
from streamseg._fields.image import Image
from streamseg._rendering import tones
from streamseg._rendering.tones import Normalization
from streamseg._steps.coloring import ColorStep, RandomColorStep
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need
from streamseg._structures.sample import Sample

IMAGENET = Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
_UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class AdjustColors(ColorStep):
    """Change an image's brightness, contrast, saturation and hue, in that order, clipping after each.

    Args:
        brightness: Levels to add, in 255ths of the full scale.
        contrast: A factor about black, as in mmsegmentation.
        saturation: A factor for HSV saturation.
        hue_degrees: A turn of the HSV hue.
        contrast_last: Change contrast after hue.
    """

    brightness: float = 0.0
    contrast: float = 1.0
    saturation: float = 1.0
    hue_degrees: float = 0.0
    contrast_last: bool = False

    def check(self) -> None:
        number("brightness", self.brightness, -255, 255)
        number("contrast", self.contrast, 0, 255)
        number("saturation", self.saturation, 0, 255)
        number("hue_degrees", self.hue_degrees, -360, 360)
        flag("contrast_last", self.contrast_last)

    def needs_rgb(self) -> str:
        return "saturation=1 and hue_degrees=0" * (self.saturation != 1 or self.hue_degrees != 0)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        contrast = tones.levels(self.contrast, 0, white)
        color = tones.saturation_hue(self.saturation, self.hue_degrees) if image.raster.channels == 3 else ()
        program = tones.levels(1, self.brightness * (white / 255), white)
        return image.toned(program + (color + contrast if self.contrast_last else contrast + color))


@dataclass(frozen=True, kw_only=True)
class PhotometricDistortion(RandomColorStep):
    """Draw the arguments of `adjust_colors`, as mmsegmentation's PhotoMetricDistortion does.

    Args:
        brightness: Adds up to this many levels, either way.
        contrast, saturation: (lowest, highest) factors.
        hue_degrees: Turns the hue by up to this much, either way, in OpenCV's steps of two degrees.
            It is twice mmsegmentation's `hue_delta`.
        p: The probability of each of the four. A fair coin puts contrast second or last.
    """

    brightness: float = 32
    contrast: tuple[float, float] = (0.5, 1.5)
    saturation: tuple[float, float] = (0.5, 1.5)
    hue_degrees: int = 36
    p: float = 0.5

    def check(self) -> None:
        number("brightness", self.brightness, 0, 255)
        number("hue_degrees", integer("hue_degrees", self.hue_degrees), 0, 180)
        self._set(contrast=interval("contrast", self.contrast, 0, 255))
        self._set(saturation=interval("saturation", self.saturation, 0, 255))

    def needs_rgb(self) -> str:
        return "saturation=(1, 1) and hue_degrees=0" * (self.saturation != (1, 1) or self.hue_degrees > 1)

    def fires(self, draws: Draws) -> bool:
        return True

    def twin(self, sample: Sample, draws: Draws) -> AdjustColors:
        p, hue_steps = self.p, self.hue_degrees // 2
        return AdjustColors.drawn(
            brightness=draws.uniform(-self.brightness, self.brightness) if draws.chance(p) else 0.0,
            contrast=draws.uniform(*self.contrast) if draws.chance(p) else 1.0,
            saturation=draws.uniform(*self.saturation) if draws.chance(p) else 1.0,
            hue_degrees=2 * draws.integer(-hue_steps, hue_steps - 1) if draws.chance(p) and hue_steps else 0.0,
            contrast_last=draws.chance(0.5),
            full_scale=self.full_scale,
        )


@dataclass(frozen=True)
class Normalize(FixedStep):
    """Make the image float32: (value − mean) / std.

    Args:
        mean, std: One value, or one per channel in RGB order, in the file's own units: 0 to 255 for 8 bits.
            The default is ImageNet's, for 8-bit RGB only. For values from 0 to 1, give mean=0, std=255.
    """

    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None

    bars = Need.RAW_COLORS

    def __post_init__(self) -> None:
        if (self.mean is None) != (self.std is None):
            raise ValueError("normalize takes both mean and std, or neither for ImageNet's")
        if self.mean is not None:
            mean, std = numbers("mean", self.mean), tuple(positive("std", value) for value in numbers("std", self.std))
            if len(mean) != len(std) and 1 not in (len(mean), len(std)):
                raise ValueError(f"mean has {len(mean)} values but std has {len(std)}")
            self._set(mean=mean, std=std)

    def apply(self, sample: Sample) -> Sample:
        def change(image: Image) -> Image:
            normalization = self._for_image(sample, image)
            return Image(image.raster.normalized(normalization), normalization)

        return sample.recolored(change)

    def _for_image(self, sample: Sample, image: Image) -> Normalization:
        channels, is_eight_bit = image.raster.channels, image.raster.dtype == _UINT8
        if not isinstance(self.mean, tuple) or not isinstance(self.std, tuple):
            if is_eight_bit and channels == 3:
                return IMAGENET
            fix = "it is normalised already" if image.normalization else "give mean= and std= in the file's own units"
            raise sample.error(f"normalize() expects 8-bit RGB, found {image.traits}", fix)
        mean, std = (values * channels if len(values) == 1 else values for values in (self.mean, self.std))
        if not len(mean) == len(std) == channels:
            raise sample.error(f"{self} does not suit an image of {channels} channel(s)", "give one value for each")
        if is_eight_bit and max(mean) <= 1 and max(std) <= 1 and (any(mean) or min(std) < 1):
            raise sample.error(f"{self} is for values from 0 to 1, but the image is 8-bit", "multiply both by 255")
        return Normalization(mean, std)

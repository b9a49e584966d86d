"""Noise and compression artefacts. Padding keeps its colour."""

from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from streamseg._arguments import flag, integer, integer_interval, interval, number, probability
from streamseg._fields.image import Image
from streamseg._rendering import filters
from streamseg._steps.coloring import ColorStep, RandomColorStep, images_of, through
from streamseg._steps.draws import Draws, checked_seed, drawn_seed
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample

_LONGEST_JPEG = 65500


@dataclass(frozen=True)
class GaussianNoise(ColorStep):
    """Add normal noise. The same `seed` gives the same noise to every image.

    Args:
        std, mean: In shares of the full scale.
        per_channel: Draw for each channel, and not once for each pixel.
        clip: Keep values from 0 to the full scale. Without it, integers are kept within their type.
    """

    std: float
    _: KW_ONLY
    mean: float = 0.0
    seed: int = 0
    per_channel: bool = True
    clip: bool = True

    def check(self) -> None:
        self._set(
            std=number("std", self.std, 0, 1), mean=number("mean", self.mean, -1, 1), seed=checked_seed(self.seed)
        )
        flag("per_channel", self.per_channel)
        flag("clip", self.clip)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        noise = partial(filters.noisy, seed=self.seed, is_normal=True, per_channel=self.per_channel)
        terms = self.mean * white, self.std * white
        return through(image, sample, partial(noise, terms=terms, white=white if self.clip else None), 0)


@dataclass(frozen=True, kw_only=True)
class RandomGaussianNoise(RandomColorStep):
    """`gaussian_noise` with probability `p`, and a new seed. `std` and `mean` are (lowest, highest)."""

    std: tuple[float, float] = (0.01, 0.05)
    mean: tuple[float, float] = (0, 0)
    per_channel: bool = True
    clip: bool = True
    p: float = 0.5

    def check(self) -> None:
        self._set(std=interval("std", self.std, 0, 1), mean=interval("mean", self.mean, -1, 1))
        GaussianNoise(0, per_channel=self.per_channel, clip=self.clip)

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        drawn = {"std": draws.uniform(*self.std), "mean": draws.uniform(*self.mean), "seed": drawn_seed(draws)}
        return self.made(GaussianNoise, **drawn, per_channel=self.per_channel, clip=self.clip)


@dataclass(frozen=True, kw_only=True)
class MultiplicativeNoise(ColorStep):
    """Multiply each value by its own uniform factor. The same `seed` gives the same factors to every image.

    Args:
        factor: (lowest, highest).
        per_channel: Draw for each channel, and not once for each pixel.
    """

    factor: tuple[float, float] = (0.9, 1.1)
    seed: int = 0
    per_channel: bool = True

    def check(self) -> None:
        self._set(factor=interval("factor", self.factor, 0, 255), seed=checked_seed(self.seed))
        flag("per_channel", self.per_channel)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        noise = partial(filters.noisy, seed=self.seed, is_normal=False, per_channel=self.per_channel)
        low, high = self.factor
        return through(image, sample, partial(noise, terms=(low, high - low), white=white), 0)


@dataclass(frozen=True, kw_only=True)
class RandomMultiplicativeNoise(RandomColorStep):
    """`multiplicative_noise` with probability `p`, and a new seed."""

    factor: tuple[float, float] = (0.9, 1.1)
    per_channel: bool = True
    p: float = 0.5

    def check(self) -> None:
        self._set(factor=MultiplicativeNoise(factor=self.factor, per_channel=self.per_channel).factor)

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(MultiplicativeNoise, factor=self.factor, seed=drawn_seed(draws), per_channel=self.per_channel)


def _require_jpeg_pixels(sample: Sample) -> None:
    for image in images_of(sample):
        if image.raster.dtype != np.uint8 or max(image.canvas_shape) > _LONGEST_JPEG:
            problem = f"jpeg_artifacts expects 8 bits and sides up to {_LONGEST_JPEG}, found {image!r}"
            raise sample.error(problem, "put it before normalize" if image.normalization else "leave it out")


@dataclass(frozen=True)
class JpegArtifacts(FixedStep):
    """Send an 8-bit image through JPEG at a `quality` from 1 to 100. Other images than RGB go one band at a time."""

    quality: int

    needs = Need.RAW_COLORS

    def __post_init__(self) -> None:
        self._set(quality=int(number("quality", integer("quality", self.quality), 1, 100)))

    def apply(self, sample: Sample) -> Sample:
        _require_jpeg_pixels(sample)
        change = partial(filters.compressed, quality=self.quality)
        return sample.recolored(lambda image: through(image, sample, change, None))


@dataclass(frozen=True, kw_only=True)
class RandomJpegArtifacts(RandomStep):
    """`jpeg_artifacts` with probability `p`. `quality` is (lowest, highest), with both ends included."""

    quality: tuple[int, int] = (50, 95)
    p: float = 0.5

    needs = Need.RAW_COLORS

    def __post_init__(self) -> None:
        self._set(quality=integer_interval("quality", self.quality, 1), p=probability("p", self.p))
        JpegArtifacts(self.quality[1])

    def draw(self, sample: Sample, draws: Draws) -> FixedStep | None:
        _require_jpeg_pixels(sample)
        return JpegArtifacts.drawn(quality=draws.integer(*self.quality)) if draws.chance(self.p) else None

"""Gaussian blur."""

from dataclasses import KW_ONLY, dataclass

from streamseg._arguments import interval, number, probability
from streamseg._fields.image import Image
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, RandomStep
from streamseg._structures.sample import Sample

_SIGMAS = 1e-6, 1000


@dataclass(frozen=True)
class GaussianBlur(FixedStep):
    """Blur an image of any type. `sigma` is in pixels; the filter reaches 3 sigma or more. Edges are mirrored."""

    sigma: float

    def __post_init__(self) -> None:
        self._set(sigma=number("sigma", self.sigma, *_SIGMAS))

    def apply(self, sample: Sample) -> Sample:
        return sample.recolored(lambda image: Image(image.raster.blurred(self.sigma), image.normalization))


@dataclass(frozen=True)
class RandomGaussianBlur(RandomStep):
    """`gaussian_blur` with probability `p`. `sigma` is (lowest, highest), drawn uniformly."""

    p: float = 0.5
    _: KW_ONLY
    sigma: tuple[float, float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        self._set(p=probability("p", self.p), sigma=interval("sigma", self.sigma, *_SIGMAS))

    def draw(self, sample: Sample, draws: Draws) -> GaussianBlur | None:
        return GaussianBlur.drawn(sigma=draws.uniform(*self.sigma)) if draws.chance(self.p) else None

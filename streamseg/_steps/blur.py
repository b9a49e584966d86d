"""Blurs, which work on an image of any type, and sharpening."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from streamseg._arguments import interval, number, probability
from streamseg._fields.image import Image
from streamseg._rendering import filters
from streamseg._steps.coloring import ColorStep, RandomColorStep, about, odd_size, odd_sizes, through
from streamseg._steps.draws import Draws, one_among
from streamseg._steps.step import FixedStep, RandomStep
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_SIGMAS = 1e-6, 1000
_STRONGEST = 100
_CENTRE = np.pad([[1.0]], 1)


def _blurred(sample: Sample, weights: Array) -> Sample:
    change = partial(filters.convolved, weights=weights)
    return sample.recolored(lambda image: through(image, sample, change, len(weights) // 2))


@dataclass(frozen=True)
class GaussianBlur(FixedStep):
    """Blur an image of any type. `sigma` is in pixels; the filter reaches 3 sigma or more. Edges are mirrored.

    With an odd `size`, the filter is cut to that many pixels, and padding keeps its colour.
    """

    sigma: float
    _: KW_ONLY
    size: int | None = None

    def __post_init__(self) -> None:
        self._set(sigma=number("sigma", self.sigma, *_SIGMAS))
        self._set(size=None if self.size is None else odd_size("size", self.size))

    def apply(self, sample: Sample) -> Sample:
        if self.size is None:
            return sample.recolored(lambda image: Image(image.raster.blurred(self.sigma), image.normalization))
        weights = np.exp(-0.5 * ((np.arange(self.size) - self.size // 2) / self.sigma) ** 2)
        return _blurred(sample, np.where(weights > 1e-12, weights / weights.sum(), 0))  # subnormal ones would be slow


@dataclass(frozen=True)
class RandomGaussianBlur(RandomStep):
    """`gaussian_blur` with probability `p`. `sigma` is (lowest, highest), drawn uniformly.

    With `sizes`, its `size` is drawn from that list.
    """

    p: float = 0.5
    _: KW_ONLY
    sigma: tuple[float, float] = (0.1, 2.0)
    sizes: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self._set(p=probability("p", self.p), sigma=interval("sigma", self.sigma, *_SIGMAS))
        self._set(sizes=None if self.sizes is None else odd_sizes(self.sizes))

    def draw(self, sample: Sample, draws: Draws) -> GaussianBlur | None:
        if not draws.chance(self.p):
            return None
        return GaussianBlur.drawn(sigma=draws.uniform(*self.sigma), size=self.sizes and one_among(self.sizes, draws))


@dataclass(frozen=True)
class _Sized(FixedStep):
    size: int

    def __post_init__(self) -> None:
        self._set(size=odd_size("size", self.size))


@dataclass(frozen=True, kw_only=True)
class _RandomSized(RandomStep):
    sizes: Sequence[int] = (3, 5, 7)
    p: float = 0.5

    def __post_init__(self) -> None:
        self._set(sizes=odd_sizes(self.sizes), p=probability("p", self.p))


@dataclass(frozen=True)
class BoxBlur(_Sized):
    """Replace each pixel by the mean of the square around it, whose `size` is odd. Edges are mirrored."""

    def apply(self, sample: Sample) -> Sample:
        return _blurred(sample, np.full(self.size, 1 / self.size))


@dataclass(frozen=True, kw_only=True)
class RandomBoxBlur(_RandomSized):
    """`box_blur` with probability `p`. Its size is drawn from the list `sizes`."""

    def draw(self, sample: Sample, draws: Draws) -> FixedStep | None:
        return BoxBlur.drawn(size=one_among(self.sizes, draws)) if draws.chance(self.p) else None


@dataclass(frozen=True)
class MedianBlur(_Sized):
    """Replace each value by the median of the square around it, whose `size` is odd. Edges are repeated."""

    def apply(self, sample: Sample) -> Sample:
        change = partial(filters.median, size=self.size)
        return sample.recolored(lambda image: through(image, sample, change, self.size // 2))


@dataclass(frozen=True, kw_only=True)
class RandomMedianBlur(_RandomSized):
    """`median_blur` with probability `p`. Its size is drawn from the list `sizes`."""

    def draw(self, sample: Sample, draws: Draws) -> FixedStep | None:
        return MedianBlur.drawn(size=one_among(self.sizes, draws)) if draws.chance(self.p) else None


@dataclass(frozen=True)
class MotionBlur(_Sized):
    """Replace each pixel by the mean of those on a line through it. Edges are mirrored.

    Args:
        size: The line's length in pixels, which is odd.
        degrees: Its slope, counter-clockwise from pointing right.
        direction: Towards 1, only the line's front half is left, and towards −1 its back half.
        shift_x, shift_y: Move the line, by shares of half its length. Like `direction`, that moves the image a
            little against its labels.
    """

    _: KW_ONLY
    degrees: float = 0.0
    direction: float = 0.0
    shift_x: float = 0.0
    shift_y: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        number("degrees", self.degrees)
        for name in ("direction", "shift_x", "shift_y"):
            number(name, getattr(self, name), -1, 1)

    def apply(self, sample: Sample) -> Sample:
        reach, angle, last = self.size // 2, math.radians(self.degrees), self.size - 1
        start, stop = -reach * min(1 - self.direction, 1), reach * min(1 + self.direction, 1)
        weights = np.zeros((self.size, self.size))
        for n in range(self.size):
            along = start + (stop - start) * n / max(last, 1)
            y, x = reach * self.shift_y - along * math.sin(angle), reach * self.shift_x + along * math.cos(angle)
            weights[min(max(round(reach + y), 0), last), min(max(round(reach + x), 0), last)] = 1
        return _blurred(sample, weights / weights.sum())


@dataclass(frozen=True, kw_only=True)
class RandomMotionBlur(_RandomSized):
    """With probability `p`, draw the arguments of `motion_blur` uniformly. Its size is drawn from the list `sizes`.

    Args:
        degrees, direction, shift: (lowest, highest), or as much either way. The shift is drawn for each axis.
    """

    degrees: float | tuple[float, float] = 180
    direction: float | tuple[float, float] = 0
    shift: float | tuple[float, float] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ranges()

    def _ranges(self) -> dict[str, tuple[float, float]]:
        degrees, shift = about("degrees", self.degrees, 0, -360, 360), about("shift", self.shift, 0, -1, 1)
        direction = about("direction", self.direction, 0, -1, 1)
        return {"degrees": degrees, "direction": direction, "shift_x": shift, "shift_y": shift}

    def draw(self, sample: Sample, draws: Draws) -> FixedStep | None:
        if not draws.chance(self.p):
            return None
        drawn = {name: draws.uniform(*ends) for name, ends in self._ranges().items()}
        return MotionBlur.drawn(**drawn, size=one_among(self.sizes, draws))


@dataclass(frozen=True)
class Sharpen(ColorStep):
    """Blend the image with a 3 × 3 sharpening of it, as albumentations does. Edges are mirrored.

    Args:
        alpha: The share of the sharpened image, from 0 to 1.
        lightness: A factor for the sharpened image's flat areas.
    """

    alpha: float
    _: KW_ONLY
    lightness: float = 1.0

    def check(self) -> None:
        number("alpha", self.alpha, 0, 1)
        number("lightness", self.lightness, 0, _STRONGEST)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        weights = _CENTRE * (1 + self.alpha * (8 + self.lightness)) - self.alpha
        return through(image, sample, partial(filters.convolved, weights=weights, white=white), 1)


@dataclass(frozen=True, kw_only=True)
class RandomSharpen(RandomColorStep):
    """`sharpen` with probability `p`. `alpha` and `lightness` are (lowest, highest), drawn uniformly."""

    alpha: tuple[float, float] = (0.2, 0.5)
    lightness: tuple[float, float] = (0.5, 1.0)
    p: float = 0.5

    def check(self) -> None:
        self._set(alpha=interval("alpha", self.alpha, 0, 1))
        self._set(lightness=interval("lightness", self.lightness, 0, _STRONGEST))

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(Sharpen, alpha=draws.uniform(*self.alpha), lightness=draws.uniform(*self.lightness))


@dataclass(frozen=True)
class Sharpness(ColorStep):
    """Scale each pixel's distance from a smoothed image by `factor`, as Pillow and torchvision do.

    0 gives the smoothed image, 1 changes nothing, and more sharpens. The outermost pixels stay.
    """

    factor: float

    def check(self) -> None:
        number("factor", self.factor, 0, _STRONGEST)

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        weights = _CENTRE * self.factor + (1 + 4 * _CENTRE) * ((1 - self.factor) / 13)
        return through(image, sample, partial(filters.convolved_inside, weights=weights, white=white), 1)


@dataclass(frozen=True, kw_only=True)
class RandomSharpness(RandomColorStep):
    """`sharpness` with probability `p`. `factor` is (lowest, highest), drawn uniformly."""

    factor: tuple[float, float] = (0.1, 1.9)
    p: float = 0.5

    def check(self) -> None:
        self._set(factor=interval("factor", self.factor, 0, _STRONGEST))

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(Sharpness, factor=draws.uniform(*self.factor))

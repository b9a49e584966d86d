"""What the colour and pixel steps share: an image's full scale, and the images that they refuse."""

import inspect
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np

from streamseg._arguments import integer, interval, number, positive, probability
from streamseg._fields.image import Image
from streamseg._kernels.lines import sum_columns
from streamseg._rendering.box import Box
from streamseg._rendering.filtered import Filter, filtered
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need, RandomStep, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_FULL_SCALES = {np.dtype(np.uint8): 255.0, np.dtype(np.uint16): 65535.0}
_ON_FULL_SCALE = (
    "`full_scale` is the value of white. By default it is 255 for uint8, 65535 for uint16 and 1 for floats."
)
_WIDEST_FILTER = 255
Twin = TypeVar("Twin", bound=FixedStep)


@dataclass(frozen=True)
class Scaled(Step):
    """A step whose values run from 0, black, to a full scale, white."""

    full_scale: float | None = field(default=None, kw_only=True)

    needs: ClassVar[Need | None] = Need.RAW_COLORS

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__doc__:
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__)}\n\n{_ON_FULL_SCALE}"

    def __post_init__(self) -> None:
        if self.full_scale is not None:
            self._set(full_scale=number("full_scale", positive("full_scale", self.full_scale), 2**-8, 2**24))
        self.check()

    def check(self) -> None:
        """Raise for a bad argument."""

    def needs_rgb(self) -> str:
        """If it has no meaning for images other than grey and RGB: what to use instead."""
        return ""

    def white(self, image: Image, sample: Sample) -> float:
        """The image's full scale. It raises for an image that the step cannot work on."""
        dtype, white = image.raster.dtype, self.full_scale
        if image.normalization:
            raise sample.error(f"{self.kind} cannot work on a normalised image", "put colour steps before normalize")
        if image.raster.channels not in (1, 3) and (instead := self.needs_rgb()):
            raise sample.error(f"{self.kind} expects RGB or grey, found {image.traits}", f"use {instead}")
        if white is not None:
            if dtype.kind != "f" and (white > np.iinfo(dtype).max or white % 1):
                raise sample.error(f"full_scale={white:g} does not suit an image with {image.traits}")
            return white
        if white := _FULL_SCALES.get(dtype):
            return white
        low, high = image.array.min(), image.array.max()
        if dtype.kind != "f" or not -0.5 <= low <= high <= 1.5:  # with room for a filter's overshoot
            problem = f"{self.kind} cannot tell the full scale of {image.traits} with values from {low:g} to {high:g}"
            raise sample.error(problem, "give full_scale=, the value of white; the step clips to 0 and to that")
        return 1.0


class ColorStep(Scaled, FixedStep):
    """It changes the image and any `Frames` alike."""

    @abstractmethod
    def changed(self, image: Image, white: float, sample: Sample) -> Image: ...

    def apply(self, sample: Sample) -> Sample:
        return sample.recolored(lambda image: self.changed(image, self.white(image, sample), sample))


class RandomColorStep(Scaled, RandomStep):
    """With probability `p` it applies a twin. It checks the images either way, so no refusal depends on a draw."""

    p: float

    def __post_init__(self) -> None:
        self._set(p=probability("p", self.p))
        super().__post_init__()

    def fires(self, draws: Draws) -> bool:
        return draws.chance(self.p)

    @abstractmethod
    def twin(self, sample: Sample, draws: Draws) -> FixedStep: ...

    def made(self, kind: type[Twin], **fields: Any) -> Twin:
        return kind.drawn(**fields, full_scale=self.full_scale)

    def draw(self, sample: Sample, draws: Draws) -> FixedStep | None:
        for image in images_of(sample):
            self.white(image, sample)
        return self.twin(sample, draws) if self.fires(draws) else None


def images_of(sample: Sample) -> list[Image]:
    """The image and any frames. There is at least one."""
    return (sample.images() if sample.extras else []) or [sample.pixels()]


def through(image: Image, sample: Sample, change: Filter, reach: int | None, area: Box | None = None) -> Image:
    """See `filtered`."""
    return Image(filtered(image.raster, sample.canvas(), change, reach, area), image.normalization)


def real_means(sample: Sample, image: Image) -> Array:
    """(C,) float64, of the pixels that are no padding. NaN counts as 0."""
    pixels, padding = image.array, sample.canvas().padding()
    sum_columns(pixels.reshape(len(pixels), -1), padding, sums := np.zeros(pixels[0].size))
    means: Array = sums.reshape(-1, pixels.shape[2]).sum(0) / max(padding.size - np.count_nonzero(padding), 1)
    return means


def about(name: str, value: Any, middle: float, least: float, most: float) -> tuple[float, float]:
    """(lowest, highest), from that or from one number for as much either way."""
    if not isinstance(value, tuple | list):
        spread = number(name, value, 0, most - middle)
        value = max(middle - spread, least), middle + spread
    return interval(name, value, least, most)


def odd_size(name: str, value: object) -> int:
    size = integer(name, value, 1)
    if size % 2 == 0 or size > _WIDEST_FILTER:
        raise ValueError(f"{name} must be odd and at most {_WIDEST_FILTER}, got {size}")
    return size


def odd_sizes(values: Any) -> tuple[int, ...]:
    if not isinstance(values, Sequence) or not values:
        raise TypeError(f"sizes must be a list of odd numbers to draw from, such as (3, 5, 7), got {values!r}")
    return tuple(odd_size("sizes", value) for value in values)

"""Steps that spread an image's values by its histogram. Padding is not counted, and keeps its colour."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Literal

import numpy as np

from streamseg._arguments import integer, interval, number, option
from streamseg._fields.image import Image
from streamseg._rendering import filters
from streamseg._steps.coloring import ColorStep, RandomColorStep, through
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep
from streamseg._structures.sample import Sample

_CLIP_LIMITS = 0.01, 256
_MOST_TILES = 64


@dataclass(frozen=True)
class Autocontrast(ColorStep):
    """Stretch each channel, so that its real pixels run from 0 to the full scale."""

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        return through(image, sample, partial(filters.through_histograms, curve=filters.stretched, white=white), None)


@dataclass(frozen=True)
class RandomAutocontrast(RandomColorStep):
    """`autocontrast` with probability `p`."""

    p: float = 0.5

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(Autocontrast)


@dataclass(frozen=True, kw_only=True)
class Equalize(ColorStep):
    """Flatten each channel's histogram.

    Args:
        rule: Whose rounding an 8-bit image gets: "pillow" (torchvision) or "opencv" (albumentations).
    """

    rule: Literal["pillow", "opencv"] = "pillow"

    def check(self) -> None:
        option("rule", self.rule, ("pillow", "opencv"))

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        is_pillows = self.rule == "pillow" and image.raster.dtype == np.uint8 and white == 255
        curve = filters.equalized_in_steps if is_pillows else filters.equalized
        return through(image, sample, partial(filters.through_histograms, curve=curve, white=white), None)


@dataclass(frozen=True)
class RandomEqualize(RandomColorStep):
    """`equalize` with probability `p`."""

    p: float = 0.5
    _: KW_ONLY
    rule: Literal["pillow", "opencv"] = "pillow"

    def check(self) -> None:
        Equalize(rule=self.rule)

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(Equalize, rule=self.rule)


@dataclass(frozen=True, kw_only=True)
class Clahe(ColorStep):
    """Equalise each part of the image by itself, with limited contrast, as OpenCV's CLAHE does.

    Of RGB it changes Lab's lightness. Of other images it changes each band.

    Args:
        clip_limit: No level may hold more than this many times its even share of a part's pixels.
        rows, columns: The grid of parts, up to 64 each way.
    """

    clip_limit: float = 4.0
    rows: int = 8
    columns: int = 8

    def check(self) -> None:
        self._set(clip_limit=number("clip_limit", self.clip_limit, *_CLIP_LIMITS))
        for name in ("rows", "columns"):
            self._set(**{name: int(number(name, integer(name, getattr(self, name)), 1, _MOST_TILES))})

    def changed(self, image: Image, white: float, sample: Sample) -> Image:
        tiles = self.rows, self.columns
        change = partial(filters.locally_equalized, tiles=tiles, clip_limit=self.clip_limit, white=white)
        return through(image, sample, change, None)


@dataclass(frozen=True, kw_only=True)
class RandomClahe(RandomColorStep):
    """`clahe` with probability `p`. `clip_limit` is (lowest, highest), drawn uniformly."""

    clip_limit: tuple[float, float] = (1, 4)
    rows: int = 8
    columns: int = 8
    p: float = 0.5

    def check(self) -> None:
        self._set(clip_limit=interval("clip_limit", self.clip_limit, *_CLIP_LIMITS))
        Clahe(rows=self.rows, columns=self.columns)

    def twin(self, sample: Sample, draws: Draws) -> FixedStep:
        return self.made(Clahe, clip_limit=draws.uniform(*self.clip_limit), rows=self.rows, columns=self.columns)

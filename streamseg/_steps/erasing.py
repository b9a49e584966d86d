"""Holes in the image. They are no padding, and objects stay as they are."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from streamseg._arguments import integer, integer_interval, interval, numbers, option, positive, probability
from streamseg._fields.image import Image
from streamseg._fields.label_map import LabelMap
from streamseg._rendering import filters
from streamseg._rendering.box import Box, overlap, slices
from streamseg._rendering.nearest import NearestRaster
from streamseg._steps.coloring import Scaled, through
from streamseg._steps.draws import Draws, checked_seed, drawn_seed
from streamseg._steps.step import FixedStep, RandomStep
from streamseg._structures.sample import Sample

_TRIES = 10


@dataclass(frozen=True, kw_only=True)
class _Filling(Scaled):
    fill: float | Sequence[float] | Literal["noise"] = 0
    label: int | Literal["ignore"] | None = None

    needs = None

    def check(self) -> None:
        if isinstance(self.fill, str):
            option("fill", self.fill, ["noise"])
        else:
            numbers("fill", self.fill)
        if isinstance(self.label, str):
            option("label", self.label, ["ignore"])
        elif self.label is not None:
            integer("label", self.label, 0)

    def color(self, sample: Sample) -> tuple[float, ...] | None:
        """None stands for noise."""
        return None if isinstance(self.fill, str) else sample.checked_fill(numbers("fill", self.fill))


@dataclass(frozen=True)
class Erase(_Filling, FixedStep):
    """Fill rectangles of an image of any type, before or after `normalize`. Padding stays, and so do objects.

    Args:
        boxes: A list of (left, top, right, bottom) in whole pixels.
        fill: One value, or one per channel, in the image's present units; or "noise", which is uniform up to the
            full scale, and standard normal after `normalize`.
        label: What the label map gets there: "ignore", or a class. By default it stays.
        seed: The same one gives the same noise to every image.
    """

    boxes: Sequence[Sequence[int]]
    _: KW_ONLY
    seed: int = 0

    def check(self) -> None:
        super().check()
        if np.shape(self.boxes)[1:] != (4,) and np.shape(self.boxes) != (0,):
            raise ValueError(f"boxes must be a list of (left, top, right, bottom), got {self.boxes!r:.60}")
        boxes = tuple(tuple(integer("boxes", edge) for edge in box) for box in self.boxes)
        if any(right < left or bottom < top for left, top, right, bottom in boxes):
            raise ValueError(f"boxes must be (left, top, right, bottom), but one ends before it begins: {boxes!r:.60}")
        self._set(boxes=boxes, seed=checked_seed(self.seed))

    def apply(self, sample: Sample) -> Sample:
        canvas, color = sample.canvas(), self.color(sample)
        real = canvas.real or Box(0, 0, *canvas.shape)
        holes = tuple(filter(None, (overlap(Box(y, x, bottom, right), real) for x, y, right, bottom in self.boxes)))
        if not holes:
            return sample
        tops, lefts, bottoms, rights = zip(*holes, strict=True)

        def change(image: Image) -> Image:
            white = None if color or image.normalization else self.white(image, sample)
            erased = partial(filters.erased, holes=holes, fill=color, seed=self.seed, white=white)
            return through(image, sample, erased, 0, Box(min(tops), min(lefts), max(bottoms), max(rights)))

        sample = sample.recolored(change)
        if self.label is None or sample.semantic is None:
            return sample
        label = sample.ignore_index if isinstance(self.label, str) else self.label
        ids = sample.semantic.astype(np.result_type(sample.semantic, np.min_scalar_type(label)))
        for hole in holes:
            ids[slices(hole)] = label
        if canvas.real is None and label != sample.ignore_index:
            ids[canvas.padding()] = sample.ignore_index
        return sample.with_field("semantic", LabelMap(NearestRaster(ids, sample.ignore_index)))


class _RandomFilling(_Filling, RandomStep):
    p: float

    @abstractmethod
    def sizes(self, height: int, width: int, draws: Draws) -> list[tuple[int, int]]:
        """The height and width of each hole, for a canvas of this size."""

    def draw(self, sample: Sample, draws: Draws) -> Erase | None:
        (height, width), boxes = sample.canvas().shape, []
        self.color(sample)
        if not draws.chance(self.p):
            return None
        for rows, columns in self.sizes(height, width, draws):
            top, left = draws.integer(0, height - rows), draws.integer(0, width - columns)
            boxes.append((left, top, left + columns, top + rows))
        shared: dict[str, Any] = {"fill": self.fill, "label": self.label, "full_scale": self.full_scale}
        return Erase.drawn(boxes=tuple(boxes), seed=drawn_seed(draws), **shared)


@dataclass(frozen=True, kw_only=True)
class RandomErase(_RandomFilling):
    """With probability `p`, `erase` one rectangle, as torchvision's RandomErasing does. It gives up after ten tries.

    Args:
        area: (lowest, highest) shares of the canvas.
        aspect: (lowest, highest) of width over height, drawn uniformly in its logarithm.
    """

    area: tuple[float, float] = (0.02, 0.33)
    aspect: tuple[float, float] = (0.3, 3.3)
    p: float = 0.5

    def check(self) -> None:
        super().check()
        self._set(area=interval("area", self.area, 0, 1), aspect=interval("aspect", self.aspect))
        positive("aspect", self.aspect[0])
        probability("p", self.p)

    def sizes(self, height: int, width: int, draws: Draws) -> list[tuple[int, int]]:
        for _ in range(_TRIES):
            area, aspect = (
                height * width * draws.uniform(*self.area),
                math.exp(draws.uniform(*map(math.log, self.aspect))),
            )
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if rows < height and columns < width:
                return [(rows, columns)]
        return []


@dataclass(frozen=True, kw_only=True)
class RandomHoles(_RandomFilling):
    """With probability `p`, `erase` some rectangles, as albumentations' CoarseDropout does.

    Args:
        count: A number, or (lowest, highest) with both ends included.
        height, width: (lowest, highest) of each hole.
        unit: Whether those are in "shares" of the canvas or in "pixels".
    """

    count: int | tuple[int, int] = (1, 2)
    height: tuple[float, float] = (0.1, 0.2)
    width: tuple[float, float] = (0.1, 0.2)
    unit: Literal["shares", "pixels"] = "shares"
    p: float = 0.5

    def check(self) -> None:
        super().check()
        integer_interval("count", self.count, 0)
        for name in ("height", "width"):
            if option("unit", self.unit, ("shares", "pixels")) == "pixels":
                self._set(**{name: integer_interval(name, getattr(self, name), 0)})
            elif interval(name, getattr(self, name), 0)[1] > 1:
                raise ValueError(f"{name} is in shares of the canvas, got {getattr(self, name)}; give unit='pixels'")
        probability("p", self.p)

    def _side(self, ends: tuple[float, float], whole: int, draws: Draws) -> int:
        if self.unit == "shares":
            return int(whole * draws.uniform(*ends))
        return draws.integer(*(min(int(end), whole) for end in ends))

    def sizes(self, height: int, width: int, draws: Draws) -> list[tuple[int, int]]:
        count = draws.integer(*integer_interval("count", self.count, 0))
        return [(self._side(self.height, height, draws), self._side(self.width, width, draws)) for _ in range(count)]

"""Crops of a random area and shape."""

import math
from dataclasses import dataclass, field

from streamseg._arguments import interval, positive
from streamseg._rendering.moves import LabelRule
from streamseg._steps.crop import Crop
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.resize import Interpolation, Resize
from streamseg._steps.step import Need, RandomStep
from streamseg._structures.sample import Sample

_TRIES = 10


@dataclass(frozen=True, kw_only=True)
class RandomAreaCrop(RandomStep):
    """Cut out a uniformly placed window. If ten draws do not fit, take the largest central one of an allowed shape.

    Args:
        area: (lowest, highest) share of the image, drawn uniformly.
        aspect: (lowest, highest) width over height, drawn log-uniformly.
    """

    area: tuple[float, float] = (0.08, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)

    needs = Need.FREE_CANVAS

    def __post_init__(self) -> None:
        self._set(area=interval("area", self.area, 0, 1), aspect=interval("aspect", self.aspect))
        positive("area", self.area[1])
        positive("aspect", self.aspect[0])

    def draw(self, sample: Sample, draws: Draws) -> Crop:
        rows, columns = sample.canvas().shape
        narrowest, widest = self.aspect
        for _ in range(_TRIES):
            area = rows * columns * draws.uniform(*self.area)
            aspect = narrowest * (widest / narrowest) ** draws.uniform(0, 1)
            height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < height <= rows and 0 < width <= columns:
                top, left = draws.integer(0, rows - height), draws.integer(0, columns - width)
                return Crop.drawn(top=top, left=left, height=height, width=width)
        height, width = max(min(round(columns / narrowest), rows), 1), max(min(round(rows * widest), columns), 1)
        return Crop.drawn(top=(rows - height) // 2, left=(columns - width) // 2, height=height, width=width)


@dataclass(frozen=True, kw_only=True)
class RandomResizedCrop(RandomAreaCrop):
    """`random_area_crop`, then `resize` to `height` and `width`, as torchvision's RandomResizedCrop does."""

    height: int
    width: int
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    label_rule: LabelRule = "center"
    _resize: Resize = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        names = ("height", "width", "interpolation", "antialias", "label_rule")
        self._set(_resize=Resize(**{name: getattr(self, name) for name in names}).as_drawn())

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        return self._resize.apply(super().run(sample, occasion))

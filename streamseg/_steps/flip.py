"""Mirroring."""

from dataclasses import dataclass, field
from typing import get_args

from streamseg._arguments import option, probability
from streamseg._rendering.moves import Mirror
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, RandomStep
from streamseg._structures.meta import FlipDirection
from streamseg._structures.sample import Sample


@dataclass(frozen=True)
class Flip(FixedStep):
    """Mirror the sample. "horizontal" swaps left and right, "vertical" top and bottom, and "diagonal" both."""

    direction: FlipDirection = "horizontal"

    def __post_init__(self) -> None:
        option("direction", self.direction, get_args(FlipDirection))

    def apply(self, sample: Sample) -> Sample:
        shape = sample.canvas().shape
        return sample.moved(Mirror(shape, shape, self.direction != "horizontal", self.direction != "vertical"))


@dataclass(frozen=True)
class RandomFlip(RandomStep):
    """`flip` with probability `p`."""

    p: float = 0.5
    direction: FlipDirection = "horizontal"
    _twin: Flip = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._set(p=probability("p", self.p))
        self._set(_twin=Flip(self.direction))

    def draw(self, sample: Sample, draws: Draws) -> Flip | None:
        return self._twin if draws.chance(self.p) else None

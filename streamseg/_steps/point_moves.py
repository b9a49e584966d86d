"""Steps that move a cloud with its boxes. x is forward, y left and z up, about the cloud's origin."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamseg._arguments import interval, number, numbers, option, positive, probability
from streamseg._rendering.boxes3d import shift_by, turn_about_z
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample
from streamseg._typing import Array


def per_axis(name: str, value: float | Sequence[float], least: float = -math.inf) -> tuple[float, ...]:
    values = tuple(number(name, one, least) for one in numbers(name, value))
    if len(values) not in (1, 3):
        raise ValueError(f"{name} must be one number or (x, y, z), got {value!r}")
    return values * (3 // len(values))


class _PointMove(FixedStep):
    needs = Need.MOVABLE_CLOUD

    @abstractmethod
    def matrix(self) -> Array: ...

    def apply(self, sample: Sample) -> Sample:
        return sample.moved_points(self.matrix())


@dataclass(frozen=True)
class FlipPoints(_PointMove):
    """Negate one axis. "y" swaps left and right, which mmdetection3d calls horizontal."""

    axis: Literal["x", "y"] = "y"

    def __post_init__(self) -> None:
        option("axis", self.axis, ("x", "y"))

    def matrix(self) -> Array:
        return np.diag([-1.0, 1, 1, 1] if self.axis == "x" else [1.0, -1, 1, 1])


@dataclass(frozen=True)
class RotatePoints(_PointMove):
    """Turn about z, counter-clockwise seen from above."""

    radians: float

    def __post_init__(self) -> None:
        number("radians", self.radians, -2 * math.pi, 2 * math.pi)

    def matrix(self) -> Array:
        return turn_about_z(self.radians)


@dataclass(frozen=True)
class ScalePoints(_PointMove):
    """Multiply positions, boxes' sizes and velocities by `factor`."""

    factor: float

    def __post_init__(self) -> None:
        positive("factor", self.factor)

    def matrix(self) -> Array:
        return np.diag([self.factor, self.factor, self.factor, 1.0])


@dataclass(frozen=True)
class TranslatePoints(_PointMove):
    """Add `offset`, (x, y, z), in the cloud's units."""

    offset: Sequence[float]

    def __post_init__(self) -> None:
        self._set(offset=per_axis("offset", self.offset))

    def matrix(self) -> Array:
        return shift_by(tuple(self.offset))


@dataclass(frozen=True)
class RandomFlipPoints(RandomStep):
    """`flip_points` with probability `p`."""

    p: float = 0.5
    axis: Literal["x", "y"] = "y"

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        probability("p", self.p)
        FlipPoints(self.axis)

    def draw(self, sample: Sample, draws: Draws) -> FlipPoints | None:
        return FlipPoints.drawn(axis=self.axis) if draws.chance(self.p) else None


@dataclass(frozen=True)
class RandomRotatePoints(RandomStep):
    """`rotate_points` by a uniform angle from (lowest, highest)."""

    radians: tuple[float, float] = (-math.pi / 4, math.pi / 4)

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(radians=interval("radians", self.radians, -2 * math.pi, 2 * math.pi))

    def draw(self, sample: Sample, draws: Draws) -> RotatePoints:
        return RotatePoints.drawn(radians=draws.uniform(*self.radians))


@dataclass(frozen=True)
class RandomScalePoints(RandomStep):
    """`scale_points` by a uniform factor from (lowest, highest)."""

    factor: tuple[float, float] = (0.95, 1.05)

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(factor=interval("factor", self.factor))
        positive("factor", self.factor[0])

    def draw(self, sample: Sample, draws: Draws) -> ScalePoints:
        return ScalePoints.drawn(factor=draws.uniform(*self.factor))


@dataclass(frozen=True)
class RandomTranslatePoints(RandomStep):
    """`translate_points` by a normal offset, whose deviation is one number or (x, y, z)."""

    std: float | Sequence[float]

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(std=per_axis("std", self.std, 0))

    def draw(self, sample: Sample, draws: Draws) -> TranslatePoints:
        return TranslatePoints.drawn(offset=draws.generator().normal(0, self.std, 3))

"""Steps that move a cloud with its boxes. x is forward, y left and z up, about the cloud's origin."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from streamseg._arguments import interval, number, numbers, option, positive, probability
from streamseg._fields.cloud import Cloud
from streamseg._rendering.boxes3d import scale_by, shift_by, turn_about
from streamseg._steps.draws import Draws
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample
from streamseg._typing import Array

Axis: TypeAlias = Literal["x", "y", "z"] | Sequence[float]
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}


def per_axis(name: str, value: float | Sequence[float], least: float = -math.inf) -> tuple[float, ...]:
    values = tuple(number(name, one, least) for one in numbers(name, value))
    if len(values) not in (1, 3):
        raise ValueError(f"{name} must be one number or (x, y, z), got {value!r}")
    return values * (3 // len(values))


class _PointMove(FixedStep):
    needs = Need.MOVABLE_CLOUD

    @abstractmethod
    def matrix(self, cloud: Cloud) -> Array: ...

    def apply(self, sample: Sample) -> Sample:
        return sample.moved_points(self.matrix(sample.movable_cloud()))


@dataclass(frozen=True)
class FlipPoints(_PointMove):
    """Negate one axis. "y" swaps left and right, which mmdetection3d calls horizontal."""

    axis: Literal["x", "y"] = "y"

    def __post_init__(self) -> None:
        option("axis", self.axis, ("x", "y"))

    def matrix(self, cloud: Cloud) -> Array:
        return scale_by(-1, 1, 1) if self.axis == "x" else scale_by(1, -1, 1)


@dataclass(frozen=True)
class RotatePoints(_PointMove):
    """Turn counter-clockwise, seen from the tip of `axis`; for z that is from above.

    Args:
        axis: "x", "y", "z", or any direction (x, y, z). 3D boxes are upright, so with them it must be z.
        about: The axis goes through the cloud's "origin", or through the "middle" of its bounds.
    """

    radians: float
    _: KW_ONLY
    axis: Axis = "z"
    about: Literal["origin", "middle"] = "origin"

    def __post_init__(self) -> None:
        number("radians", self.radians, -2 * math.pi, 2 * math.pi)
        option("about", self.about, ("origin", "middle"))
        if isinstance(self.axis, str):
            option("axis", self.axis, _AXES)
        elif len(axis := numbers("axis", self.axis)) != 3 or not any(axis):
            raise ValueError(f"axis must be 'x', 'y', 'z' or a direction (x, y, z), got {self.axis!r}")
        else:
            self._set(axis=axis)

    def matrix(self, cloud: Cloud) -> Array:
        turn = turn_about(_AXES[self.axis] if isinstance(self.axis, str) else self.axis, self.radians)
        if self.about == "origin":
            return turn
        middle = cloud.work.bounds().mean(0)
        turn[:3, 3] = middle - turn[:3, :3] @ middle
        return turn


@dataclass(frozen=True, kw_only=True)
class CenterPoints(_PointMove):
    """Shift the middle of the cloud's bounds in x and y to 0.

    Args:
        z: Put its "bottom" or its "middle" at 0 too. With None, z stays.
    """

    z: Literal["bottom", "middle"] | None = "bottom"

    def __post_init__(self) -> None:
        option("z", self.z, ("bottom", "middle", None))

    def matrix(self, cloud: Cloud) -> Array:
        low, high = cloud.work.bounds()
        x, y, z = (low + high) / 2
        return shift_by((-x, -y, -{"bottom": low[2], "middle": z, None: 0.0}[self.z]))


@dataclass(frozen=True)
class ScalePoints(_PointMove):
    """Multiply positions, boxes' sizes and velocities by `factor`."""

    factor: float

    def __post_init__(self) -> None:
        positive("factor", self.factor)

    def matrix(self, cloud: Cloud) -> Array:
        return scale_by(self.factor, self.factor, self.factor)


@dataclass(frozen=True)
class TranslatePoints(_PointMove):
    """Add `offset`, (x, y, z), in the cloud's units."""

    offset: Sequence[float]

    def __post_init__(self) -> None:
        self._set(offset=per_axis("offset", self.offset))

    def matrix(self, cloud: Cloud) -> Array:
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
    _: KW_ONLY
    axis: Axis = "z"
    about: Literal["origin", "middle"] = "origin"

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(radians=interval("radians", self.radians, -2 * math.pi, 2 * math.pi))
        self._set(axis=RotatePoints(0, axis=self.axis, about=self.about).axis)

    def draw(self, sample: Sample, draws: Draws) -> RotatePoints:
        return RotatePoints.drawn(radians=draws.uniform(*self.radians), axis=self.axis, about=self.about)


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

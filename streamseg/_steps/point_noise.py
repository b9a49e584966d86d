"""Steps that change each point in its own way: its place or its colour."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from streamseg._arguments import flag, number, positive, probability
from streamseg._fields.cloud import Cloud
from streamseg._fields.cloud_columns import color_columns, normal_columns
from streamseg._fields.field import Field, Refusal
from streamseg._fields.per_point import PerPoint
from streamseg._kernels.noise import normal_values
from streamseg._kernels.point_changes import column_bounds, displace, jitter, recolor
from streamseg._steps.draws import Draws, checked_seed, drawn_seed
from streamseg._steps.point_moves import per_axis
from streamseg._steps.step import FixedStep, Need, RandomStep
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_MOST_NODES = 1 << 24


def _noise(seed: int, count: int, width: int = 3) -> Array:
    """(count, width) float32, standard normal."""
    return normal_values(seed, count * width).reshape(count, width)


@dataclass(frozen=True)
class JitterPoints(FixedStep):
    """Add normal noise to each coordinate, as a sensor does. Boxes and normals stay as they are.

    Args:
        std: Its deviation, in the cloud's units.
        clip: The most that a coordinate may change.
        seed: The same seed gives the same noise to every cloud.
    """

    std: float
    _: KW_ONLY
    clip: float | None = None
    seed: int = 0

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(std=number("std", self.std, 0), seed=checked_seed(self.seed))
        self._set(clip=None if self.clip is None else positive("clip", self.clip))

    def apply(self, sample: Sample) -> Sample:
        points = (cloud := sample.movable_cloud()).work.rendered()
        jitter(points, _noise(self.seed, len(points)), self.std, self.clip or math.inf)
        return sample.with_field("cloud", replace(cloud, points=points))


@dataclass(frozen=True)
class RandomJitterPoints(RandomStep):
    """`jitter_points` with a new seed."""

    std: float
    _: KW_ONLY
    clip: float | None = None

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        checked = JitterPoints(self.std, clip=self.clip)
        self._set(std=checked.std, clip=checked.clip)

    def draw(self, sample: Sample, draws: Draws) -> JitterPoints:
        return JitterPoints.drawn(std=self.std, clip=self.clip, seed=drawn_seed(draws))


@dataclass(frozen=True)
class ElasticPoints(FixedStep):
    """Bend the cloud by a smooth random field. A sample with 3D boxes or a camera is refused, since they cannot bend.

    Args:
        spacing: The distance between the field's nodes, in the cloud's units.
        magnitude: Multiplies the nodes' blurred normal noise. A coordinate moves by about a tenth of it.
        turn_normals: Keep normals at right angles to the bent surface. With False they stay, as in Pointcept.
        seed: The same seed gives the same field to clouds with the same bounds.
    """

    spacing: float
    magnitude: float
    _: KW_ONLY
    turn_normals: bool = True
    seed: int = 0

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(spacing=positive("spacing", self.spacing), magnitude=number("magnitude", self.magnitude, 0))
        self._set(turn_normals=flag("turn_normals", self.turn_normals), seed=checked_seed(self.seed))

    def apply(self, sample: Sample) -> Sample:
        low, high = sample.movable_cloud().work.bounds()
        nodes = (high - low) // self.spacing + 3
        if not nodes.prod() <= _MOST_NODES:
            problem = (
                f"it spans {(high - low).tolist()}, which takes over {_MOST_NODES:,} nodes at spacing={self.spacing}"
            )
            raise sample.error(problem, "raise spacing, or cut far points off with filter_range", "limit")

        def bent(field: Field) -> Field:
            if not isinstance(field, Cloud):
                follows = type(field).moved_points is not Field.moved_points
                if field.vectors if isinstance(field, PerPoint) else follows:
                    raise Refusal("follows the cloud's moves, but cannot bend with it; add it after this step")
                return field
            if field.instances is not None or field.provenance.camera is not None:
                raise Refusal("has 3D boxes or a camera, which cannot bend; remove instances3d and lidar_to_image")
            normals = normal_columns(field.provenance.columns) if self.turn_normals else ()
            points, places = field.work.rendered(), np.array(normals, np.int64).reshape(-1, 3)
            displace(points, self.lattice(*map(int, nodes)), low - self.spacing, self.spacing, places)
            return replace(field, points=points)

        return sample.changed(bent)

    def lattice(self, *nodes: int) -> Array:
        """(X, Y, Z, 4) float32: noise under a mean of three along each axis, twice, with zeros outside.

        Each vector has a fourth part, which is not used, so that the kernel reads a node at once.
        """
        values = _noise(self.seed, math.prod(nodes), 4).reshape(*nodes, 4)
        for axis in (0, 1, 2) * 2:
            before, values = values.swapaxes(0, axis), values.copy()
            values.swapaxes(0, axis)[1:] += before[:-1]
            values.swapaxes(0, axis)[:-1] += before[1:]
        values *= np.float32(self.magnitude / 3**6)
        return values


@dataclass(frozen=True)
class RandomElasticPoints(RandomStep):
    """`elastic_points` with a new seed."""

    spacing: float
    magnitude: float
    _: KW_ONLY
    turn_normals: bool = True

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        checked = ElasticPoints(self.spacing, self.magnitude, turn_normals=self.turn_normals)
        self._set(spacing=checked.spacing, magnitude=checked.magnitude)

    def draw(self, sample: Sample, draws: Draws) -> ElasticPoints:
        sizes = {"spacing": self.spacing, "magnitude": self.magnitude}
        return ElasticPoints.drawn(**sizes, turn_normals=self.turn_normals, seed=drawn_seed(draws))


@dataclass(frozen=True, kw_only=True)
class AdjustPointColors(FixedStep):
    """Change the columns `red`, `green` and `blue`, or `r`, `g` and `b`, in this order. They stay within their scale.

    Args:
        stretch: From 0 to 1: how far each channel goes towards spanning the full scale.
        shift: Added to all points, in shares of the full scale: one number or (red, green, blue).
        noise: The deviation of normal noise on each value, in shares of the full scale.
        seed: The same seed gives the same noise to every cloud.
        full_scale: The value of white: 1 for fractions, and 65535 for LAS.
    """

    stretch: float = 0.0
    shift: float | Sequence[float] = 0.0
    noise: float = 0.0
    seed: int = 0
    full_scale: float = 255.0

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(stretch=probability("stretch", self.stretch), noise=probability("noise", self.noise))
        self._set(seed=checked_seed(self.seed), full_scale=positive("full_scale", self.full_scale))
        if max(map(abs, per_axis("shift", self.shift))) > 1:
            raise ValueError(f"shift must be from -1 to 1, as a share of the full scale, got {self.shift!r}")
        self._set(shift=self.shift if np.isscalar(self.shift) else per_axis("shift", self.shift))

    def apply(self, sample: Sample) -> Sample:
        cloud, top = sample.movable_cloud(), self.full_scale
        if (found := color_columns(cloud.provenance.columns)) is None:
            names = ", ".join(cloud.provenance.columns)
            raise ValueError(f"{sample.key!r} has no red, green and blue among {names}; see rename_columns")
        if not cloud.point_count:
            return sample
        points, columns = cloud.work.rendered(), np.array(found)
        low, high = column_bounds(points, columns)
        if low.min() < 0 or high.max() > top or (high.max() <= 1 < top and (points[:, columns] % 1).any()):
            problem = f"its colours go from {low.min():g} to {high.max():g}, which does not suit full_scale={top:g}"
            raise sample.error(problem, "give the value of white as full_scale=, and normalise colours afterwards")
        weights, spans = self.stretch * (high > low), np.where(high > low, high - low, 1)
        gains, offsets = 1 - weights + weights * top / spans, np.multiply(self.shift, top) - weights * low * top / spans
        noise = _noise(self.seed, len(points) if self.noise else 0)
        recolor(points, columns, gains, offsets, noise, self.noise * top, top)
        return sample.with_field("cloud", replace(cloud, points=points))


@dataclass(frozen=True, kw_only=True)
class RandomPointColors(RandomStep):
    """`adjust_point_colors` with drawn values. The defaults are Pointcept's.

    Args:
        stretch_p: The probability of a `stretch`, which is then uniform from 0 to 1.
        shift: Each channel's is uniform within this, either way.
        noise: Its deviation.
        p: The probability of the shift, and apart from it that of the noise.
    """

    stretch_p: float = 0.2
    shift: float = 0.05
    noise: float = 0.05
    p: float = 0.95
    full_scale: float = 255.0

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(**{name: probability(name, getattr(self, name)) for name in ("stretch_p", "shift", "noise", "p")})
        self._set(full_scale=positive("full_scale", self.full_scale))

    def draw(self, sample: Sample, draws: Draws) -> AdjustPointColors:
        stretch = draws.uniform(0, 1) * draws.chance(self.stretch_p)
        limit, noise = self.shift * draws.chance(self.p), self.noise * draws.chance(self.p)
        shift = tuple(draws.uniform(-limit, limit) for _ in range(3))
        return AdjustPointColors.drawn(
            stretch=stretch, shift=shift, noise=noise, seed=drawn_seed(draws), full_scale=self.full_scale
        )

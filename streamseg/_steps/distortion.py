"""Elastic and grid distortions."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from streamseg._arguments import flag, integer, number, numbers, positive, probability
from streamseg._kernels.displacements import smoothed
from streamseg._rendering.limits import require_renderable
from streamseg._rendering.moves import Displacement
from streamseg._rendering.moves.general import Border, WarpFilter
from streamseg._steps.draws import Draws
from streamseg._steps.resampling import FixedWarping, Warping
from streamseg._steps.step import RandomStep
from streamseg._steps.warp import either_way
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_NODES_PER_SIGMA = 1.5
_BYTE_DEVIATION = math.sqrt((256**2 - 1) / 12)


def _displaced(step: FixedWarping, sample: Sample, offsets: Array, **grid: Any) -> Sample:
    shape = sample.canvas().shape
    for axis in (0, 1):
        offsets = offsets.repeat(2, axis) if offsets.shape[axis] == 1 else offsets
    stored, nodes = offsets.astype("<f4", copy=False).tobytes(), (offsets.shape[0], offsets.shape[1])
    return sample.moved(Displacement(shape, shape, stored, nodes, **grid, **step.move_fields(sample)))


@dataclass(frozen=True, eq=False)
class Elastic(FixedWarping):
    """Take each pixel from its own place plus an offset, as OpenCV's remap and torchvision's elastic do.

    Args:
        offsets: (h, w, 2) of x and y, in pixels. They are resized bilinearly to the canvas, so a coarse grid will do.
        fill, border, interpolation, antialias: As in `affine`. The distortion itself is never antialiased.
    """

    offsets: Any
    _: KW_ONLY
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        offsets = np.array(self.offsets, np.float32)
        if offsets.ndim != 3 or offsets.shape[2] != 2 or not offsets.size or not np.isfinite(offsets).all():
            raise ValueError(f"offsets must be finite and of shape (height, width, 2), got {offsets.shape}")
        self._set(offsets=offsets)
        self.check_sampling()

    def __str__(self) -> str:
        return f"elastic(offsets of shape {self.offsets.shape})"

    def apply(self, sample: Sample) -> Sample:
        return _displaced(self, sample, self.offsets)


@dataclass(frozen=True, kw_only=True)
class RandomElastic(Warping, RandomStep):
    """With probability `p`, an `elastic` distortion whose offsets are smoothed noise.

    Args:
        magnitude: The offsets' standard deviation along each axis, in pixels. Keep it below a third of `sigma`,
            or the image may fold.
        sigma: That of the Gaussian which smooths the noise, in pixels.
        same_axes: Use one field of offsets for both x and y.
        fill, border, interpolation, antialias: As in `affine`.
    """

    magnitude: float = 4.0
    sigma: float = 16.0
    same_axes: bool = False
    p: float = 1.0
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        number("magnitude", self.magnitude, 0)
        positive("sigma", self.sigma)
        flag("same_axes", self.same_axes)
        probability("p", self.p)
        self.check_sampling()

    def deviation(self, shape: Shape) -> float:
        """For a subclass whose `magnitude` depends on the canvas."""
        return self.magnitude

    def draw(self, sample: Sample, draws: Draws) -> Elastic | None:
        if not draws.chance(self.p):
            return None
        shape = sample.canvas().shape
        require_renderable(shape, sample.canvas().original)
        counts = [min(math.ceil(side * _NODES_PER_SIGMA / self.sigma), side) for side in shape]
        down, across = (
            _weights(self.sigma * count / side, side / count) for count, side in zip(counts, shape, strict=True)
        )
        size = counts[0] + len(down) - 1, counts[1] + len(across) - 1, 2
        words = draws.generator().bit_generator.random_raw(math.prod(size) // 8 + 1).astype("<u8", copy=False)
        noise = words.view(np.uint8)[: math.prod(size)].reshape(size)
        offsets = smoothed(noise, down * np.float32(self.deviation(shape) / _BYTE_DEVIATION), across)
        return Elastic.drawn(offsets=offsets[..., [0, 0]] if self.same_axes else offsets, **self.sampling())


@lru_cache(maxsize=64)
def _weights(sigma: float, cell: float) -> Array:
    """A float32 Gaussian that keeps the variance of noise, once that is interpolated between nodes `cell` apart."""
    reach = min(math.ceil(3 * sigma), 16)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 1e-3)) ** 2)
    variance, covariance = weights @ weights, weights[1:] @ weights[:-1]
    scaled: Array = weights / math.sqrt(variance - (variance - covariance) / 3 * (cell > 1))
    return scaled.astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class GridDistortion(FixedWarping):
    """Cut the canvas into equal columns and rows, and let each show a wider or narrower strip of the image.

    Args:
        columns, rows: For each, the size of its strip over its own.
        keep_edges: Scale these factors so that the whole image is shown, and no border.
        fill, border, interpolation, antialias: As in `affine`. The distortion itself is never antialiased.
    """

    columns: Sequence[float] = (1.0,)
    rows: Sequence[float] = (1.0,)
    keep_edges: bool = True
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        for name in ("columns", "rows"):
            self._set(**{name: tuple(positive(name, factor) for factor in numbers(name, getattr(self, name)))})
        flag("keep_edges", self.keep_edges)
        self.check_sampling()

    def _offsets(self, factors: Sequence[float], side: int) -> list[float]:
        ends = [0, *accumulate(factors)]
        total = ends[-1] if self.keep_edges else len(factors)
        return [(end / total - number / len(factors)) * side for number, end in enumerate(ends)]

    def apply(self, sample: Sample) -> Sample:
        height, width = sample.canvas().shape
        across, down = self._offsets(self.columns, width), self._offsets(self.rows, height)
        offsets = np.array([[(x, y) for x in across] for y in down], np.float32)
        # In a very thin strip, rounding could put a source just outside.
        is_inside = self.keep_edges and all(min(own) > 0.02 * max(own) for own in (self.columns, self.rows))
        return _displaced(self, sample, offsets, spans_corners=True, keeps_edges=is_inside)


@dataclass(frozen=True, kw_only=True)
class RandomGridDistortion(Warping, RandomStep):
    """With probability `p`, a `grid_distortion` whose factors are 1 plus a uniform draw.

    Args:
        cells: The number of columns, and of rows.
        distortion: (lowest, highest) draw, or one number for as much either way. It must be below 1.
        keep_edges, fill, border, interpolation, antialias: As in `grid_distortion`.
    """

    cells: int = 5
    distortion: float | tuple[float, float] = 0.3
    keep_edges: bool = True
    p: float = 1.0
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        integer("cells", self.cells, 1)
        if either_way("distortion", self.distortion, 1)[0] == -1:
            raise ValueError(f"distortion must be below 1 either way, got {self.distortion}")
        probability("p", self.p)
        GridDistortion(keep_edges=self.keep_edges, **self.sampling())

    def draw(self, sample: Sample, draws: Draws) -> GridDistortion | None:
        if not draws.chance(self.p):
            return None
        ends = either_way("distortion", self.distortion)
        columns, rows = ([1 + draws.uniform(*ends) for _ in range(self.cells)] for _ in range(2))
        return GridDistortion.drawn(columns=columns, rows=rows, keep_edges=self.keep_edges, **self.sampling())

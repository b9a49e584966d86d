"""Perspective maps, and warps by any matrix."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import NormalDist
from typing import Any, Literal, get_args

import numpy as np

from streamseg._arguments import integer, interval, option, probability
from streamseg._rendering.moves import Projection, warp_of
from streamseg._rendering.moves.general import Border, WarpFilter
from streamseg._rendering.moves.move import Matrix, inverted, product
from streamseg._steps.draws import Draws
from streamseg._steps.resampling import FixedWarping, Warping
from streamseg._steps.step import RandomStep
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

Corners = Sequence[Sequence[float]]
PerspectiveRule = Literal["torchvision", "albumentations"]
_CORNERS = ((0, 0), (1, 0), (1, 1), (0, 1))
_NORMAL = NormalDist()
_FURTHEST_JITTER = 0.32


@dataclass(frozen=True)
class Warp(FixedWarping):
    """Move every point by a matrix, as `Sample.warp` does.

    Args:
        matrix: (2, 3), or (3, 3) for a perspective. It takes (x, y, 1) now to the point afterwards, in pixels.
        height, width: The new canvas. By default it keeps its size.
        fill, border, interpolation, antialias: As in `affine`.
    """

    matrix: Sequence[Sequence[float]]
    _: KW_ONLY
    height: int | None = None
    width: int | None = None
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        warp_of(self.matrix, (1, 1), (1, 1))
        self._set(matrix=tuple(map(tuple, np.asarray(self.matrix, np.float64).tolist())))
        self._set(
            **{name: integer(name, v, 1) for name in ("height", "width") if (v := getattr(self, name)) is not None}
        )
        self.check_sampling()

    def apply(self, sample: Sample) -> Sample:
        before = sample.canvas().shape
        after = self.height or before[0], self.width or before[1]
        return sample.moved(warp_of(self.matrix, before, after, **self.move_fields(sample)))


def _checked_corners(name: str, value: Any) -> tuple[tuple[float, ...], ...]:
    corners = np.asarray(value, np.float64)
    if corners.shape != (4, 2) or not np.isfinite(corners).all() or not _is_convex(corners.tolist()):
        raise ValueError(f"{name} must be the four (x, y) corners of a convex shape, in order around it; got {value!r}")
    return tuple(map(tuple, corners.tolist()))


def _is_convex(corners: Corners) -> bool:
    sides = [(x - corners[n - 1][0], y - corners[n - 1][1]) for n, (x, y) in enumerate(corners)]
    turns = [sides[n - 1][0] * y - sides[n - 1][1] * x for n, (x, y) in enumerate(sides)]
    return min(turns) > 1e-9 or max(turns) < -1e-9


def _from_basis(corners: Corners, shape: Shape) -> Matrix:
    """It takes the three unit vectors to the first corners, in pixels, and their sum to the last."""
    (a, d), (b, e), (c, f), (x, y) = ((x * shape[1], y * shape[0]) for x, y in corners)
    g, h, i = (row[0] * x + row[1] * y + row[2] for row in inverted(((a, b, c), (d, e, f), (1, 1, 1))))
    return (a * g, b * h, c * i), (d * g, e * h, f * i), (g, h, i)


@dataclass(frozen=True, kw_only=True)
class Perspective(FixedWarping):
    """Tilt the sample so that four points go to four others. Straight lines stay straight.

    Args:
        source, target: Four (x, y) corners each, in order around a convex shape and in fractions of the width and the
            height. The default is the canvas's own: top left, top right, bottom right, bottom left.
        fill, border, interpolation, antialias: As in `affine`.
    """

    source: Corners = _CORNERS
    target: Corners = _CORNERS
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self._set(source=_checked_corners("source", self.source), target=_checked_corners("target", self.target))
        self.check_sampling()

    def apply(self, sample: Sample) -> Sample:
        shape = sample.canvas().shape
        matrix = product(_from_basis(self.target, shape), inverted(_from_basis(self.source, shape)))
        return sample.moved(Projection(shape, shape, matrix, **self.move_fields(sample)))


@dataclass(frozen=True, kw_only=True)
class RandomPerspective(Warping, RandomStep):
    """With probability `p`, a `perspective` whose corners are drawn towards the middle.

    Args:
        distortion: From 0 to 1, or (lowest, highest) to draw it for each sample.
        rule: With "torchvision", each corner of the image moves inwards by up to `distortion` of half a side, which
            leaves a border. With "albumentations", corners lie inwards by a normal draw with a deviation of
            `distortion` sides, and what is between them is enlarged; that library's default is (0.05, 0.1).
        fill, border, interpolation, antialias: As in `affine`.
    """

    distortion: float | tuple[float, float] = 0.5
    p: float = 1.0
    rule: PerspectiveRule = "torchvision"
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self._range()
        probability("p", self.p)
        option("rule", self.rule, get_args(PerspectiveRule))
        self.check_sampling()

    def _range(self) -> tuple[float, float]:
        given = self.distortion
        return interval("distortion", given if isinstance(given, tuple | list) else (given, given), 0, 1)

    def draw(self, sample: Sample, draws: Draws) -> Perspective | None:
        if not draws.chance(self.p):
            return None
        corners_of = _shrunk_corners if self.rule == "torchvision" else _enlarged_corners
        height, width = sample.canvas().shape
        source, target = (
            [(x / width, y / height) for x, y in corners]
            for corners in corners_of(width, height, draws.uniform(*self._range()), draws)
        )
        if not (_is_convex(source) and _is_convex(target)):  # the image would fold over a horizon
            return None
        return Perspective.drawn(source=source, target=target, **self.sampling())


def _shrunk_corners(width: int, height: int, distortion: float, draws: Draws) -> tuple[Corners, Corners]:
    source = [(x * (width - 1), y * (height - 1)) for x, y in _CORNERS]
    most = int(distortion * (width // 2)), int(distortion * (height // 2))
    return source, [[abs(at - draws.integer(0, most[axis])) for axis, at in enumerate(corner)] for corner in source]


def _enlarged_corners(width: int, height: int, distortion: float, draws: Draws) -> tuple[Corners, Corners]:
    def inwards(end: int) -> float:
        return abs(end - _NORMAL.inv_cdf(draws.uniform(0.5, 1 - 1e-12)) * distortion % _FURTHEST_JITTER)

    source = [(inwards(x) * width + 0.5, inwards(y) * height + 0.5) for x, y in _CORNERS]
    # albumentations stretches them to the canvas, and then once more by as much, from the top left.
    left, top, right, bottom = (math.dist(source[n - 1], source[n]) for n in range(4))
    across, down = width**2 / int(max(top, bottom, 2)), height**2 / int(max(left, right, 2))
    return source, [(x * across + 0.5, y * down + 0.5) for x, y in _CORNERS]

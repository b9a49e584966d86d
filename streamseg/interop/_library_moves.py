"""Geometry that another library draws or rounds in a way that no public step's arguments can express."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from streamseg._fields.objects import Objects
from streamseg._rendering.moves import Displacement, LabelRule, Scale
from streamseg._rendering.moves.general import Border, WarpFilter
from streamseg._steps.crop import Crop
from streamseg._steps.distortion import Elastic, RandomElastic
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.object_crops import DropSlivers
from streamseg._steps.padding import PadSides
from streamseg._steps.resampling import Resampling
from streamseg._steps.resize import Interpolation
from streamseg._steps.step import FixedStep, Need, NestingStep, RandomStep, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_NODES_PER_SPAN = 16
_LENS_NODES = 65


@dataclass(frozen=True, kw_only=True)
class _Resizing(Step):
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    label_rule: LabelRule = "center"

    def resized(self, sample: Sample, height: int, width: int, is_drawn: bool = True) -> Sample:
        before, after = sample.canvas().shape, (max(height, 1), max(width, 1))
        move = Scale(before, after, self.antialias, self.label_rule, self.interpolation == "bicubic", is_drawn)
        return sample if after == before else sample.moved(move)


@dataclass(frozen=True, kw_only=True)
class ResizeToFit(_Resizing, Resampling):
    """Keep the aspect ratio, and reach the first of the bounds, or with `cover` the last.

    Attributes:
        rounding: "even" rounds halves to even, as albumentations does. "down" cuts the scaled sides, as torchvision's
            RandomShortestSize does. "short first" is torchvision's Resize, which derives one side from the other.
    """

    short: int | None = None
    long: int | None = None
    height: int | None = None
    width: int | None = None
    cover: bool = False
    rounding: Literal["even", "down", "short first"] = "even"

    changes_size = True

    def apply(self, sample: Sample) -> Sample:
        height, width = shape = sample.canvas().shape
        if self.rounding == "short first":
            short, long = min(shape), max(shape)
            if self.short:
                short, long = self.short, int(self.short * long / short)
            if self.long and (long > self.long or not self.short):
                short, long = int(self.long * short / long), self.long
            height, width = (long, short) if width <= height else (short, long)
        else:
            bounds = zip((self.short, self.long, self.height, self.width), (*sorted(shape), *shape), strict=True)
            scale = (max if self.cover else min)(bound / side for bound, side in bounds if bound)
            height, width = (round(side * scale) if self.rounding == "even" else int(side * scale) for side in shape)
        return self.resized(sample, height, width, self.is_drawn)


@dataclass(frozen=True, kw_only=True)
class RandomShortFirst(_Resizing):
    """torchvision's Resize to a short side from (lowest, highest), with both ends included."""

    short: tuple[int, int]

    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        short, shape = Draws(occasion.sample).integer(*self.short), sample.canvas().shape
        return self.resized(sample, short * shape[0] // min(shape), short * shape[1] // min(shape))


@dataclass(frozen=True, kw_only=True)
class RandomScale(_Resizing):
    """Multiply the sides by a uniform factor, and cut them. With `fit`, a factor of 1 fits that (height, width)."""

    scale: tuple[float, float]
    scale_y: tuple[float, float] | None = None
    fit: Shape | None = None

    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, (height, width) = Draws(occasion.sample), sample.canvas().shape
        across = draws.uniform(*self.scale) * (min(self.fit[0] / height, self.fit[1] / width) if self.fit else 1)
        down = draws.uniform(*self.scale_y) if self.scale_y else across
        return self.resized(sample, int(height * down), int(width * across))


def _spare(step: Step, sample: Sample, height: int, width: int) -> Shape:
    """The libraries refuse a window that is larger than the image, where our crops would give a smaller one."""
    rows, columns = sample.canvas().shape
    if height > rows or width > columns:
        raise sample.error(
            f"{step} does not fit the image of (height, width) {rows, columns}", "resize or pad it first"
        )
    return rows - height, columns - width


@dataclass(frozen=True, kw_only=True)
class Window(FixedStep):
    """Without `top` and `left` it lies in the middle, and an odd pixel is left at the bottom and the right."""

    top: int | None = None
    left: int | None = None
    height: int
    width: int

    needs = Need.FREE_CANVAS
    changes_size = True

    def apply(self, sample: Sample) -> Sample:
        rows, columns = _spare(self, sample, (self.top or 0) + self.height, (self.left or 0) + self.width)
        top, left = (rows // 2, columns // 2) if self.top is None else (self.top, self.left)
        return Crop.drawn(top=top, left=left, height=self.height, width=self.width).apply(sample)


@dataclass(frozen=True, kw_only=True)
class RandomWindow(RandomStep):
    height: int
    width: int

    needs = Need.FREE_CANVAS

    def draw(self, sample: Sample, draws: Draws) -> Crop:
        top, left = (draws.integer(0, spare) for spare in _spare(self, sample, self.height, self.width))
        return Crop.drawn(top=top, left=left, height=self.height, width=self.width)


@dataclass(frozen=True, kw_only=True)
class WindowOnLabel(RandomWindow):
    """Around a random real pixel whose label is neither 0 nor among `empty`, if there is one."""

    empty: tuple[int, ...] = ()

    def draw(self, sample: Sample, draws: Draws) -> Crop:
        spares, canvas = _spare(self, sample, self.height, self.width), sample.canvas()
        is_wanted = np.asarray(sample.semantic) != 0
        for value in self.empty:
            is_wanted &= sample.semantic != value
        places = np.flatnonzero(is_wanted & ~canvas.padding() if canvas.is_padded else is_wanted)
        if not places.size:
            return super().draw(sample, draws)
        pixel = divmod(int(places[draws.integer(0, places.size - 1)]), canvas.shape[1])
        axes = zip(pixel, (self.height, self.width), spares, strict=True)
        top, left = (min(max(at - draws.integer(0, side - 1), 0), spare) for at, side, spare in axes)
        return Crop.drawn(top=top, left=left, height=self.height, width=self.width)


@dataclass(frozen=True, kw_only=True)
class RandomSizedWindow(_Resizing):
    """Cut out a window of a random height, with both ends included, or as much as fits. Resize it to `size`."""

    heights: tuple[int, int]
    aspect: float
    size: Shape

    needs = Need.FREE_CANVAS
    is_random = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, (rows, columns) = Draws(occasion.sample), sample.canvas().shape
        height = draws.integer(*self.heights)
        window = RandomWindow(height=min(height, rows), width=min(max(int(height * self.aspect), 1), columns))
        return self.resized(window.draw(sample, draws).apply(sample), *self.size)


@dataclass(frozen=True, kw_only=True)
class PadAround(FixedStep):
    """Add `sides`, which are (left, top, right, bottom), and then all that a size still lacks on both sides."""

    height: int
    width: int
    sides: Sequence[int] = (0, 0, 0, 0)
    fill: float | Sequence[float] = 0
    border: Border = "pad"

    needs = Need.FREE_CANVAS
    changes_size = True

    def apply(self, sample: Sample) -> Sample:
        (height, width), (left, top, right, bottom) = sample.canvas().shape, self.sides
        rows, columns = max(self.height - height - top - bottom, 0), max(self.width - width - left - right, 0)
        sides = {"top": top + rows, "bottom": bottom + rows, "left": left + columns, "right": right + columns}
        return PadSides.drawn(**sides, fill=self.fill, border=self.border).apply(sample)


@dataclass(frozen=True, kw_only=True)
class _Distorting(Step):
    fill: float | Sequence[float] = 0
    border: Border = "pad"
    interpolation: WarpFilter = "bilinear"
    antialias: bool = True

    needs = Need.FREE_CANVAS
    is_random = True

    def sampling(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("fill", "border", "interpolation", "antialias")}

    def displaced(self, sample: Sample, offsets: Array) -> Sample:
        """`offsets` is (h, w, 2), for nodes from edge to edge."""
        shape, fields = sample.canvas().shape, Elastic.drawn(**self.sampling()).move_fields(sample)
        nodes = offsets.astype("<f4", copy=False).tobytes(), (offsets.shape[0], offsets.shape[1])
        return sample.moved(Displacement(shape, shape, *nodes, spans_corners=True, **fields))


@dataclass(frozen=True, kw_only=True)
class NoiseElastic(_Distorting):
    """`random_elastic` with the deviation, at each place, of noise that is blurred and multiplied by `alpha`.

    Attributes:
        noise: "uniform" from −1 to 1, or "gaussian" divided by its largest value.
        edges: How the blur extends the noise, which makes the offsets larger near the edges.
    """

    alpha: float
    sigma: float
    noise: Literal["uniform", "gaussian"] = "uniform"
    edges: Literal["repeated", "mirrored"] = "repeated"
    same_axes: bool = False

    def __post_init__(self) -> None:
        self._set(_unit=RandomElastic(magnitude=1, sigma=self.sigma, same_axes=self.same_axes, **self.sampling()))

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, (height, width) = Draws(occasion.sample), sample.canvas().shape
        offsets, fields, deviation = vars(self)["_unit"].draw(sample, draws).offsets, 2 - self.same_axes, 3**-0.5
        if self.noise == "gaussian":  # the largest of so many, by the inverse of its distribution
            beyond = -math.expm1(math.log(draws.uniform(2**-53, 1 - 2**-53)) / (fields * height * width))
            deviation = -1 / NormalDist().inv_cdf(beyond / 2)
        # albumentations blurs the two fields as one tall image, so they have no edge where they meet.
        stacked = fields if self.edges == "repeated" else 1
        down = _blurred_deviations(stacked * height, stacked * len(offsets), self.sigma, self.edges)
        down = np.broadcast_to(down.reshape(stacked, -1).T, (len(offsets), 2)) * np.float32(self.alpha * deviation)
        across = _blurred_deviations(width, offsets.shape[1], self.sigma, self.edges).repeat(2)
        gains = np.tile(down, offsets.shape[1]) * across
        offsets = offsets * gains.reshape(offsets.shape)
        return Elastic.drawn(offsets=offsets, **self.sampling(), is_drawn=True).apply(sample)


@lru_cache(maxsize=256)
def _blurred_deviations(side: int, nodes: int, sigma: float, edges: str) -> Array:
    """(nodes,) float32: what a Gaussian blur along one axis leaves of noise, in the middle of equal cells."""
    taps = np.arange(-round(4 * sigma), round(4 * sigma) + 1)
    weights = np.exp(-0.5 * (taps / sigma) ** 2)
    sources = np.pad(np.arange(side), taps[-1], "edge" if edges == "repeated" else "reflect")
    read = sources[((np.arange(nodes) + 0.5) * side / nodes).astype(int)[:, None] + taps + taps[-1]]
    read += np.arange(nodes)[:, None] * len(taps) - read.min(1, keepdims=True)
    shares = np.bincount(read.ravel(), np.tile(weights / weights.sum(), nodes), read.size).reshape(read.shape)
    deviations: Array = np.sqrt((shares**2).sum(1), dtype=np.float32)
    return deviations


@dataclass(frozen=True, kw_only=True)
class SplineElastic(_Distorting):
    """Offsets from a cubic B-spline, whose coefficients are uniform in a disc.

    Attributes:
        radius: (lowest, highest) of the disc, as a share of the short side.
        grid: The rows and columns of coefficients.
    """

    radius: tuple[float, float]
    grid: Shape

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        draws, shape = Draws(occasion.sample), sample.canvas().shape
        squares, turns = draws.generator().random((2, *self.grid))
        lengths = draws.uniform(*self.radius) * (min(shape) - 1) * np.sqrt(squares)
        coefficients = np.stack([lengths * wave(2 * np.pi * turns) for wave in (np.cos, np.sin)], -1)
        down, across = map(_spline_weights, self.grid, shape)
        offsets = np.einsum("ri,iq->rq", down, np.einsum("ijd,cj->icd", coefficients, across).reshape(self.grid[0], -1))
        return self.displaced(sample, offsets.reshape(len(down), len(across), 2))


@lru_cache(maxsize=256)
def _spline_weights(count: int, side: int) -> Array:
    """(nodes, count), for nodes from edge to edge. The spline spans the pixels' centres."""
    spans = count - 3
    places = (np.linspace(0, side, min(spans * _NODES_PER_SPAN, side) + 1) - 0.5) * spans / max(side - 1, 1)
    distances = np.abs(places[:, None] + 1 - np.arange(count))
    weights: Array = (np.maximum(2 - distances, 0) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3) / 6
    return weights


@dataclass(frozen=True, kw_only=True)
class LensDistortion(_Distorting):
    """OpenCV's radial model with two equal coefficients, drawn from `strength`, and the sides as focal lengths."""

    strength: tuple[float, float]

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        strength = Draws(occasion.sample).uniform(*self.strength)
        # The library centres the lens half a pixel further on in the old image than in the new.
        return self.displaced(sample, _lens_offsets(*sample.canvas().shape) * strength + 0.5)


@lru_cache(maxsize=64)
def _lens_offsets(height: int, width: int) -> Array:
    """At a strength of 1."""
    x, y = np.meshgrid(*[np.linspace(-0.5, 0.5, _LENS_NODES)] * 2)
    square = x * x + y * y
    return (np.dstack([x * width, y * height]) * (square + square * square)[..., None]).astype(np.float32)


@dataclass(frozen=True)
class WithinBoxLimits(NestingStep):
    """Run the steps, and drop the objects that then break a BboxParams. Only these steps' cuts count as hidden."""

    min_width: float = 0
    min_height: float = 0
    min_area: float = 0
    min_visibility: float = 0
    max_accept_ratio: float | None = None

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        if (objects := sample.fields.get("instances")) is None:
            return self.chains[0].run(sample, occasion)
        uncut = Objects(objects.columns, objects.masks, objects.mirror_order)
        sample = self.chains[0].run(sample.with_field("instances", uncut), occasion)
        boxes = sample.fields["instances"].columns["boxes"]
        rows = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] >= (self.min_width, self.min_height)).all(1))
        if len(rows) < len(boxes):
            sample = sample.chosen_objects(rows).with_dropped(slivers=len(boxes) - len(rows))
        limits = {"min_area": self.min_area, "min_visible": self.min_visibility, "max_aspect": self.max_accept_ratio}
        return DropSlivers.drawn(min_size=0, **limits).apply(sample)

    def __str__(self) -> str:
        limits = "".join(f", {name}={value}" for name, value in vars(self).items() if value and name != "chains")
        return f"{self.kind}({self.chains[0]}{limits})"

"""Resizing."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args

from streamseg._arguments import flag, integer, integer_interval, interval, option, positive
from streamseg._rendering.moves import LABEL_RULES, LabelRule, Scale
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.resampling import Resampling
from streamseg._steps.step import RandomStep, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

SizeRule = Literal["round", "detr", "up"]
Interpolation = Literal["bilinear", "bicubic"]
_SIZES = ("short", "long", "height", "width")


@dataclass(frozen=True, kw_only=True)
class Resize(Resampling):
    """Resize the image; labels take the nearest pixel. Give `short` and/or `long`, `height` and `width`, or `scale`.

    Args:
        short, long: Bounds in pixels. The aspect ratio is kept, and the image becomes as large as fits both.
        height, width: An exact size.
        scale: A factor for both sides.
        min_size: With bounds: the short side becomes max(short, min_size), and `long` no longer limits.
        interpolation: "bilinear", or Pillow's "bicubic".
        antialias: Average over all covered pixels when shrinking, as Pillow does. OpenCV does not.
        label_rule: Which pixel is nearest. "center" goes by pixel centres, and so stays aligned with the
            image. "opencv" (mmsegmentation) and "torch" (DETR) shift labels right and down.
        size_rule: How bounds become a size. "round" rounds each side, as mmcv and PaddleDetection do. "detr"
            rounds the short side and cuts the long one, which can then pass `long` by a pixel. "up" rounds up, as
            Ultralytics does.
    """

    short: int | None = None
    long: int | None = None
    height: int | None = None
    width: int | None = None
    scale: float | None = None
    min_size: int | None = None
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    label_rule: LabelRule = "center"
    size_rule: SizeRule = "round"

    changes_size = True

    def __post_init__(self) -> None:
        given = {name: getattr(self, name) for name in (*_SIZES, "min_size") if getattr(self, name) is not None}
        self._set(**{name: integer(name, value, 1) for name, value in given.items()})
        if self.scale is not None:
            self._set(scale=positive("scale", self.scale))
        has_bounds = "short" in given or "long" in given
        has_size = "height" in given or "width" in given
        if has_bounds + has_size + (self.scale is not None) != 1 or ("height" in given) != ("width" in given):
            raise ValueError("resize takes short= and/or long=, or both height= and width=, or scale=")
        if self.short and self.long and self.short > self.long:
            raise ValueError(f"short={self.short} must not exceed long={self.long}")
        if self.min_size and not self.short:
            raise ValueError("min_size needs short=")
        if option("size_rule", self.size_rule, get_args(SizeRule)) == "detr" and (self.min_size or not self.short):
            raise ValueError("size_rule='detr' needs short=, and no min_size")
        option("interpolation", self.interpolation, get_args(Interpolation))
        flag("antialias", self.antialias)
        option("label_rule", self.label_rule, LABEL_RULES)

    def target(self, shape: Shape) -> Shape:
        if self.height and self.width:
            return self.height, self.width
        shortest, longest = shape if shape[0] < shape[1] else shape[::-1]
        short, long = self.short or math.inf, self.long or math.inf
        if self.size_rule == "detr":
            short = max(round(long * shortest / longest), 1) if longest / shortest * short > long else short
            return int(short * shape[0] / shortest), int(short * shape[1] / shortest)
        if self.min_size:
            short = max(short, self.min_size)
            long = short * longest / shortest
        scale = self.scale or min(long / longest, short / shortest)
        if self.size_rule == "up":
            height, width = (math.ceil(side * scale - 1e-9) or 1 for side in shape)
            return height, width
        return int(shape[0] * scale + 0.5) or 1, int(shape[1] * scale + 0.5) or 1

    def apply(self, sample: Sample) -> Sample:
        before = sample.canvas().shape
        after = self.target(before)
        if after == before:
            return sample
        is_cubic = self.interpolation == "bicubic"
        return sample.moved(Scale(before, after, self.antialias, self.label_rule, is_cubic, self.is_drawn))


@dataclass(frozen=True, kw_only=True)
class RandomResize(RandomStep):
    """Draw the arguments of `resize` for each sample.

    Args:
        short, long, height, width: As in `resize`. A pair (lowest, highest) is drawn uniformly, both ends included.
        choices: Instead of those, one of several sizes, such as `[{"short": 480}, {"short": 512, "long": 800}]`.
        scale: (lowest, highest). One uniform factor multiplies the sizes, which are then rounded down.
            Without sizes, it multiplies the image's own.
        min_size, interpolation, antialias, label_rule: As in `resize`.
    """

    short: int | tuple[int, int] | None = None
    long: int | tuple[int, int] | None = None
    height: int | tuple[int, int] | None = None
    width: int | tuple[int, int] | None = None
    choices: Sequence[Mapping[str, int]] | None = None
    scale: tuple[float, float] | None = None
    min_size: int | None = None
    interpolation: Interpolation = "bilinear"
    antialias: bool = True
    label_rule: LabelRule = "center"
    _options: list[dict[str, tuple[int, int]]] = field(init=False, repr=False, compare=False)
    _rules: dict[str, Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        ranges = {name: integer_interval(name, v, 1) for name in _SIZES if (v := getattr(self, name)) is not None}
        if self.scale is not None:
            self._set(scale=interval("scale", self.scale))
            positive("scale", self.scale[0])
        options = [ranges]
        if self.choices is not None:
            if ranges or not self.choices or not all(isinstance(c, Mapping) and c for c in self.choices):
                raise ValueError("choices takes the place of the other sizes: give a list such as [{'short': 480}]")
            if unknown := {name for choice in self.choices for name in choice} - set(_SIZES):
                raise ValueError(f"choices may name {', '.join(_SIZES)}, got {sorted(unknown)}")
            options = [{name: (integer(name, v, 1),) * 2 for name, v in choice.items()} for choice in self.choices]
        elif self.scale is None and all(low == high for low, high in ranges.values()):
            raise ValueError("random_resize has nothing to draw; give scale=, choices= or a range, or use resize")
        rules = {name: getattr(self, name) for name in ("min_size", "interpolation", "antialias", "label_rule")}
        self._set(_options=options, _rules=rules)
        for sizes in options:
            largest: dict[str, Any] = {name: high for name, (_, high) in sizes.items()} or {"short": 1}
            Resize(**largest, **rules)

    def draw(self, sample: Sample, draws: Draws) -> Resize:
        ranges = self._options[draws.integer(0, len(self._options) - 1)]
        sizes = {name: low if low == high else draws.integer(low, high) for name, (low, high) in ranges.items()}
        if not sizes:
            shape = sample.canvas().shape
            sizes = {"short": min(shape), "long": max(shape)}
        elif sizes.get("short", 0) > sizes.get("long", math.inf):
            sizes = {"short": sizes["long"], "long": sizes["short"]}
        if self.scale is not None:
            factor = draws.uniform(*self.scale)
            sizes = {name: int(size * factor) or 1 for name, size in sizes.items()}
        return Resize.drawn(**sizes, **self._rules, is_drawn=True)


@dataclass(frozen=True)
class RandomShortSide(RandomStep):
    """Resize the short side to one of `sizes`, or less if the long side would pass `long`. See `resize`."""

    sizes: Sequence[int]
    _: KW_ONLY
    long: int | None = None
    antialias: bool = True
    label_rule: LabelRule = "center"
    size_rule: SizeRule = "round"
    _twins: list[Resize] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        rules: dict[str, Any] = {
            "antialias": self.antialias,
            "label_rule": self.label_rule,
            "size_rule": self.size_rule,
        }
        self._set(sizes=_sizes(self.sizes))
        self._set(_twins=[Resize(short=size, long=self.long, **rules).as_drawn() for size in self.sizes])

    def draw(self, sample: Sample, draws: Draws) -> Resize:
        return self._twins[draws.integer(0, len(self._twins) - 1)]


@dataclass(frozen=True)
class BatchRandomResize(Step):
    """Resize all samples of a step, on every rank, to one of `sizes`, as PaddleDetection's BatchRandomResize does.

    Write it before `batch`. Under it, a sample's pixels depend on the global batch size.

    Args:
        sizes: Each is the side of a square, or the sizes of `resize`, such as `{"height": 480, "width": 640}`.
        antialias, label_rule: As in `resize`.
    """

    sizes: Sequence[int | Mapping[str, int]]
    _: KW_ONLY
    antialias: bool = True
    label_rule: LabelRule = "center"
    _twins: list[Resize] = field(init=False, repr=False, compare=False)

    is_random = True
    draws_per_batch = True

    def __post_init__(self) -> None:
        self._set(sizes=_sizes(self.sizes))
        named: list[Any] = [
            size if isinstance(size, Mapping) else {"height": size, "width": size} for size in self.sizes
        ]
        self._set(
            _twins=[Resize(**size, antialias=self.antialias, label_rule=self.label_rule).as_drawn() for size in named]
        )

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        return self._twins[Draws(occasion.batch).integer(0, len(self._twins) - 1)].apply(sample)


def _sizes(sizes: Any) -> tuple[Any, ...]:
    if isinstance(sizes, str | Mapping) or not isinstance(sizes, Iterable) or not (listed := tuple(sizes)):
        raise TypeError(f"sizes must be a list such as range(480, 801, 32), got {sizes!r}")
    return listed

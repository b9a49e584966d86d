"""mmsegmentation's resize entries, and the steps that only they need."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from streamseg._arguments import flag, integer, interval, positive
from streamseg._steps.resize import Resize
from streamseg._steps.step import FixedStep
from streamseg._structures.sample import Sample
from streamseg._typing import Shape
from streamseg.interop._mmseg_config import (
    Config,
    Context,
    Samples,
    as_list,
    as_pair,
    as_pairs,
    call_with,
    name_of,
    only,
    require_first_of_its_kind,
)

_OPENCV_RULES: dict[str, Any] = {"antialias": False, "label_rule": "opencv"}


def _sizes(width: int, height: int, keep_ratio: bool) -> dict[str, Any]:
    """The arguments of `resize` for one of mmcv's scales."""
    return (
        {"short": min(width, height), "long": max(width, height)} if keep_ratio else {"height": height, "width": width}
    )


class _ResizeFromShape(FixedStep):
    changes_size = True

    @abstractmethod
    def sizes(self, shape: Shape) -> dict[str, Any]: ...

    def apply(self, sample: Sample) -> Sample:
        chosen = {name: max(size, 1) for name, size in self.sizes(sample.canvas().shape).items()}
        return Resize.drawn(**chosen, **_OPENCV_RULES).apply(sample)


@dataclass(frozen=True)
class ResizeByFactor(_ResizeFromShape):
    """With `keep_ratio` the whole-number size serves as bounds, which can lose a pixel. 0.x cuts it, 1.x rounds."""

    x: float
    y: float
    keep_ratio: bool
    rounds: bool
    min_size: int | None = None

    def sizes(self, shape: Shape) -> dict[str, Any]:
        half = 0.5 * self.rounds
        least = {"min_size": self.min_size} if self.min_size else {}
        return _sizes(int(shape[1] * self.x + half), int(shape[0] * self.y + half), self.keep_ratio) | least


@dataclass(frozen=True)
class ResizeToMultiple(_ResizeFromShape):
    divisor: int

    def sizes(self, shape: Shape) -> dict[str, Any]:
        height, width = (side + -side % self.divisor for side in shape)
        return _sizes(width, height, keep_ratio=False)


@dataclass(frozen=True)
class ResizeShortestEdge(_ResizeFromShape):
    """As in `ResizeByFactor`, the rounded size serves as bounds."""

    short: int
    long: int

    def sizes(self, shape: Shape) -> dict[str, Any]:
        long = self.short / min(shape) * max(shape)
        shrink = min(self.long / long, 1)
        return _sizes(int(long * shrink + 0.5), int(self.short * shrink + 0.5), keep_ratio=True)


def resize_0(
    pipe: Samples,
    context: Context,
    img_scale: Any = None,
    multiscale_mode: str = "range",
    ratio_range: Any = None,
    keep_ratio: bool = True,
    min_size: int | None = None,
) -> Samples:
    only("multiscale_mode", multiscale_mode, "range", "value")
    min_size = integer("min_size", min_size, 1) if flag("keep_ratio", keep_ratio) and min_size is not None else None
    rules: Config = _OPENCV_RULES | {"min_size": min_size}
    if context.view is not None:
        scale = context.view[0]
        if isinstance(scale, tuple):
            return pipe.resize(**_sizes(*scale, keep_ratio), **rules)
        return pipe._then(ResizeByFactor(scale, scale, keep_ratio, rounds=False, min_size=min_size))
    require_first_of_its_kind("Resize", context)
    if img_scale is None and ratio_range is not None:
        only("keep_ratio", keep_ratio, True, fix="or give an img_scale")
        return pipe.random_resize(scale=interval("ratio_range", ratio_range), **rules)
    if ratio_range is not None:
        return _resize_by_ratio(pipe, "img_scale", img_scale, ratio_range, keep_ratio, rules)
    scales = as_pairs("img_scale", img_scale)
    if len(scales) == 1:
        return pipe.resize(**_sizes(*scales[0], keep_ratio), **rules)
    if multiscale_mode == "value":
        return pipe.random_resize(choices=[_sizes(*scale, keep_ratio) for scale in scales], **rules)
    return _resize_between(pipe, "img_scale", [(max(scale), min(scale)) for scale in scales], keep_ratio, rules)


def _resize_by_ratio(pipe: Samples, name: str, scale: Any, ratios: Any, keep_ratio: bool, rules: Config) -> Samples:
    first, *others = as_pairs(name, scale)
    if others:
        raise ValueError(f"ratio_range goes with one {name}, got {scale!r}")
    return pipe.random_resize(**_sizes(*first, keep_ratio), scale=interval("ratio_range", ratios), **rules)


def _resize_between(pipe: Samples, name: str, ends: list[tuple[int, int]], keep_ratio: bool, rules: Config) -> Samples:
    if len(ends) != 2:
        raise ValueError(f"{name} must be the two ends of a range, or come with a ratio_range, got {ends}")
    if ends[0] == ends[1]:
        return pipe.resize(**_sizes(*ends[0], keep_ratio), **rules)
    widths, heights = ((min(sides), max(sides)) for sides in zip(*ends, strict=True))
    if not keep_ratio:
        return pipe.random_resize(height=heights, width=widths, **rules)
    short, long = sorted((widths, heights), key=max)
    return pipe.random_resize(short=short, long=long, **rules)


def _keeps_ratio(
    keep_ratio: bool = False, clip_object_border: bool = True, backend: str = "cv2", interpolation: str = "bilinear"
) -> bool:
    """Check the options that all resizes of 1.x share."""
    only("backend", backend, "cv2")
    only("interpolation", interpolation, "bilinear")
    return flag("keep_ratio", keep_ratio)


def resize_1(pipe: Samples, context: Context, scale: Any = None, scale_factor: Any = None, **options: Any) -> Samples:
    keep_ratio = call_with(_keeps_ratio, options)
    if scale is None and scale_factor is not None:
        x, y = scale_factor if isinstance(scale_factor, list | tuple) else (scale_factor, scale_factor)
        return pipe._then(ResizeByFactor(positive("scale_factor", x), positive("scale_factor", y), keep_ratio, True))
    width, height = as_pair("scale", (scale, scale) if isinstance(scale, int) else scale)
    return pipe.resize(**_sizes(width, height, keep_ratio), **_OPENCV_RULES)


def random_resize(
    pipe: Samples, context: Context, scale: Any, ratio_range: Any = None, resize_type: Any = "Resize", **options: Any
) -> Samples:
    only("resize_type", name_of(resize_type), "Resize")
    keep_ratio, scales = call_with(_keeps_ratio, options), as_pairs("scale", scale)
    if len(scales) == 1 and ratio_range is not None:
        return _resize_by_ratio(pipe, "scale", scale, ratio_range, keep_ratio, _OPENCV_RULES)
    return _resize_between(pipe, "scale", scales, keep_ratio, _OPENCV_RULES)


def resize_to_one_of(pipe: Samples, scales: Any, options: Config) -> Samples:
    keep_ratio = call_with(_keeps_ratio, options)
    choices = [_sizes(*scale, keep_ratio) for scale in as_pairs("scales", scales)]
    return pipe.random_resize(choices=choices, **_OPENCV_RULES)


def resize_shortest_edge(pipe: Samples, context: Context, scale: Any, max_size: int) -> Samples:
    short = min(integer("scale", side, 1) for side in as_list(scale))
    return pipe._then(ResizeShortestEdge(short, integer("max_size", max_size, 1)))


def resize_to_multiple(pipe: Samples, context: Context, size_divisor: int = 32, interpolation: Any = None) -> Samples:
    only("interpolation", interpolation, None, "bilinear")
    return pipe._then(ResizeToMultiple(integer("size_divisor", size_divisor, 1)))

"""The few steps that only mmsegmentation's configs need."""

import os
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamseg._steps.resize import Resize
from streamseg._steps.step import FixedStep
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

OPENCV_RULES: dict[str, Any] = {"antialias": False, "label_rule": "opencv"}


@dataclass(frozen=True)
class MmsegLoad(FixedStep):
    """Note what `to_mmseg` reports of the files. Without `move_labels`, only the original label is kept."""

    images: str
    labels: str | None
    image_suffix: str
    label_suffix: str
    reduce_zero_label: bool
    move_labels: bool

    def apply(self, sample: Sample) -> Sample:
        image = sample._pixels()
        if image.dtype != np.uint8 or image.channels != 3:
            raise sample._error(
                f"found {image.channels} channel(s) of {image.dtype}, which LoadImageFromFile would cut to 8-bit "
                "colour; convert the file, or keep its depth with ss.sources.segmentation"
            )
        name = os.path.relpath(sample.path or sample.key, self.images)
        facts: dict[str, Any] = {"ori_filename": name, "reduce_zero_label": self.reduce_zero_label}
        if self.labels is not None:
            facts["seg_map_path"] = os.path.join(self.labels, name[: -len(self.image_suffix)] + self.label_suffix)
        semantic = sample._semantic if self.move_labels else None
        return sample._with(_extras={**sample._extras, "mmseg": facts}, _semantic=semantic)

    def __str__(self) -> str:
        return f"{self.kind}(move_labels={self.move_labels})"


def sizes(width: int, height: int, keep_ratio: bool) -> dict[str, Any]:
    """The arguments of `resize` for one of mmcv's scales."""
    return (
        {"short": min(width, height), "long": max(width, height)} if keep_ratio else {"height": height, "width": width}
    )


class _ResizeFromShape(FixedStep):
    changes_size = True

    @abstractmethod
    def sizes(self, shape: Shape) -> dict[str, Any]: ...

    def apply(self, sample: Sample) -> Sample:
        chosen = {name: max(size, 1) for name, size in self.sizes(sample._canvas().shape).items()}
        return Resize.drawn(**chosen, **OPENCV_RULES).apply(sample)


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
        return sizes(int(shape[1] * self.x + half), int(shape[0] * self.y + half), self.keep_ratio) | least


@dataclass(frozen=True)
class ResizeToMultiple(_ResizeFromShape):
    divisor: int

    def sizes(self, shape: Shape) -> dict[str, Any]:
        height, width = (side + -side % self.divisor for side in shape)
        return sizes(width, height, keep_ratio=False)


@dataclass(frozen=True)
class ResizeShortestEdge(_ResizeFromShape):
    """As in `ResizeByFactor`, the rounded size serves as bounds."""

    short: int
    long: int

    def sizes(self, shape: Shape) -> dict[str, Any]:
        long = self.short / min(shape) * max(shape)
        shrink = min(self.long / long, 1)
        return sizes(int(long * shrink + 0.5), int(self.short * shrink + 0.5), keep_ratio=True)

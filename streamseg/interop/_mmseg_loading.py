"""The step that stands for mmsegmentation's loading entries."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamseg._steps.step import FixedStep
from streamseg._structures.sample import Sample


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
        image = sample.pixels().raster
        if image.dtype != np.uint8 or image.channels != 3:
            raise sample.error(
                f"found {image.channels} channel(s) of {image.dtype}, which LoadImageFromFile would cut to 8-bit "
                "colour; convert the file, or keep its depth with ss.sources.segmentation"
            )
        name = os.path.relpath(sample.path or sample.key, self.images)
        facts: dict[str, Any] = {"ori_filename": name, "reduce_zero_label": self.reduce_zero_label}
        if self.labels is not None:
            facts["seg_map_path"] = os.path.join(self.labels, name[: -len(self.image_suffix)] + self.label_suffix)
        sample = sample if self.move_labels else sample.with_field("semantic", None)
        return sample.with_only_extras({**sample.extras, "mmseg": facts})

    def __str__(self) -> str:
        return f"{self.kind}(move_labels={self.move_labels})"

"""Reading a sample's files."""

from dataclasses import dataclass
from typing import Literal

from streamseg._arguments import integer, option
from streamseg._formats.limits import MAX_INSTANCES, MAX_PIXELS, MAX_POINTS
from streamseg._formats.options import DecodeOptions
from streamseg._steps.draws import Occasion
from streamseg._steps.step import FixedStep
from streamseg._storage import DIRECT, Reads
from streamseg._structures.sample import Sample


@dataclass(frozen=True, kw_only=True)
class Decode(FixedStep):
    """Read each sample's files, and check the whole label. A decoded sample passes unchanged.

    8-bit images become (H, W, 3) uint8 RGB, without alpha. Deeper or multi-band ones keep their
    type and their bands.

    Args:
        exif: "apply" turns images and labels upright, as viewers and labelling tools show them.
            "ignore" takes the pixels as they are stored.
        max_pixels, max_points, max_instances: An image, a cloud or a sample's objects past these are refused
            before any memory is set aside for their arrays or masks.
    """

    exif: Literal["apply", "ignore"] = "apply"
    max_pixels: int = MAX_PIXELS
    max_points: int = MAX_POINTS
    max_instances: int = MAX_INSTANCES

    needs_pixels = False

    def __post_init__(self) -> None:
        option("exif", self.exif, ("apply", "ignore"))
        for name in ("max_pixels", "max_points", "max_instances"):
            integer(name, getattr(self, name), 1)

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        return self.apply(sample, occasion.reads)

    def apply(self, sample: Sample, reads: Reads = DIRECT) -> Sample:
        if sample._decoder is None:
            return sample
        options = DecodeOptions(self.exif == "apply", self.max_pixels, self.max_points, self.max_instances, reads)
        return sample._decoder(sample, options)

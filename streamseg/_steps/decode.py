"""Reading a sample's files."""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Literal

from streamseg._arguments import flag, integer, number, option
from streamseg._decoders.cloud import CloudDecoder
from streamseg._decoders.image import ImageDecoder
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.limits import MAX_INSTANCES, MAX_PIXELS, MAX_POINTS
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.points import PointOptions
from streamseg._steps.draws import Occasion
from streamseg._steps.step import FixedStep
from streamseg._storage import DIRECT, Reads
from streamseg._structures.decoder import Decoding
from streamseg._structures.sample import Sample

_ONLY_CLOUDS = (".pcd.bin", ".pcd", ".ply", ".las", ".laz")
"""A .bin, .npy or text file may hold anything, for a later map to read."""


@dataclass(frozen=True, kw_only=True)
class Decode(FixedStep):
    """Read each sample's files, and check the whole label. A decoded sample passes unchanged.

    8-bit images become (H, W, 3) uint8 RGB, without alpha. Deeper or multi-band ones keep their
    type and their bands. A sample that holds only a `path` is read from it, if that names an image or a point cloud.

    Args:
        exif: "apply" turns images and labels upright, as viewers and labelling tools show them.
            "ignore" takes the pixels as they are stored.
        max_pixels, max_points, max_instances: An image, a cloud or a sample's objects past these are refused
            before any memory is set aside for their arrays or masks.
        bands: The image's bands to take, in this order, counted from 0. Alpha is the last.
        frames: A file with several pages or frames is an "error", or gives its "first".
        georeference: "compare" refuses a GeoTIFF label or band file that lies on another grid than its image. "align"
            resamples it to that grid, by the nearest pixel. "ignore" takes its pixels as they are.
        reduced: Let a JPEG be decoded at 1/2, 1/4 or 1/8 of its size, if after any crops and flips the next step
            shrinks it at least that much. Its pixels then differ slightly; sizes, labels and boxes do not.
        nodata: "keep" leaves an image's pixels without data as they are. "mask" makes them padding: 0 in the image,
            ignored in the label, and true in a batch's mask. A number masks that value, in place of the file's own.
    """

    exif: Literal["apply", "ignore"] = "apply"
    max_pixels: int = MAX_PIXELS
    max_points: int = MAX_POINTS
    max_instances: int = MAX_INSTANCES
    bands: Sequence[int] | None = None
    frames: Literal["error", "first"] = "error"
    georeference: Literal["compare", "align", "ignore"] = "compare"
    reduced: bool = False
    nodata: Literal["keep", "mask"] | float = "keep"
    _decoding: tuple[Any, ...] = field(init=False, repr=False, compare=False)
    """The fields of `Decoding` but the last, `reads`."""

    needs_pixels = False
    reads_files = has_phases = True

    def __post_init__(self) -> None:
        option("exif", self.exif, ("apply", "ignore"))
        for name in ("max_pixels", "max_points", "max_instances"):
            integer(name, getattr(self, name), 1)
        flag("reduced", self.reduced)
        option("frames", self.frames, ("error", "first"))
        option("georeference", self.georeference, ("compare", "align", "ignore"))
        if isinstance(self.nodata, str):
            option("nodata", self.nodata, ("keep", "mask"))
        else:
            self._set(nodata=number("nodata", self.nodata))
        if self.bands is not None:
            if isinstance(self.bands, str | Set) or not isinstance(self.bands, Collection) or not len(self.bands):
                raise TypeError(f"bands must be a list of band numbers, such as (3, 0, 1), got {self.bands!r}")
            self._set(bands=tuple(integer("bands", band, 0) for band in self.bands))
        limits = self.max_pixels, self.max_points, self.max_instances
        choices = tuple(self.bands) if self.bands else None, self.frames == "first", self.georeference != "ignore"
        nodata = self.nodata != "keep", None if isinstance(self.nodata, str) else self.nodata
        aligns = self.georeference == "align"
        self._set(_decoding=Decoding(self.exif == "apply", *limits, *choices, self.reduced, aligns, *nodata)[:-1])

    @phased
    def run(self, sample: Sample, occasion: Occasion) -> Phases[Sample]:
        sample = _with_a_decoder(sample) if sample.decoder is None else sample
        return phases_of(sample.decoded)(Decoding._make((*self._decoding, occasion.reads)))

    def apply(self, sample: Sample, reads: Reads = DIRECT) -> Sample:
        return self.run(sample, Occasion("", reads=reads))


def _with_a_decoder(sample: Sample) -> Sample:
    if sample.path is None or sample.views or any(sample.each_field()):
        return sample
    name = sample.path.lower()
    if name.endswith(IMAGE_SUFFIXES):
        return sample.with_decoder(ImageDecoder())
    return sample.with_decoder(CloudDecoder(PointOptions())) if name.endswith(_ONLY_CLOUDS) else sample

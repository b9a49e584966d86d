"""Decoding a listed image, its label map and its further fields. A large tiled TIFF is only opened."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from streamseg._decoders.rasters import misplacement, overwritten, read_image, read_raster, regridding, windows_of
from streamseg._decoders.schema import ShapeAlone, Strict, coding_of
from streamseg._errors import DataError
from streamseg._fields.arrays import can_hold
from streamseg._fields.dense import Dense, Interpolation
from streamseg._fields.image import Image
from streamseg._fields.label_map import LabelMap
from streamseg._formats import tiff
from streamseg._formats.images import as_image, read_picture
from streamseg._formats.jpeg_file import JpegFile
from streamseg._formats.labels import LabelCoding
from streamseg._formats.paged import Paged, PagedLabels
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.picture import Picture, require_one_frame
from streamseg._formats.witness import current_witness
from streamseg._rendering.geometry import Geometry, Voids
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.photo import Photo
from streamseg._rendering.smooth import SmoothRaster
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_ALIGN = "resample it to the image's grid with decode(georeference='align')"
_WARP = "warp it to the image's grid"


class DenseColumn(NamedTuple):
    name: str
    interpolation: Interpolation = "nearest"
    fill: float = 0


class _Settings(Strict, frozen=True):
    coding: Any = None
    dense: tuple[tuple[str, Interpolation, bool | int | float], ...] = ()


@dataclass
class ImageDecoder(Decoder):
    """The image at the sample's path, perhaps with a label map, and with a further file for each of `dense`."""

    label_path: str | None = None
    coding: LabelCoding | None = None
    dense: tuple[DenseColumn, ...] = ()
    dense_paths: tuple[str, ...] = ()

    stored_as = "image"

    @phased
    def decode(self, sample: Sample, decoding: Decoding) -> Phases[Sample]:
        sample, stored = yield from phases_of(with_image)(sample, sample.path or sample.key, decoding)
        if (path := self.label_path) is not None and self.coding is not None:
            file = windows_of(path, decoding)
            if file and not file.has_mask:
                ids: Array | Paged = PagedLabels(file, self.coding)
                label = file.blank()
            else:
                label = yield from phases_of(read_upright)(path, decoding)
                yield
                ids = self.coding.class_ids(label, path)
                yield
            image_path, shape = sample.path or sample.key, sample.canvas().shape
            if decoding.aligns and (way := regridding(path, label, ids.shape, image_path, stored, shape)):
                ids = way.applied(ids, shape, self.coding.ignore_index, is_paged(sample))
            else:
                require_aligned(path, ids.shape, label, sample, stored, decoding, _ALIGN)
            sample = with_label_map(sample, ids, self.coding.ignore_index)
        if not self.dense:
            return sample
        pairs = zip(self.dense, self.dense_paths, strict=True)
        dense = {column.name: _read_dense(path, column, sample, stored, decoding) for column, path in pairs}
        return sample.with_only_extras({**sample.extras, **dense})

    def files(self) -> Mapping[str, str]:
        label = {"semantic": self.label_path} if self.label_path and self.coding else {}
        return label | {f"dense{number}": path for number, path in enumerate(self.dense_paths)}

    def settings(self) -> dict[str, Any]:
        columns = [(name, interpolation, np.asarray(fill).item()) for name, interpolation, fill in self.dense]
        return {"coding": self.coding and self.coding.to_json()} | ({"dense": columns} if columns else {})

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        noted, label_path = msgspec.convert(settings, _Settings), files.get("semantic")
        msgspec.convert(row, ShapeAlone)
        columns, paths = map(DenseColumn._make, noted.dense), (files[f"dense{n}"] for n in range(len(noted.dense)))
        return cls(label_path, coding_of(noted.coding, label_path), tuple(columns), tuple(paths))


@phased
def with_image(sample: Sample, path: str, options: Decoding) -> Phases[tuple[Sample, Picture]]:
    """The listed sample with its image, and that image as it is stored."""
    # A check wants every byte read, and a TIFF may be too large to read whole.
    if (
        options.reduced
        and not (options.bands or options.band_paths or options.masks_nodata)
        and current_witness() is None
        and not path.lower().endswith(tiff.SUFFIXES)
    ):
        data = options.read(path)
        if file := JpegFile.opened(data, path, options.max_pixels, options.apply_exif):
            if not options.first_frame:
                require_one_frame(file.blank(), path)
            return sample.with_field("image", Image.of_photo(Photo(file, 0, 0, file.shape))), file.blank()
        options = options._replace(reads=options.reads.holding({path: data}))
    pixels, voids, stored = yield from phases_of(read_image)(path, options)
    if stored.place is not None:
        sample = sample.identified(ground=stored.ground)
    return with_pixels(sample, pixels, voids, options), stored


def with_pixels(sample: Sample, pixels: Array | Paged, voids: Array | Paged | None, options: Decoding) -> Sample:
    """`pixels` and `voids` are as in `Raster`."""
    if voids is not None:
        geometry = Geometry.of((pixels.shape[0], pixels.shape[1]))._replace(voids=Voids(voids, options.masks_nodata))
        if options.masks_nodata:
            pixels, geometry = overwritten(pixels, voids, 0), geometry._replace(real=None)
        sample = sample.with_geometry(geometry)
    return sample.with_field("image", Image(SmoothRaster(pixels)))


def is_paged(sample: Sample) -> bool:
    """Whether its image is read by the window, so that its label should be too."""
    return isinstance(sample.pixels().raster.source, Paged)


def with_label_map(sample: Sample, ids: Array | Paged, ignore_index: int) -> Sample:
    """For a sample that has just got its image. Pixels that are padding for lack of data are ignored."""
    if (voids := sample.canvas().voids) and voids.are_padding:
        ids = overwritten(ids, voids.marks, ignore_index)
    return sample.with_field("semantic", LabelMap(NearestRaster(ids, ignore_index))).with_original(ids)


@phased
def read_upright(path: str, options: Decoding) -> Phases[Picture]:
    picture = yield from phases_of(read_picture)(path, options.max_pixels, options.reads, options.first_frame)
    return picture.upright() if options.apply_exif else picture


def require_aligned(
    path: str,
    own: tuple[int, ...],
    label: Picture,
    sample: Sample,
    image: Picture,
    options: Decoding,
    warp: str = _WARP,
) -> None:
    """A label of the shape `own` must have its image's size and place. `warp` advises one that lies elsewhere."""
    if own != (shape := sample.canvas().shape):
        turned = exif_advice(own, shape, image, options)
        problem, kind = _sizes("the label", own, sample, shape), "exif" if turned else "size_mismatch"
        fix = warp if label.ground and image.ground else "export them at one size"
        raise DataError(path, problem, kind=kind, fix=turned or fix)
    _require_one_place(path, label, sample, image, options, warp)


def _require_one_place(path: str, other: Picture, sample: Sample, image: Picture, options: Decoding, warp: str) -> None:
    if other.place is None or not options.compare_places:
        return
    if problem := misplacement(other, image, sample.canvas().shape, sample.path or sample.key):
        fix = f"{warp}, or if its pixels do fit, give decode(georeference='ignore')"
        raise DataError(path, problem, kind="georeference", fix=fix)


def _as_field(path: str, interpolation: Interpolation, picture: Picture) -> Array:
    if picture.has_data_in_alpha():
        problem = "its last band is marked as alpha, but holds other values than clear and opaque"
        raise DataError(path, problem, kind="invalid", fix="save it without that mark, or as .npy")
    if interpolation == "nearest":
        return picture.pixels[..., 0] if picture.pixels.shape[2] == 1 else picture.pixels
    is_plain = picture.palette is None and picture.pixels.dtype == np.uint8
    return picture.pixels if is_plain else as_image(path, None, picture)


def _read_dense(path: str, column: DenseColumn, sample: Sample, image: Picture, options: Decoding) -> Dense:
    """A further field of a decoded sample, from an image or .npy file. One band gives (H, W)."""
    _, interpolation, fill = column
    source, _, stored = read_raster(path, options, partial(_as_field, path, interpolation), None)
    if source.shape[:2] != (shape := sample.canvas().shape):
        raise DataError(
            path, _sizes("it", source.shape, sample, shape), kind="size_mismatch", fix="export them at one size"
        )
    _require_one_place(path, stored, sample, image, options, _WARP)
    if not can_hold(source.dtype, fill):
        raise DataError(
            path, f"its type {source.dtype} cannot hold fill={fill}", kind="invalid", fix="choose another fill"
        )
    return Dense.of_bands(source, interpolation, fill)


def _sizes(name: str, own: tuple[int, ...], sample: Sample, shape: Shape) -> str:
    return f"{name} is {own[0]}×{own[1]} (height × width), but its image {sample.path} is {shape[0]}×{shape[1]}"


def exif_advice(expected: tuple[int, ...], found: Shape, stored: Picture, options: Decoding) -> str | None:
    """The fix for sizes that differ by the image's EXIF turn."""
    if stored.orientation < 5 or expected != found[::-1]:
        return None
    policy = "ignore" if options.apply_exif else "apply"
    return f"the image has EXIF orientation {stored.orientation}, and they match with decode(exif={policy!r})"

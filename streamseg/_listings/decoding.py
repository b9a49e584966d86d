"""Decoding a listed image, its label map and its further fields. A large tiled TIFF is only opened."""

import math
from collections.abc import Callable

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.images import read_picture
from streamseg._formats.labels import LabelCoding
from streamseg._formats.npy import read_npy_picture
from streamseg._formats.options import DecodeOptions
from streamseg._formats.paged import Paged, PagedLabels
from streamseg._formats.picture import Picture
from streamseg._formats.tiff_windows import open_windows
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._structures.arrays import can_hold
from streamseg._structures.dense import Dense, Interpolation
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape


def with_image(sample: Sample, options: DecodeOptions) -> tuple[Sample, Picture]:
    """The listed sample with its image, and that image as it is stored."""
    pixels, stored = _read(sample.path or sample.key, options, _as_image)
    image = SmoothRaster(pixels)
    return sample._with(_decoder=None, _image=image, _geometry=Geometry.of(image.shape)), stored


def _read(path: str, options: DecodeOptions, convert: Callable[[Picture], Array]) -> tuple[Array | Paged, Picture]:
    if file := open_windows(path, options.max_pixels, options.reads):
        return Paged(file, convert), file.blank()
    stored = read_picture(path, options.max_pixels, options.reads)
    return convert(stored.upright() if options.apply_exif else stored), stored


def _as_image(picture: Picture) -> Array:
    pixels = picture.colors()
    return pixels.astype(np.float32) if pixels.dtype == np.float16 else pixels


def _as_smooth_field(picture: Picture) -> Array:
    return picture.pixels if picture.palette is None and picture.pixels.dtype == np.uint8 else _as_image(picture)


def _as_nearest_field(picture: Picture) -> Array:
    return picture.pixels[..., 0] if picture.pixels.shape[2] == 1 else picture.pixels


def read_dense(path: str, interpolation: Interpolation, fill: float, sample: Sample, options: DecodeOptions) -> Dense:
    """A further field of a decoded sample, from an image or .npy file. One band gives (H, W)."""
    is_smooth = interpolation == "bilinear"
    if path.lower().endswith(".npy"):
        source: Array | Paged = (_as_smooth_field if is_smooth else _as_nearest_field)(
            read_npy_picture(path, options.max_pixels, options.reads)
        )
    else:
        source = _read(path, options, _as_smooth_field if is_smooth else _as_nearest_field)[0]
    if source.shape[:2] != (shape := sample._canvas().shape):
        raise DataError(
            path, _sizes("it", source.shape, sample, shape), kind="size_mismatch", fix="export them at one size"
        )
    if not can_hold(source.dtype, fill):
        raise DataError(path, f"its type {source.dtype} cannot hold fill={fill}", fix="choose another fill")
    raster = SmoothRaster(source) if is_smooth else NearestRaster(source, fill)
    return Dense._of(raster, 3 if math.prod(source.shape[2:]) > 1 else 2, fill)


def _sizes(name: str, own: tuple[int, ...], sample: Sample, shape: Shape) -> str:
    return f"{name} is {own[0]}×{own[1]} (height × width), but its image {sample.path} is {shape[0]}×{shape[1]}"


def decode_pair(label_path: str | None, coding: LabelCoding | None, sample: Sample, options: DecodeOptions) -> Sample:
    decoded, stored = with_image(sample, options)
    if label_path is not None and coding is not None:
        if file := open_windows(label_path, options.max_pixels, options.reads):
            ids: Array | Paged = PagedLabels(file, coding)
        else:
            label = read_picture(label_path, options.max_pixels, options.reads)
            ids = coding.class_ids(label.upright() if options.apply_exif else label, label_path)
        if ids.shape != (shape := decoded._canvas().shape):
            turned = exif_advice(ids.shape, shape, stored, options)
            problem, kind = _sizes("the label", ids.shape, sample, shape), "exif" if turned else "size_mismatch"
            raise DataError(label_path, problem, kind=kind, fix=turned or "export them at one size")
        decoded = decoded._with(_semantic=NearestRaster(ids, coding.ignore_index), _original_semantic=ids)
    return decoded._with_common_shape() if sample._extras else decoded


def exif_advice(expected: tuple[int, ...], found: Shape, stored: Picture, options: DecodeOptions) -> str | None:
    """The fix for sizes that differ by the image's EXIF turn."""
    if stored.orientation < 5 or expected != found[::-1]:
        return None
    policy = "ignore" if options.apply_exif else "apply"
    return f"the image has EXIF orientation {stored.orientation}, and they match with decode(exif={policy!r})"

"""Decoding a listed image and its label map."""

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.images import read_picture
from streamseg._formats.labels import LabelCoding
from streamseg._formats.options import DecodeOptions
from streamseg._formats.picture import Picture
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


def with_image(sample: Sample, options: DecodeOptions) -> tuple[Sample, Picture]:
    """The listed sample with its image, and that image as it is stored."""
    stored = read_picture(sample.path or sample.key, options.max_pixels)
    pixels = (stored.upright() if options.apply_exif else stored).colors()
    image = SmoothRaster(pixels.astype(np.float32) if pixels.dtype == np.float16 else pixels)
    return sample._with(_decoder=None, _image=image, _geometry=Geometry.of(image.shape)), stored


def decode_pair(label_path: str | None, coding: LabelCoding | None, sample: Sample, options: DecodeOptions) -> Sample:
    decoded, stored = with_image(sample, options)
    if label_path is not None and coding is not None:
        label = read_picture(label_path, options.max_pixels)
        ids = coding.class_ids(label.upright() if options.apply_exif else label, label_path)
        if ids.shape != (shape := decoded._canvas().shape):
            raise DataError(
                label_path,
                f"the label is {ids.shape[0]}×{ids.shape[1]} (height × width), but its image {sample.path} is "
                f"{shape[0]}×{shape[1]}; {exif_advice(ids.shape, shape, stored, options) or 'export them at one size'}",
            )
        decoded = decoded._with(_semantic=NearestRaster(ids, coding.ignore_index), _original_semantic=ids)
    return decoded._with_common_shape() if sample._extras else decoded


def exif_advice(expected: tuple[int, ...], found: Shape, stored: Picture, options: DecodeOptions) -> str | None:
    """The fix for sizes that differ by the image's EXIF turn."""
    if stored.orientation < 5 or expected != found[::-1]:
        return None
    policy = "ignore" if options.apply_exif else "apply"
    return f"the image has EXIF orientation {stored.orientation}, and they match with decode(exif={policy!r})"

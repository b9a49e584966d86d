"""Samples that are an image file, alone or with a label file."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.images import read_picture, read_shape
from streamseg._formats.labels import LabelCoding
from streamseg._formats.picture import Picture
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._structures.sample import DecodeOptions, Sample
from streamseg._typing import Shape


class Column:
    """One file for each key: the folder, then the key, then one of a few endings."""

    def __init__(self, folder: str, endings: Iterable[str]) -> None:
        codes: dict[str, int] = {}
        self._codes = np.fromiter((codes.setdefault(ending, len(codes)) for ending in endings), np.uint32)
        self._endings = list(codes)
        self._prefix = os.path.join(folder, "")

    def path(self, index: int, key: str) -> str:
        return self._prefix + key + self._endings[self._codes.item(index)]


class LabelFiles(NamedTuple):
    column: Column
    coding: LabelCoding | None
    stems: dict[int, str]
    """The few names that differ from their key, in letter case or in Unicode form."""


class FileListing(Listing):
    def __init__(self, keys: Strings, images: Column, labels: LabelFiles | None = None) -> None:
        self._keys = keys
        self._images = images
        self._labels = labels
        self.reader: Callable[[tuple[str, str, str | None]], Sample] = partial(
            _listed, _decode, labels and labels.coding
        )

    def decoded_by(self, decode: Callable[..., Sample], coding: LabelCoding | None) -> "FileListing":
        """The same files, which are no images. `decode` takes the arguments of `_decode`."""
        listing = FileListing(self._keys, self._images, self._labels)
        listing.reader = partial(_listed, decode, coding)
        return listing

    @staticmethod
    def of_names(folder: str, names: list[str]) -> "FileListing":
        """Each file's relative path is its key."""
        return FileListing(Strings(names), Column(folder, ("" for _ in names)))

    def __len__(self) -> int:
        return len(self._keys)

    def record(self, index: int) -> tuple[str, str, str | None]:
        key, labels = self._keys[index], self._labels
        label_path = None if labels is None else labels.column.path(index, labels.stems.get(index, key))
        return key, self._images.path(index, key), label_path

    def shape(self, index: int) -> Shape:
        return read_shape(self.record(index)[1])

    def _digest(self) -> str:
        return self._keys.digest()


def _listed(decode: Callable[..., Sample], coding: LabelCoding | None, record: tuple[str, str, str | None]) -> Sample:
    key, path, label_path = record
    ignore_index = 255 if coding is None else coding.ignore_index
    return Sample._of(_key=key, _path=path, _decoder=partial(decode, label_path, coding), _ignore_index=ignore_index)


def with_image(sample: Sample, options: DecodeOptions) -> tuple[Sample, Picture]:
    """The listed sample with its image, and that image as it is stored."""
    stored = read_picture(sample.path or sample.key, options.max_pixels)
    pixels = (stored.upright() if options.apply_exif else stored).colors()
    image = SmoothRaster(pixels.astype(np.float32) if pixels.dtype == np.float16 else pixels)
    return sample._with(_decoder=None, _image=image, _geometry=Geometry.of(image.shape)), stored


def _decode(label_path: str | None, coding: LabelCoding | None, sample: Sample, options: DecodeOptions) -> Sample:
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

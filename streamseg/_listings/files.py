"""Samples that are an image file, alone or with a label file."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamseg._decoders.image import ImageDecoder
from streamseg._formats.images import read_shape
from streamseg._formats.labels import LabelCoding
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._storage import is_url
from streamseg._structures.decoder import Decoder
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class Column:
    """One file for each key: the folder, then the key, then one of a few endings."""

    def __init__(self, folder: str, endings: Iterable[str]) -> None:
        codes: dict[str, int] = {}
        self._codes = np.fromiter((codes.setdefault(ending, len(codes)) for ending in endings), np.uint32)
        self._endings = list(codes)
        self._prefix = os.path.join(folder, "")
        self.is_remote = is_url(folder)

    def path(self, index: int, key: str) -> str:
        return self._prefix + key + self._endings[self._codes.item(index)]


class LabelFiles(NamedTuple):
    column: Column
    coding: LabelCoding | None
    stems: dict[int, str]
    """The names that differ from their key: in letter case, in Unicode form, or in the folder that a glob matched."""


class FileListing(Listing):
    def __init__(self, keys: Strings, images: Column, labels: LabelFiles | None = None) -> None:
        self.orphans = {}
        self._keys = keys
        self._images = images
        self._labels = labels
        self.is_remote = images.is_remote or (labels is not None and labels.column.is_remote)
        self.reader: Callable[[tuple[str, str, str | None]], Sample] = partial(
            _listed, ImageDecoder, labels and labels.coding
        )

    def decoded_by(
        self, decoder: Callable[[str | None, LabelCoding | None], Decoder], coding: LabelCoding | None
    ) -> "FileListing":
        """The same files, which are no images. `decoder` gets a label file's path and `coding`."""
        listing = FileListing(self._keys, self._images, self._labels)
        listing.reader, listing.orphans = partial(_listed, decoder, coding), self.orphans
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


def _listed(
    decoder: Callable[[str | None, LabelCoding | None], Decoder],
    coding: LabelCoding | None,
    record: tuple[str, str, str | None],
) -> Sample:
    key, path, label_path = record
    ignore_index = 255 if coding is None else coding.ignore_index
    return Sample.listed(Identity(key, path, ignore_index), decoder(label_path, coding))

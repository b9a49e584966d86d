"""The slices of several volumes."""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from streamseg._decoders.slices import SliceDecoder, Slicing, Volume
from streamseg._errors import DataError
from streamseg._formats.labels import LabelCoding, id_dtype
from streamseg._listings.listing import Listing
from streamseg._storage import is_url
from streamseg._structures.chunks import Chunks, chunks_within
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_BYTES_PER_VOLUME = 4096


class SliceListing(Listing):
    keeps_reads = True

    def __init__(self, volumes: Sequence[Volume], slicing: Slicing) -> None:
        self._volumes, self._slicing = volumes, slicing
        self._starts = list(accumulate((volume.shape[0] for volume in volumes), initial=0))
        self.is_remote = any(is_url(header.path) for header in volumes[0].headers)
        self.reader = partial(_listed, slicing)
        self._chunks = self._within(slicing.kept.budget)

    def __len__(self) -> int:
        return self._starts[-1]

    def record(self, index: int) -> tuple[Volume, int]:
        at = bisect_right(self._starts, index) - 1
        return self._volumes[at], index - self._starts[at]

    def fetch(self, record: tuple[Volume, int]) -> dict[str, bytes]:
        return SliceDecoder(self._slicing, *record).fetch()

    def key(self, index: int) -> str:
        return _key(*self.record(index))

    def group(self, index: int) -> str:
        return self.record(index)[0].key

    def origin(self, index: int) -> Hashable:
        return self.group(index)

    def path(self, index: int) -> str:
        return self.record(index)[0].images[0].path

    def shape(self, index: int) -> Shape:
        return self.record(index)[0].resampled

    def shapes(self, indices: Array) -> Array:
        each = np.array([volume.resampled for volume in self._volumes], np.int64)
        shapes: Array = each[np.searchsorted(self._starts, indices, "right") - 1]
        return shapes

    def chunks(self) -> list[Chunks]:
        return self._chunks

    def _within(self, budget: int) -> list[Chunks]:
        sizes = [_kept_bytes(volume, self._slicing.coding) for volume in self._volumes]

        def too_large(number: int, needed: int) -> DataError:
            path = self._volumes[number].images[0].path
            problem = f"it takes {sizes[number] / 1e6:,.1f} MB of memory, and is read whole"
            return DataError(path, problem, kind="limit", fix=f"give memory_mb={needed} or more")

        return chunks_within(budget, self._starts, np.array(sizes), sum(sizes), too_large)

    def _digest(self) -> str:
        named = "\0".join(f"{volume.key}\0{volume.shape[0]}\0{tuple(volume.cut)}" for volume in self._volumes)
        return hashlib.sha256(named.encode(errors="surrogatepass")).hexdigest()[:16]


def _kept_bytes(volume: Volume, coding: LabelCoding) -> int:
    size = _BYTES_PER_VOLUME + sum(header.voxel_bytes for header in volume.images)
    if volume.label is None:
        return size
    largest = (coding.num_classes or 256 ** min(volume.label.dtype.itemsize, 2)) - 1
    return size + math.prod(volume.shape) * id_dtype(largest, coding.ignore_index).itemsize


def _key(volume: Volume, number: int) -> str:
    return f"{volume.key}/{number:04}"


def _listed(slicing: Slicing, record: tuple[Volume, int]) -> Sample:
    volume, number = record
    first = volume.images[0]
    identity = Identity(_key(volume, number), first.path, slicing.coding.ignore_index)
    sizes = {} if first.voxel_size is None else {"voxel_size": np.array(volume.cut.ordered(first.voxel_size), "f4")}
    sample = Sample.listed(identity, SliceDecoder(slicing, volume, number))
    return sample.with_only_extras({"volume": volume.key, "slice": number, **sizes})

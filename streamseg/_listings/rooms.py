"""Indoor rooms, each of which has the same few files."""

from collections.abc import Mapping
from functools import partial

from streamseg._decoders.room import RoomDecoder
from streamseg._formats.images import read_shape
from streamseg._formats.labels import LabelCoding
from streamseg._listings.files import Column
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

_Record = tuple[str, str, dict[str, str]]


class RoomListing(Listing):
    def __init__(
        self, keys: Strings, points: Column, others: Mapping[str, Column], coding: LabelCoding, is_raw: bool
    ) -> None:
        """`others` has the roles of `RoomDecoder.paths`."""
        self._keys, self._points, self._others = keys, points, others
        self.is_remote, self.reader = points.is_remote, partial(_listed, coding, is_raw)

    def __len__(self) -> int:
        return len(self._keys)

    def record(self, index: int) -> _Record:
        key = self._keys[index]
        return key, self._points.path(index, key), {role: own.path(index, key) for role, own in self._others.items()}

    def shape(self, index: int) -> Shape:
        return read_shape(self.record(index)[1])

    def _digest(self) -> str:
        return self._keys.digest()


def _listed(coding: LabelCoding, is_raw: bool, record: _Record) -> Sample:
    key, path, paths = record
    return Sample.listed(Identity(key, path, coding.ignore_index), RoomDecoder(paths, coding, is_raw))

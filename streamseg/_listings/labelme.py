"""Samples that are an image with a labelme file."""

from collections.abc import Sequence
from functools import partial

import msgspec

from streamseg._decoders.labelme import DrawingRules, LabelmeDecoder
from streamseg._formats.images import read_shape
from streamseg._formats.labelme import Drawing
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._storage import is_url
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

_Record = tuple[str, str, int, str]


class LabelmeListing(Listing):
    def __init__(
        self, keys: Sequence[str], paths: Sequence[str], drawings: Sequence[str], rules: DrawingRules, ignore_index: int
    ) -> None:
        """`drawings` are JSON, which takes far less memory than their points would as objects."""
        self._keys, self._paths, self._drawings = Strings(keys), Strings(paths), Strings(drawings)
        self.is_remote = is_url(paths[0])
        self.reader = partial(_listed, rules, ignore_index)

    def __len__(self) -> int:
        return len(self._keys)

    def record(self, index: int) -> _Record:
        return self._keys[index], self._paths[index], index, self._drawings[index]

    def key(self, index: int) -> str:
        return self._keys[index]

    def shape(self, index: int) -> Shape:
        stated = msgspec.json.decode(self._drawings[index], type=Drawing).stated_shape
        return stated if stated[0] else read_shape(self._paths[index])

    def _digest(self) -> str:
        return self._keys.digest()


def _listed(rules: DrawingRules, ignore_index: int, record: _Record) -> Sample:
    key, path, image_id, drawing = record
    decoder = LabelmeDecoder(rules, msgspec.json.decode(drawing, type=Drawing))
    return Sample.listed(Identity(key, path, ignore_index, image_id=image_id), decoder)

"""The tiles of another listing's samples."""

import hashlib
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg._formats.options import DecodeOptions
from streamseg._formats.paged import Paged
from streamseg._formats.recent import Recent
from streamseg._listings.listing import Listing
from streamseg._rendering.moves import Window
from streamseg._storage import DIRECT, Reads
from streamseg._structures.dense import Dense
from streamseg._structures.sample import Sample
from streamseg._structures.tile import Tile, TileGrid
from streamseg._typing import Array, Shape

_KEPT_BYTES = 256 << 20


class Preparation(NamedTuple):
    """What is done to a whole sample before it is cut.

    Attributes:
        label: The steps that work on the listing.
        finish: All steps, those included, or None if there are no others.
    """

    label: Callable[[Sample, Reads], Sample]
    finish: Callable[[Sample, Reads], Sample] | None
    has_user_code: bool


class _Record(NamedTuple):
    whole: Any
    whole_index: int
    whole_shape: Shape
    number: int


class TiledListing(Listing):
    def __init__(self, inner: Listing, shapes: Array, grid: TileGrid, preparation: Preparation) -> None:
        """`shapes`, (N, 2), are the prepared samples' sizes; −1 leaves a sample out."""
        self.inner: Listing = inner
        self._shapes, self._grid = shapes, grid
        kinds, kind_of = np.unique(shapes, axis=0, return_inverse=True)
        counts = np.array([grid.count((height, width)) if height >= 0 else 0 for height, width in kinds.tolist()])
        self.firsts = np.concatenate([[0], counts[kind_of.reshape(-1)].cumsum()])
        self.is_remote = inner.is_remote
        self.reader = _Reader(inner.reader, grid, preparation)

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def record(self, index: int) -> _Record:
        whole = int(np.searchsorted(self.firsts, index, "right")) - 1
        height, width = self._shapes[whole].tolist()
        return _Record(self.inner.record(whole), whole, (height, width), index - self.firsts.item(whole))

    def fetch(self, record: _Record) -> dict[str, bytes]:
        """For the first tile, since the others are cut from what it has decoded."""
        return {} if record.number else self.inner.fetch(record.whole)

    def key(self, index: int) -> str:
        record = self.record(index)
        return self.inner.key(record.whole_index) + _ending(self._grid, record)

    def whole_key(self, index: int) -> str:
        return self.inner.whole_key(self.record(index).whole_index)

    def origin(self, index: int) -> Hashable:
        return self.inner.origin(self.record(index).whole_index)

    def shape(self, index: int) -> Shape:
        height, width = self._grid.tile_shape(self.record(index).whole_shape)
        return max(height, 1), max(width, 1)

    def _digest(self) -> str:
        numbers = np.concatenate([np.ravel(self._grid), self._shapes.ravel()]).astype("<i8")
        return hashlib.sha256(self.inner.digest.encode() + numbers.tobytes()).hexdigest()[:16]


def _ending(grid: TileGrid, record: _Record) -> str:
    return "@{},{}".format(*grid.corner(record.whole_shape, record.number))


def _size_of(sample: Sample) -> int:
    return sum(s.file.most_kept_bytes if isinstance(s, Paged) else s.nbytes for s in sample._sources())


def _size_of_first(pair: tuple[Sample, Any]) -> int:
    return _size_of(pair[0])


class _Reader:
    """It keeps the last whole samples, so that each is decoded once for all its tiles."""

    def __init__(self, reader: Callable[[Any], Sample], grid: TileGrid, preparation: Preparation) -> None:
        self._reader, self._grid, self._preparation = reader, grid, preparation
        self._wholes: Recent[Sample] = Recent(_KEPT_BYTES, _size_of)
        self._decoded: Recent[tuple[Sample, dict[str, Any]]] = Recent(_KEPT_BYTES, _size_of_first)
        self.has_user_code = preparation.has_user_code or getattr(reader, "has_user_code", False)

    def __call__(self, record: _Record) -> Sample:
        whole = self._whole(record)
        if whole._decoder is None and self._preparation.finish is None:
            return self._cut(whole, record)
        return self._named(whole, record)._with(_decoder=partial(self._decode, record), _listed_instances=None)

    def _whole(self, record: _Record) -> Sample:
        return self._wholes.get(record.whole_index, lambda: self._preparation.label(self._listed(record), DIRECT))

    def _listed(self, record: _Record) -> Sample:
        return self._reader(record.whole)._with(_index=record.whole_index)

    def _named(self, whole: Sample, record: _Record) -> Sample:
        depth = len(whole._geometry.moves) if whole._geometry else 0
        tile = Tile(whole.key, record.whole_shape, self._grid, record.number, depth)
        return whole._with(_key=whole.key + _ending(self._grid, record), _tile=tile)

    def _decode(self, record: _Record, listed: Sample, options: DecodeOptions) -> Sample:
        def decoded() -> tuple[Sample, dict[str, Any]]:
            reads = options.reads.noting(versions := dict[str, Any]())
            whole = (self._preparation.finish or self._preparation.label)(self._listed(record), reads)
            return whole if whole._decoder is None else whole._decoder(whole, options._replace(reads=reads)), versions

        if self._preparation.finish is None and listed._path != self._whole(record)._path:
            raise ValueError("a tile is cut from the file that was planned, so set path in a map before tiles")
        whole, reads = self._decoded.get((record.whole_index, options[:-1]), decoded)
        options.reads.note(reads)  # a cache of each tile must know them
        tile = self._cut(whole, record)
        # What a concat or the plan has done to the listed tile still holds, and so do maps before a later decode.
        kept = {name: getattr(listed, name) for name in ("_key", "_index", "_is_filler", "_parts")}
        if self._preparation.finish is None:
            cut = {name: value for name, value in tile._extras.items() if isinstance(value, Dense)}
            removed = self._whole(record)._extras.keys() - listed._extras.keys()
            kept |= {"_label": listed._label, "_pseudo_labels": listed._pseudo_labels}
            extras = {**tile._extras, **listed._extras, **cut}
            kept["_extras"] = {name: value for name, value in extras.items() if name not in removed}
        return tile._with(**kept, _tile=tile._tile and listed._tile and listed._tile._replace(depth=tile._tile.depth))

    def _cut(self, whole: Sample, record: _Record) -> Sample:
        if whole._views:
            raise ValueError("tiles cannot cut views; put it before the step that makes them")
        if (shape := whole._canvas().shape) != record.whole_shape:
            raise whole._error(
                f"tiles were planned for (height, width) {record.whole_shape}, from its header and the fixed steps, "
                f"but it is {shape}; a map before tiles must keep the size, and a turned photo needs exif='apply'"
            )
        window = Window(shape, self._grid.tile_shape(shape), *self._grid.corner(shape, record.number))
        return self._named(whole, record)._moved(window)

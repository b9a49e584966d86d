"""The tiles of another listing's samples."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamseg._fields.field import Field
from streamseg._listings.kept import KeptSamples
from streamseg._listings.listing import Listing
from streamseg._rendering.moves import Window
from streamseg._storage import DIRECT, Reads
from streamseg._structures.chunks import Chunks
from streamseg._structures.decoder import Decoder, Decoding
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
        self.is_remote, self.keeps_reads = inner.is_remote, inner.keeps_reads
        self.reader = _Reader(inner.reader, grid, preparation)

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def record(self, index: int) -> _Record:
        whole = int(np.searchsorted(self.firsts, index, "right")) - 1
        height, width = self._shapes[whole].tolist()
        return _Record(self.inner.record(whole), whole, (height, width), index - self.firsts.item(whole))

    def fetch(self, record: _Record) -> dict[str, bytes]:
        """For the first tile, since the others are cut from what it has decoded; or for all, if that spares a worker
        process a far larger read.
        """
        return {} if record.number and not self.keeps_reads else self.inner.fetch(record.whole)

    def key(self, index: int) -> str:
        record = self.record(index)
        return self.inner.key(record.whole_index) + _ending(self._grid, record)

    def group(self, index: int) -> str:
        return self.inner.group(self.record(index).whole_index)

    def chunks(self) -> list[Chunks]:
        return [own._replace(starts=self.firsts[own.starts]) for own in self.inner.chunks()]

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


class _Reader:
    """It keeps the last whole samples, so that each is decoded once for all its tiles while its files stay the same."""

    def __init__(self, reader: Callable[[Any], Sample], grid: TileGrid, preparation: Preparation) -> None:
        self._reader, self._grid, self._preparation = reader, grid, preparation
        self._kept = KeptSamples(_KEPT_BYTES)
        self.has_user_code = preparation.has_user_code or getattr(reader, "has_user_code", False)

    def __call__(self, record: _Record) -> Sample:
        whole = self._whole(record)
        if whole.decoder is None and self._preparation.finish is None:
            return self._cut(whole, record)
        return self._named(whole, record).with_decoder(_TileDecoder(self, record))

    def _whole(self, record: _Record, decoding: Decoding | None = None) -> Sample:
        """As the listing has it, or else decoded and through all its steps."""
        reads, key = decoding.reads if decoding else DIRECT, (record.whole_index, decoding and decoding[:-1])

        def prepared(noting: Reads) -> Sample:
            whole = self._reader(record.whole).identified(index=record.whole_index)
            if whole.path and self.has_user_code:
                noting.held(whole.path)  # a map may open it itself
            whole = ((decoding and self._preparation.finish) or self._preparation.label)(whole, noting)
            return whole.decoded(decoding._replace(reads=noting)) if decoding else whole

        return self._kept.get(key, prepared, reads)

    def _named(self, whole: Sample, record: _Record) -> Sample:
        depth = len(whole.geometry.moves) if whole.geometry else 0
        tile = Tile(whole.key, record.whole_shape, self._grid, record.number, depth)
        return whole.identified(key=whole.key + _ending(self._grid, record), tile=tile)

    def decoded(self, record: _Record, listed: Sample, decoding: Decoding) -> Sample:
        is_listed = self._preparation.finish is None
        if is_listed and listed.path != self._whole(record).path:
            raise ValueError("a tile is cut from the file that was planned, so set path in a map before tiles")
        tile = self._cut(self._whole(record, decoding), record)
        # What a concat or the plan has done to the listed tile still holds, and so do maps before a later decode.
        if is_listed:
            cut = {name: value for name, value in tile.extras.items() if isinstance(value, Field)}
            removed = self._whole(record).extras.keys() - listed.extras.keys()
            extras = {name: v for name, v in {**tile.extras, **listed.extras, **cut}.items() if name not in removed}
            tile = tile.with_targets(listed.label, listed.pseudo_labels).with_only_extras(extras)
        own, planned = tile.identity.tile, listed.identity.tile
        kept = {name: getattr(listed.identity, name) for name in ("key", "index", "is_filler", "parts")}
        return tile.identified(**kept, tile=own and planned and planned._replace(depth=own.depth))

    def _cut(self, whole: Sample, record: _Record) -> Sample:
        if whole.views:
            raise ValueError("tiles cannot cut views; put it before the step that makes them")
        if (shape := whole.canvas().shape) != record.whole_shape:
            raise whole.error(
                f"tiles were planned for (height, width) {record.whole_shape}, from its header and the fixed steps, "
                f"but it is {shape}",
                "a map before tiles must keep the size, and a turned photo needs exif='apply'",
            )
        window = Window(shape, self._grid.tile_shape(shape), *self._grid.corner(shape, record.number))
        return self._named(whole, record).moved(window)


@dataclass
class _TileDecoder(Decoder):
    reader: _Reader
    record: _Record

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        return self.reader.decoded(self.record, sample, decoding)

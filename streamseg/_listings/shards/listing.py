"""Shards with an index: any sample is one range read away."""

import json
import os
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from streamseg._decoders.schema import FAULTS
from streamseg._errors import DataError, some_of
from streamseg._formats.agreement import LabelFile, sampled
from streamseg._formats.annotations import Ragged
from streamseg._formats.images import read_shape
from streamseg._listings.listing import Listing
from streamseg._listings.shards.foreign import ForeignShard, Kind, Options, require_no_options
from streamseg._listings.shards.grouping import by_stem, groups_of
from streamseg._listings.shards.notes import NOTES_NAME, Notes, stem_of
from streamseg._listings.shards.rows import Record, Stored, listed
from streamseg._listings.shards.schema import Row, parsed
from streamseg._listings.strings import Strings
from streamseg._storage import Reads, is_url, overlapped
from streamseg._storage.tars import TarIndex, TarMember, read_members, tar_index
from streamseg._typing import Shape


class _Shard(NamedTuple):
    """Attributes:
    suffixes: Each sample's, joined by slashes.
    members: For each sample, (its suffixes, 5) int64: the fields of `TarMember`.
    """

    archive: str
    kind: Kind
    readings: tuple[str, ...]
    keys: Strings
    rows: Strings
    suffixes: Strings
    members: Ragged
    groups: Strings | None


class ShardListing(Listing):
    def __init__(self, archives: Sequence[str], options: Options) -> None:
        indexes = overlapped(_index_and_notes, archives, archives[0])
        shards = [_shard(archive, *found, options) for archive, found in zip(archives, indexes, strict=True)]
        self._shards = [shard for shard in shards if len(shard.keys)]
        if not self._shards:
            found = some_of(tar_index(archives[0]).names) or "nothing"
            problem = f"expected files such as 0001.jpg and 0001.cls, found {found}"
            raise DataError(archives[0], problem, kind="invalid", fix="check the shards")
        for shard in self._shards:
            shard.kind.require_like(shard.archive, self._shards[0].kind, self._shards[0].archive)
        self._starts = [0, *accumulate(len(shard.keys) for shard in self._shards)]
        self._prefixes = key_prefixes({shard.archive: shard.keys for shard in self._shards})
        self._is_joined = any(self._prefixes) or are_in_several_folders(archives)
        self.classes = self._shards[0].kind.classes
        self.has_groups = any(shard.groups is not None for shard in self._shards)
        self.is_remote, self.reader = any(map(is_url, archives)), listed
        if "semantic" in (self._shards[0].kind.roles or ()):
            options.coding.learn(list(map(self._label_file, sampled(len(self)))))
            readings = options.readings("image")
            self._shards = [shard._replace(readings=readings) for shard in self._shards]

    def _label_file(self, index: int) -> LabelFile:
        record = self.record(index)
        stored, suffix = record.stored, json.loads(record.row)["files"]["semantic"]
        alone, path = stored._replace(parts={suffix: stored.parts[suffix]}), stored.path(suffix)
        return LabelFile(path, lambda: alone.contents().get(path))

    def __len__(self) -> int:
        return self._starts[-1]

    def _located(self, index: int) -> tuple[str, _Shard, int]:
        """Its key's prefix, its shard, and its index there."""
        number = bisect_right(self._starts, index) - 1
        return self._prefixes[number], self._shards[number], index - self._starts[number]

    def record(self, index: int) -> Record:
        prefix, shard, own = self._located(index)
        key, members = shard.keys[own], map(TarMember._make, shard.members.item(own).tolist())
        parts = dict(zip(filter(None, shard.suffixes[own].split("/")), members, strict=True))
        stored = Stored(shard.archive, stem_of(key) if shard.kind.roles is None else key, parts)
        return Record(prefix + key, shard.rows[own], shard.readings, self.classes.number, stored, self._is_joined)

    def fetch(self, record: Record) -> dict[str, bytes]:
        return record.stored.contents()

    def key(self, index: int) -> str:
        prefix, shard, own = self._located(index)
        return prefix + shard.keys[own]

    def group(self, index: int) -> str:
        _, shard, own = self._located(index)
        return self.key(index) if shard.groups is None else shard.groups[own]

    def shape(self, index: int) -> Shape:
        record = self.record(index)
        try:
            row = parsed(record.row, Row)
        except FAULTS as error:
            raise record.stored.bad_notes(error) from None
        if row.shape:
            return row.shape
        if (suffix := row.files.get("image")) is None:
            problem = f"{record.key} has no image to take a size from"
            raise DataError(record.stored.archive, problem, kind="invalid", fix="use samples with images")
        return read_shape(record.stored.path(suffix), Reads(record.stored.contents()))

    def _digest(self) -> str:
        named = zip(self._prefixes, self._shards, strict=True)
        return Strings(prefix + key for prefix, shard in named for key in shard.keys).digest()


def _index_and_notes(archive: str) -> tuple[TarIndex, Notes | None]:
    index = tar_index(archive)
    if NOTES_NAME not in index.names:
        return index, None
    return index, Notes.read(read_members(archive, [index.members[index.names.index(NOTES_NAME)]])[0], archive)


def _shard(archive: str, index: TarIndex, notes: Notes | None, options: Options) -> _Shard:
    if notes is not None:
        require_no_options(archive, options)
        kind, readings, keys, rows = Kind(notes.classes, None), notes.readings, notes.keys, notes.rows
        stems, present = list(map(stem_of, keys)), packed_suffixes(index.names)
        suffixes = [present.pop(stem, []) for stem in stems]
        if present:
            raise unnoted(archive, next(iter(present)))
    else:
        named = by_stem(index.names).items()
        groups = [group for stem, found in named for group in groups_of(archive, stem, found, options.wanted)]
        foreign = ForeignShard(archive, groups, options)
        whole = [(group, row) for group in groups if (row := foreign.row(group, lambda n: index.texts.get(n, "")))]
        foreign.report_orphans()
        kind, readings = Kind(options.classes, frozenset(foreign.roles)), foreign.readings
        keys = stems = [group.stem for group, _ in whole]
        rows, suffixes = [row for _, row in whole], [[*group.files.values(), *group.extras] for group, _ in whole]
    places = dict(zip(index.names, index.members, strict=True))
    members = [places[f"{stem}.{suffix}"] for stem, own in zip(stems, suffixes, strict=True) for suffix in own]
    table = Ragged.of(np.array(members, np.int64).reshape(-1, len(TarMember._fields)), list(map(len, suffixes)))
    noted = None if notes is None or notes.groups is None else Strings(notes.groups)
    return _Shard(archive, kind, readings, Strings(keys), Strings(rows), Strings(map("/".join, suffixes)), table, noted)


def packed_suffixes(names: Sequence[str]) -> dict[str, list[str]]:
    """By stem. Whatever a key looks like, its files are no junk."""
    suffixes: dict[str, list[str]] = {}
    for name in names:
        if name != NOTES_NAME:
            stem, _, suffix = name.partition(".")
            suffixes.setdefault(stem, []).append(suffix)
    return suffixes


def unnoted(archive: str, stem: str) -> DataError:
    problem = f"{stem} was added after pack wrote it, so nothing says how to read it"
    return DataError(archive, problem, kind="invalid", fix="pack it again")


def are_in_several_folders(archives: Sequence[str]) -> bool:
    return len(set(map(os.path.dirname, archives))) > 1


def key_prefixes(shards: Mapping[str, Iterable[str]]) -> list[str]:
    """Where keys come again in another shard, as when each numbers its own from 0, they get the shard's name."""
    hashes = np.sort(np.concatenate([np.fromiter(map(hash, keys), np.int64) for keys in shards.values()]))
    if (hashes[1:] != hashes[:-1]).all():
        return [""] * len(shards)
    paths = [archive.replace(os.sep, "/").split("/") for archive in shards]
    shared = next((at for at, parts in enumerate(zip(*paths, strict=False)) if len(set(parts)) > 1), -1)
    return ["/".join(parts[shared:]) + "/" for parts in paths]

"""From a shard's row to a listed sample, which the decoders of its first source then read. `packing` goes back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamseg._decoders.schema import FAULTS, DamagedNotes
from streamseg._errors import DataError
from streamseg._fields.dense import Dense
from streamseg._fields.objects import Objects
from streamseg._fields.registry import UnknownKind
from streamseg._fields.targets import Targets
from streamseg._formats.npy import parse_npy
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.rle import require_fillable
from streamseg._formats.text import decode_text
from streamseg._listings.shards.schema import Reading, Row, parted
from streamseg._storage import DIRECT, Reads
from streamseg._storage.tars import TarMember, read_members
from streamseg._storage.versions import LARGEST_FETCHED
from streamseg._structures.decoder import DECODERS, Decoder, Decoding
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample


class Stored(NamedTuple):
    """One sample's files by suffix: where they lie in `archive`, or from a stream their bytes."""

    archive: str
    stem: str
    parts: Mapping[str, TarMember | bytes]

    def path(self, suffix: str) -> str:
        return f"{self.archive}/{self.stem}.{suffix}"

    def contents(self, reads: Reads = DIRECT) -> dict[str, bytes]:
        """By path. A large file is left to be opened by its path, since it may be read a window at a time."""
        files, wanted = {}, {}
        for suffix, part in self.parts.items():
            if isinstance(part, bytes):
                files[self.path(suffix)] = part
            elif (data := reads.held(path := self.path(suffix))) is not None:
                files[path] = data
            elif part.size <= LARGEST_FETCHED or not self.archive.lower().endswith(".tar"):
                wanted[path] = part
        if wanted:
            files.update(zip(wanted, read_members(self.archive, list(wanted.values())), strict=True))
        return files

    def bad_notes(self, error: Exception) -> DataError:
        if isinstance(error, DataError):
            return error
        if isinstance(error, UnknownKind):
            fix = "define or import that class before you read the shards, or upgrade"
            return DataError(self.archive, f"{self.stem} cannot be read, since {error}", kind="invalid", fix=fix)
        problem = f"its notes on {self.stem} are damaged, or from a later release ({error!r:.200})"
        return DataError(self.archive, problem, kind="invalid", fix="pack it again, or upgrade")


class Record(NamedTuple):
    key: str
    row: str
    readings: tuple[str, ...]
    num_classes: int | None
    stored: Stored
    is_joined: bool = False
    """Whether it is read beside the shards of another set, which may have the same image ids."""


def listed(record: Record) -> Sample:
    stored = record.stored
    try:
        row, own = parted(record.row, Row)
        reading, settings = _reading(record.readings[row.reading])
        arrays = (suffix for field in row.extra_fields.values() for suffix in field.arrays.values())
        for suffix in (*row.files.values(), *row.extra_files.values(), *arrays):
            if suffix not in stored.parts:
                raise DataError(
                    stored.path(suffix), "it was taken out of the shard", kind="invalid", fix="pack it again"
                )
        kind, paths = DECODERS.named(reading.kind), {role: stored.path(suffix) for role, suffix in row.files.items()}
        decoder = kind.from_shard(paths, settings, own | ({"shape": row.shape} if row.shape else {}))
        decoder.require_classes(record.num_classes or 2**63)
        stored_targets = ((name, field) for name, field in row.extra_fields.items() if field.kind == Targets.stored_as)
        extras = row.extras | {name: field.built({}) for name, field in stored_targets if not field.arrays}
    except FAULTS as error:
        raise stored.bad_notes(error) from None
    path = paths.get(kind.main_role) if kind.main_role else next(iter(paths.values()), None)
    is_doubtful = record.is_joined and row.image_id is not None and kind.main_role != "points"
    image_id = record.key if is_doubtful else row.image_id
    identity = Identity(record.key, path, reading.ignore_index, image_id=image_id, category_ids=reading.category_ids)
    return Sample.listed(identity, InShard(stored, row, decoder)).with_targets(row.label, {}).with_only_extras(extras)


@lru_cache(256)
def _reading(text: str) -> tuple[Reading, dict[str, Any]]:
    return parted(text, Reading)


@dataclass
class InShard(Decoder):
    """It gets a sample's files in one read, and hands them to the decoder that the sample had when it was packed."""

    stored: Stored
    noted: Row
    inner: Decoder

    def unpacked(self, sample: Sample, reads: Reads = DIRECT) -> tuple[Sample, Reads]:
        """The sample with that decoder and with its extras, and the way to its files."""
        stored, row, reads = self.stored, self.noted, reads.holding(self.stored.contents(reads))
        if row.extra_files or row.extra_fields:
            extras = {name: _extra(stored.path(suffix), reads) for name, suffix in row.extra_files.items()}
            try:
                extras |= {name: Dense(extras[name], *options) for name, options in row.dense.items()}
                for name, field in row.extra_fields.items():
                    paths = {suffix: stored.path(suffix) for suffix in field.arrays.values()}
                    extras[name] = field.built({at: parse_npy(reads.read(path), path) for at, path in paths.items()})
            except FAULTS as error:
                raise stored.bad_notes(error) from None
            sample = sample.with_only_extras({**extras, **sample.extras})
        return sample.with_decoder(self.inner), reads

    @phased
    def decode(self, sample: Sample, decoding: Decoding) -> Phases[Sample]:
        sample, reads = self.unpacked(sample, decoding.reads)
        try:
            sample = yield from phases_of(sample.decoded)(decoding._replace(reads=reads))
        except DamagedNotes as error:
            raise self.stored.bad_notes(error.args[0]) from None
        self._fillable(sample.fields.get("instances"))
        return sample

    def listed_objects(self, sample: Sample, reads: Reads) -> Objects | None:
        needs_files = "segments" in self.noted.files or ("image" in self.noted.files and not self.noted.shape)
        if type(self.inner).listed_objects is Decoder.listed_objects:
            return None
        return self._fillable(
            self.inner.listed_objects(sample, Reads(self.stored.contents()) if needs_files else reads)
        )

    def listed_classes(self) -> frozenset[int] | None:
        return self.inner.listed_classes()

    def _fillable(self, found: Objects | None) -> Objects | None:
        """Only now is the size known that the outlines must fit."""
        if found is not None and found.masks is not None:
            forms = (outline.form for outline in found.masks.outlines)
            try:
                require_fillable((form for form in forms if not isinstance(form, np.ndarray)), found.masks.source)
            except FAULTS as error:
                raise self.stored.bad_notes(error) from None
        return found


def _extra(path: str, reads: Reads) -> Any:
    """Anything else stays bytes: a .pyd or .pth member is a pickle, which could run code."""
    data, extension = reads.read(path), path.rpartition(".")[2].lower()
    if extension == "npy":
        return parse_npy(data, path)
    if extension in ("txt", "text"):
        return decode_text(data, path)
    if extension != "json":
        return data
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(
            path, f"expected JSON ({error})", kind="invalid", fix="repair it, or leave it out with extras="
        ) from error

"""Shards that can only be read from their start, because they are compressed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

from streamseg._errors import DataError
from streamseg._formats.agreement import FILES_SAMPLED, LabelFile
from streamseg._listings.shards.foreign import ForeignShard, Kind, Options, require_no_options
from streamseg._listings.shards.grouping import Group, groups_of, split_name
from streamseg._listings.shards.listing import key_prefixes, unnoted
from streamseg._listings.shards.notes import NOTES_NAME, Notes, stem_of
from streamseg._listings.shards.rows import Record, Stored, listed
from streamseg._listings.strings import Strings
from streamseg._storage import overlapped
from streamseg._storage.tars import streamed_members
from streamseg._structures.sample import Sample

_SAMPLES_JUDGED = 32
Members = Iterator[tuple[str, bytes]]


def opened(archive: str, options: Options) -> tuple[Kind | None, Iterator[Record]]:
    """What its first samples have, if there are any, and all of them."""
    members = streamed_members(archive)
    first = list(islice(members, 1))
    if first and first[0][0] == NOTES_NAME:
        require_no_options(archive, options)
        notes = Notes.read(first[0][1], archive)
        return Kind(notes.classes, None), _packed(archive, notes, members)
    groups = _groups(archive, chain(first, members), options)
    judged = list(islice(groups, _SAMPLES_JUDGED))
    foreign = ForeignShard(archive, [group for group, _ in judged], options)
    kind = Kind(options.classes, frozenset(foreign.roles)) if judged else None
    return kind, _foreign(archive, foreign, chain(judged, groups))


def joined_packs(archives: Sequence[str]) -> dict[str, str]:
    """For the shards of several packs: each one's prefix for its keys, as their listing would give it."""
    keys = zip(archives, overlapped(_noted_keys, archives, archives[0]), strict=True)
    filled = {archive: own for archive, own in keys if len(own)}
    return dict(zip(filled, key_prefixes(filled), strict=True))


def _noted_keys(archive: str) -> Strings:
    name, content = next(streamed_members(archive), ("", b""))
    return Strings(Notes.read(content, archive).keys if name == NOTES_NAME else ())


def first_labels(archive: str, options: Options) -> list[LabelFile]:
    """The label maps at the start of another tool's shard. Bad data ends the look, and is named when it is read."""
    files = []
    with suppress(DataError):
        for group, contents in islice(_groups(archive, streamed_members(archive), options), FILES_SAMPLED):
            if "semantic" in group.files:
                name = f"{group.stem}.{group.files['semantic']}"
                files.append(LabelFile(f"{archive}/{name}", partial(bytes, contents[name])))
    return files


def _packed(archive: str, notes: Notes, members: Members) -> Iterator[Record]:
    runs = groupby(members, lambda member: member[0].partition(".")[0])
    run = next(runs, None)
    for key, row in zip(notes.keys, notes.rows, strict=True):
        stem, parts = stem_of(key), {}
        if run is not None and run[0] == stem:
            parts = {name.partition(".")[2]: data for name, data in run[1]}
            run = next(runs, None)
        yield Record(key, row, notes.readings, notes.classes.number, Stored(archive, stem, parts))
    if run is not None:
        raise unnoted(archive, run[0])


def _groups(archive: str, members: Members, options: Options) -> Iterator[tuple[Group, dict[str, bytes]]]:
    """Each with the files by name."""
    named = ((*parts, name, data) for name, data in _without_notes(archive, members) if (parts := split_name(name)))
    seen = set()
    for stem, run in groupby(named, lambda member: member[0]):
        own = list(run)
        files = {name: data for _, _, name, data in own}
        if len(files) < len(own):
            problem = f"it holds a file of {stem} twice, so either could be meant"
            raise DataError(archive, problem, kind="invalid", fix="write it again")
        for group in groups_of(archive, stem, [suffix for _, suffix, _, _ in own], options.wanted):
            if group.stem in seen:
                problem = f"the files of {group.stem} lie apart, so a stream cannot pair them"
                fix = "decompress the shard, or write it with tar --sort=name"
                raise DataError(archive, problem, kind="invalid", fix=fix)
            seen.add(group.stem)
            yield group, files


def _without_notes(archive: str, members: Members) -> Members:
    for member in members:
        if member[0] == NOTES_NAME:
            problem = f"its {NOTES_NAME} must come first for a stream to read it"
            raise DataError(archive, problem, kind="invalid", fix="decompress the shard")
        yield member


def _foreign(archive: str, foreign: ForeignShard, groups: Iterator[tuple[Group, dict[str, bytes]]]) -> Iterator[Record]:
    for group, files in groups:
        if row := foreign.row(group, lambda name: files[name].decode(errors="replace")):  # noqa: B023
            parts = {suffix: files[f"{group.stem}.{suffix}"] for suffix in (*group.files.values(), *group.extras)}
            yield Record(group.stem, row, foreign.readings, None, Stored(archive, group.stem, parts))
    foreign.report_orphans()


class ShardStream:
    """The samples of `archives`, one shard after another. It resumes from the start of the shard that it was in."""

    def __init__(
        self, archives: Sequence[str], options: Options, like: tuple[Kind, str], joined: Mapping[str, str]
    ) -> None:
        """`joined` is from `joined_packs`, or empty for a single set."""
        self._archives, self._options, self._like, self._joined = archives, options, like, joined
        self._shard, self._samples = 0, 0

    def state_dict(self) -> dict[str, Any]:
        return {"shard": self._shard, "samples": self._samples}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._shard, self._samples = state["shard"], state["samples"]

    def __iter__(self) -> Iterator[Sample]:
        while self._shard < len(self._archives):
            archive = self._archives[self._shard]
            kind, records = opened(archive, self._options)
            if kind is not None:
                kind.require_like(archive, *self._like)
            if sum(1 for _ in islice(records, self._samples)) < self._samples:
                problem = f"the state is at its sample {self._samples}, past its end"
                raise DataError(archive, problem, kind="invalid", fix="has it changed? Restore it")
            for record in records:
                self._samples += 1
                prefix = self._joined.get(archive)
                yield listed(record if prefix is None else record._replace(key=prefix + record.key, is_joined=True))
            self._shard, self._samples = self._shard + 1, 0

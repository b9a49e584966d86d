"""Accounting for every file below a folder: a printed line loads it, or a finding names it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from typing import NamedTuple

from streamseg._errors import DataError, some_of
from streamseg._formats.witness import Witness, witnessed
from streamseg._inspection.checking.report import Finding, counted
from streamseg._inspection.checking.run import orphans, warnings_to_witness
from streamseg._inspection.layouts import Layout, Survey
from streamseg._inspection.layouts.layout import DOCUMENT_NAME
from streamseg._inspection.layouts.plain import TEXT_SUFFIXES
from streamseg._inspection.layouts.splits import splits_among
from streamseg._inspection.layouts.twins import looks_like_labels, some
from streamseg._pipe.pipe import Pipe
from streamseg._storage import normpath
from streamseg._storage.patterns import find_shards
from streamseg._storage.reads import all_reads
from streamseg._storage.tars import INDEX_SUFFIX
from streamseg._structures.sample import Sample
from streamseg.sources._parquet import parquet_files

_MOST_FOLDERS = 4
_PICTURES_LOOKED_AT = 40


class Opened(NamedTuple):
    """Attributes:
    pipe: None if the source refused its files. It lacks the records that were passed over.
    read: The files that the source read to make it.
    """

    layout: Layout
    pipe: Pipe[Sample] | None
    witness: Witness
    read: set[str]


def open_source(layout: Layout) -> Opened:
    pipe = None
    with warnings_to_witness(), witnessed() as witness, all_reads() as read:
        try:
            pipe = layout.given().pipe
        except DataError as error:
            witness.errors.append(error)
    return Opened(layout, pipe, witness, read)


class Inventory:
    """Args:
    allowed: Globs for the files that need not be loaded: for their names, or their paths from the folder.
    """

    def __init__(self, survey: Survey, allowed: Sequence[str]) -> None:
        self._survey, self._allowed = survey, allowed

    def findings(self, sources: list[Opened], named: Iterable[str]) -> Iterator[tuple[int, Finding]]:
        """Each with the place of the nearest of `sources`. `named` are the files that other findings name."""
        if not self._survey.folders:
            return
        known = set(map(normpath, named))
        for source in (*sources, *map(open_source, self._survey.others)):
            known.update(map(normpath, _files(source)))
        found = {
            path: None
            for folder in self._survey.folders
            for name in folder.below()
            if normpath(path := folder.join(name)) not in known and not self._is_excused(name)
        }
        homes = {source.layout.home: at for at, source in reversed(list(enumerate(sources)))}
        for place, paths in _grouped(found):
            problem = f"no printed line loads {_described(place, paths)}"
            fix = "if labels are among them, load them with a source or a map of your own; else give --allow-unread"
            yield _nearest(place, homes), Finding("warning", "unread", place, problem, fix)
        for at, source in enumerate(sources):
            if paths := [path for path in _labels_among_samples(source) if not self._is_excused(path)]:
                place = source.layout.arguments[0]
                examples = some_of([path.removeprefix(place).lstrip("/\\") for path in paths])
                problem = f"the line takes files for samples that look like labels, such as {examples}"
                fix = "if they are, put them in a folder of their own; else give --allow-unread"
                yield at, Finding("warning", "unread", place, problem, fix)
            if splits := _mixed_splits(source):
                problem = f"the line takes {some_of(splits)} as one set, though they seem to be splits"
                fix = "check and load each split by itself"
                yield at, Finding("warning", "mixed_splits", source.layout.home, problem, fix)

    def _is_excused(self, path: str) -> bool:
        is_allowed = any(fnmatch(f"/{path}", f"*/{glob}") for glob in self._allowed)
        return is_allowed or bool(DOCUMENT_NAME.fullmatch(os.path.basename(path)))


def _files(source: Opened) -> Iterator[str]:
    """Those that its line loads, or that are named as orphans."""
    layout, pipe, _, read = source
    if layout.source == "shards":
        with suppress(DataError):
            yield from (shard + end for shard in find_shards(layout.arguments[0])[1] for end in ("", INDEX_SUFFIX))
    elif layout.source == "parquet":
        with suppress(DataError):
            yield from parquet_files(layout.arguments[0])[1]
    elif pipe is not None:
        yield from (layout.class_list, *read, *(path for _, path in orphans(pipe)))
        for sample in pipe:
            yield from filter(None, (sample.path, *(sample.decoder.files().values() if sample.decoder else ())))


def _labels_among_samples(source: Opened) -> list[str]:
    """A source without label files takes every file of its kind, so some may be the labels of the others."""
    layout, pipe = source.layout, source.pipe
    if pipe is None or layout.source not in ("images", "classification", "point_clouds"):
        return []
    paths = [sample.path or "" for sample in pipe]
    if layout.source == "point_clouds":
        odd = [path for path in paths if path.lower().endswith(TEXT_SUFFIXES)]
    else:
        odd = list(filter(looks_like_labels, paths := some(paths, _PICTURES_LOOKED_AT)))
    return odd if len(paths) / 5 <= len(odd) < len(paths) else []


def _mixed_splits(source: Opened) -> list[str]:
    """A line that is itself a split, such as a table's, may draw on any folders."""
    layout, pipe = source.layout, source.pipe
    if pipe is None or layout.split or layout.source == "shards":
        return []
    return splits_among(sample.path for sample in pipe if sample.path)


def _grouped(paths: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """By extension and folder. An extension in many folders is one group, in the folder above them all."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        groups[_extension(path)][os.path.dirname(path)].append(path)
    for folders in groups.values():
        if len(folders) <= _MOST_FOLDERS:
            yield from ((own[0] if len(own) == 1 else folder, own) for folder, own in folders.items())
        else:
            # By characters, since commonpath would spoil a URL.
            above = os.path.dirname(os.path.commonprefix([os.path.join(name, "") for name in folders]))  # noqa: RUF071
            yield above, [path for own in folders.values() for path in own]


def _extension(path: str) -> str:
    """A number at the end of a name, as in scan.0017, is none."""
    return "" if (extension := os.path.splitext(path)[1].lower())[1:].isdigit() else extension


def _described(place: str, paths: list[str]) -> str:
    if paths == [place]:
        return "it"
    names = some_of([path.removeprefix(place).lstrip("/\\") for path in paths])
    return f"{counted(len(paths), f'{_extension(paths[0])} file'.lstrip())} in it: {names}"


def _nearest(path: str, homes: dict[str, int]) -> int:
    while path not in homes and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return homes.get(path, 0)

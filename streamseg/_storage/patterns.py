"""From a folder, a glob or a brace range to the shards that it names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from braceexpand import braceexpand

from streamseg._errors import DataError, some_of
from streamseg._storage import versions
from streamseg._storage.faults import Missing
from streamseg._storage.folders import absolute, can_list, exists, is_junk, listdir, walk
from streamseg._storage.globs import first_wildcard, path_matcher
from streamseg._storage.tars import INDEX_SUFFIX, TAR_SUFFIXES
from streamseg._storage.urls import is_url
from streamseg._typing import PathLike

_MOST_SHARDS = 1_000_000
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)(?:\.\.-?(\d+))?\}")
_NUMBERED = re.compile(r"(.*[-_])(\d{1,6})(-of-(\d{1,6})\.[^/]*)")


def find_shards(written: PathLike, suffixes: tuple[str, ...] = TAR_SUFFIXES) -> tuple[str, list[str]]:
    """The pattern without its credentials, and its files: in the order of a brace range, or else sorted."""
    if os.fspath(written).startswith("pipe:"):
        raise ValueError("a pipe: URL would run a command; give the file's own URL, such as s3://… or https://…")
    pattern = absolute(written)
    too_many = ValueError(f"{pattern} names more than {_MOST_SHARDS:,} shards")
    if any(
        abs(int(last) - int(first)) // (int(step or 1) or 1) >= _MOST_SHARDS
        for first, last, step in _RANGE.findall(pattern)
    ):
        raise too_many  # braceexpand would make a whole range before its first name
    try:
        parts = [pattern] if os.path.exists(pattern) else list(islice(braceexpand(pattern, False), _MOST_SHARDS + 1))
    except ValueError:
        raise ValueError(f"{pattern} has a brace without its partner; write a range as {{000..127}}") from None
    if len(parts) > _MOST_SHARDS:
        raise too_many
    return pattern, [shard for part in parts for shard in _expanded(part, suffixes)]


def is_shard_name(name: str, suffixes: tuple[str, ...] = TAR_SUFFIXES) -> bool:
    return name.lower().endswith(suffixes) and not is_junk(os.path.basename(name))


def _expanded(path: str, suffixes: tuple[str, ...]) -> list[str]:
    if is_url(path):
        versions.renew(path)
        versions.renew(path + INDEX_SUFFIX)
    if wildcard := first_wildcard(path):
        folder = os.path.dirname(path[: wildcard.start()])
        globs = path[len(folder) :].replace(os.sep, "/").strip("/").split("/")
        names = walk(folder) if len(globs) > 1 or "**" in globs else listdir(folder)
        return _chosen(path, folder, sorted(names), suffixes, path_matcher([*globs, *["*"] * (globs[-1] == "**")]))
    if os.path.isdir(path) or (is_url(path) and not is_shard_name(path, suffixes) and can_list(path)):
        with suppress(Missing):  # asking first whether it is a folder would cost two more requests
            if (names := listdir(path)) or not is_url(path):
                return _chosen(path, path, sorted(names), suffixes, lambda _: True)
    if not is_shard_name(path, suffixes) and not exists(path):
        example = f"a-{{000..127}}{suffixes[0]}"
        fix = "check the path" if can_list(path) else f"HTTP cannot list a folder, so name them, as in {example}"
        raise DataError(path, "expected shards, found nothing", kind="missing", fix=fix)
    return [path]


def _chosen(
    path: str, folder: str, names: list[str], suffixes: tuple[str, ...], is_wanted: Callable[[str], bool]
) -> list[str]:
    if not (chosen := [name for name in names if is_shard_name(name, suffixes) and is_wanted(name)]):
        problem = f"expected {suffixes[0][1:]} files, found {(f'only {some_of(names)}' if names else 'nothing')}"
        raise DataError(path, problem, kind="invalid", fix="check the path")
    if missing := list(filter(is_wanted, _missing(chosen))):
        fix = "pack or copy it again, or name the shards that you mean with a brace range"
        raise DataError(path, f"the set is incomplete: it lacks {some_of(missing)}", kind="invalid", fix=fix)
    return [os.path.join(folder, name) for name in chosen]


def _missing(names: list[str]) -> Iterator[str]:
    """Of the sets whose names count their shards, as shard-003-of-012.tar does."""
    sets = defaultdict(set)
    for found in filter(None, map(_NUMBERED.fullmatch, names)):
        sets[found[1], len(found[2]), found[3], int(found[4])].add(int(found[2]))
    for (head, width, tail, count), present in sets.items():
        first = int(count in present)
        yield from (f"{head}{n:0{width}}{tail}" for n in range(first, first + count) if n not in present)

"""Globs: matching paths, and standing where a folder is expected, as "Tile */images" does."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase, translate

from streamseg._errors import DataError
from streamseg._storage.folders import Matched, absolute, can_list, existing_folder, exists, is_junk, isdir, listdir
from streamseg._storage.urls import is_url, origin
from streamseg._typing import PathLike

_WILDCARD = re.compile(r"[*?\[]")
_TOKEN = re.compile(r"(\*+|\?|\[!?\]?[^\]]*\])")
_NAMES_FILES = re.compile(r"\.(?!(zip|tar)$)[a-z]\w{1,4}$", re.IGNORECASE)


def first_wildcard(path: str) -> re.Match[str] | None:
    """Past the host, and past the folders whose own names hold such a character."""
    literal = origin(path) if is_url(path) else path
    while not is_url(path) and not os.path.exists(literal) and literal != os.path.dirname(literal):
        literal = os.path.dirname(literal)
    return _WILDCARD.search(path, len(literal))


def path_matcher(parts: Sequence[str], flags: int = 0) -> Callable[[str], bool]:
    """For paths with forward slashes. `parts` has a glob for each level, or "**" for any number of levels."""
    globs = [None if part == "**" else re.compile(translate(part), flags) for part in parts]
    return lambda path: _fits(path.split("/"), globs)


def _fits(names: list[str], globs: list[re.Pattern[str] | None]) -> bool:
    if not globs:
        return not names
    if globs[0] is None:
        return any(_fits(names[skipped:], globs[1:]) for skipped in range(len(names) + 1))
    return bool(names and globs[0].match(names[0])) and _fits(names[1:], globs[1:])


def is_glob(path: str) -> bool:
    return first_wildcard(path) is not None and can_list(path) and not exists(path)


def folder_or_glob(written: PathLike) -> str:
    """`existing_folder`; or for a glob that is no folder's own name, a `Matched`."""
    path = absolute(written)
    if not is_glob(path) or (wildcard := first_wildcard(path)) is None:
        return existing_folder(written)
    base = os.path.dirname(path[: wildcard.start()])
    parts = path[len(base) :].replace(os.sep, "/").strip("/").split("/")
    found = sorted(_matches(existing_folder(base), parts, ()), key=lambda match: match[0])
    folders, files = dict[str, tuple[str, ...]](), dict[str, tuple[str, ...]]()
    for names, wild, is_folder in found:
        if not any("/".join(names[:depth]) in folders for depth in range(len(names))):  # else it is in one already
            (folders if is_folder else files)["/".join(names)] = wild
    if not folders and not files:
        raise DataError(path, "expected folders or files that match, found none", kind="missing", fix="check the glob")
    return base if "" in folders else Matched(base, path, folders, files)


def matched_folders(folder: str) -> list[str]:
    """Of what `folder_or_glob` gave."""
    return [os.path.join(folder, match) for match in folder.folders] if isinstance(folder, Matched) else [folder]


def _is_folder(path: str) -> bool:
    """A store is not asked about each of its files, and `**` does not go into archives."""
    return not re.search(r"\.[a-zA-Z]\w{1,4}$", path) and isdir(path) if is_url(path) else os.path.isdir(path)


def _matches(
    folder: str, parts: Sequence[str], above: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], tuple[str, ...], bool]]:
    """Each one's names below `folder`, what its wildcards stood for, and whether it is a folder."""
    if not parts:
        yield (), (), True
        return
    names = [name for name in listdir(folder) if not is_junk(name)]
    if parts[0] == "**":
        if (real := os.path.realpath(folder)) in above:
            return
        yield from ((own, ("", *wild), is_folder) for own, wild, is_folder in _matches(folder, parts[1:], ()))
        for name in names if parts[1:] else ():
            if _is_folder(inner := os.path.join(folder, name)):
                for own, wild, is_folder in _matches(inner, parts, (*above, real)):
                    yield (name, *own), (f"{name}/{wild[0]}", *wild[1:]), is_folder
        return
    tokens = _TOKEN.split(parts[0])
    groups = (re.escape(t) if n % 2 == 0 else "(.*)" if t[0] == "*" else "(.)" for n, t in enumerate(tokens))
    capture = re.compile("".join(groups), re.DOTALL)
    means_files = not parts[1:] and _NAMES_FILES.search(parts[0])  # which spares asking about each
    for name in [parts[0]] if parts[0] in names else (name for name in names if fnmatchcase(name, parts[0])):
        own_wild, inner = found.groups() if (found := capture.fullmatch(name)) else (), os.path.join(folder, name)
        if not means_files and isdir(inner):
            for own, wild, is_folder in _matches(inner, parts[1:], ()):
                yield (name, *own), (*own_wild, *wild), is_folder
        elif not parts[1:]:
            yield (name,), own_wild, False

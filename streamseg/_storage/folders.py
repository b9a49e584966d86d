"""Finding files."""

import os
from collections.abc import Iterator
from itertools import chain

from streamseg._errors import DataError
from streamseg._storage import remote
from streamseg._storage.archives import find_archive
from streamseg._storage.faults import Missing, raise_if_outside
from streamseg._storage.ranges import plain_kind
from streamseg._storage.tars import TAR_NAME
from streamseg._storage.urls import HTTP, is_url, normpath, plain
from streamseg._typing import PathLike

_JUNK = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})


class Matched(str):
    """The folder above a glob's first wildcard. `walk` sees only what the glob matches in it.

    Attributes:
        folders, files: For each match's relative path, what the wildcards stood for.
    """

    pattern: str
    folders: dict[str, tuple[str, ...]]
    files: dict[str, tuple[str, ...]]

    def __new__(
        cls, base: str, pattern: str, folders: dict[str, tuple[str, ...]], files: dict[str, tuple[str, ...]]
    ) -> "Matched":
        self = super().__new__(cls, base)
        self.pattern, self.folders, self.files = pattern, folders, files
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # once it is listed, it is only where paths start

    def __repr__(self) -> str:
        return repr(self.pattern)

    def parted(self, name: str) -> tuple[str, str]:
        """A name from `walk` as its match, and the rest with its leading slash."""
        match = name
        while match and match not in self.folders and match not in self.files:
            match = match.rpartition("/")[0]
        return match, name[len(match) :]


def absolute(path: PathLike) -> str:
    """What a user wrote, as a path that shows no credentials and that a later change of directory does not harm."""
    result = plain(os.fspath(path))
    if is_url(result):
        remote.forget(result)
    return result


def realpath(path: str) -> str:
    return normpath(path) if is_url(path) else os.path.realpath(path)


def isfile(path: str) -> bool:
    return _kind(path, False) == "file"


def isdir(path: str) -> bool:
    """Also true for a zip or tar file."""
    return _kind(path, True) == "directory"


def exists(path: str) -> bool:
    return _kind(path, False) is not None


def _kind(path: str, opens_archive: bool) -> str | None:
    try:
        inside = find_archive(path, opens_archive)
    except Missing:
        return None
    if inside:
        archive, name = inside[0], normpath("/" + inside[1]).strip("/\\").replace(os.sep, "/")
        return "file" if name in archive.members else "directory" if name in archive.folders else None
    return plain_kind(normpath(path) if is_url(path) else path)


def can_list(folder: str) -> bool:
    return not folder.startswith(HTTP) or find_archive(folder, or_itself=True) is not None


def existing_folder(path: PathLike, hint: str = "check the path") -> str:
    """`absolute(path)`, checked as far as its store allows."""
    folder = absolute(path)
    if can_list(folder) and not isdir(folder):
        if (tar := TAR_NAME.match(folder)) and tar[1].lower() != ".tar":
            hint = "a compressed tar file cannot be read in place, so decompress it; for shards, use sources.shards"
        found, kind = ("a file", "invalid") if exists(folder) else ("nothing", "missing")
        raise DataError(folder, f"expected a folder, found {found}", kind=kind, fix=hint)
    return folder


def listdir(folder: str) -> list[str]:
    if inside := find_archive(folder, or_itself=True):
        return list(dict.fromkeys(name.partition("/")[0] for name in inside[0].below(inside[1])))
    if is_url(folder):
        return remote.names(folder, is_deep=False)
    try:
        return os.listdir(folder)
    except OSError as error:
        raise _unlistable(folder, error) from error


def _unlistable(folder: str, error: OSError) -> DataError:
    raise_if_outside(error)
    kind = "missing" if isinstance(error, FileNotFoundError) else "invalid"
    return DataError(folder, f"cannot be listed: {error.strerror}", kind=kind, fix="check the path and its permissions")


def is_junk(name: str) -> bool:
    """Whether a relative path is hidden, or was left behind by a file manager."""
    return any(part.startswith(".") or part.lower() in _JUNK for part in name.split("/"))


def walk(folder: str) -> Iterator[str]:
    """The files below `folder`, as relative paths with forward slashes, in no fixed order.

    Links are followed, but not in circles. Hidden files and what file managers leave behind are skipped.
    """
    if isinstance(folder, Matched):
        below = (f"{match}/{name}" for match in folder.folders for name in walk(os.path.join(folder, match)))
        return chain(folder.files, below)
    if inside := find_archive(folder, or_itself=True):
        names = inside[0].below(inside[1])
    elif is_url(folder):
        names = remote.names(folder, is_deep=True)
    else:
        return _walk_local(folder, "", ())
    return (name for name in names if not is_junk(name))


def _walk_local(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    subfolders = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower() in _JUNK:
                    continue
                if entry.is_dir():
                    subfolders.append(entry.name)
                else:
                    yield prefix + entry.name
    except OSError as error:
        raise _unlistable(folder, error) from error
    for name in subfolders:
        yield from _walk_local(os.path.join(folder, name), f"{prefix}{name}/", (*ancestors, real))

"""Reading and listing files."""

import os
import stat
from collections.abc import Iterator

from streamseg._errors import DataError
from streamseg._typing import PathLike

_JUNK = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})


def read_bytes(path: str) -> bytes:
    """The whole of a regular file."""
    try:
        # Without O_NONBLOCK, opening a named pipe would wait forever.
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise DataError(path, "expected a file, found a folder or a device")
            data = os.read(descriptor, status.st_size)
            while len(data) < status.st_size and (rest := os.read(descriptor, status.st_size - len(data))):
                data += rest
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        cause = (
            "it is a link to a missing file" if os.path.islink(path) and not os.path.exists(path) else error.strerror
        )
        raise DataError(path, f"cannot be read: {cause}") from error


def existing_folder(path: PathLike, hint: str = "check the path") -> str:
    """`path` made absolute, so that a later change of directory does no harm."""
    folder = os.path.abspath(os.path.expanduser(path))
    if not os.path.isdir(folder):
        raise DataError(folder, f"expected a folder, found {'a file' if os.path.exists(folder) else 'nothing'}; {hint}")
    return folder


def walk(folder: str, prefix: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """The files below `folder`, as relative paths with forward slashes, in no fixed order.

    Links are followed, but not in circles. Hidden files and what file managers leave behind are skipped.
    """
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
        raise DataError(folder, f"cannot be listed: {error.strerror}") from error
    for name in subfolders:
        yield from walk(os.path.join(folder, name), f"{prefix}{name}/", (*ancestors, real))

"""Making a file, or a set of files, appear at once."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from streamseg._errors import some_of
from streamseg._storage import remote
from streamseg._storage.folders import is_junk, isdir, isfile, listdir
from streamseg._storage.urls import HTTP, is_url


class Staging:
    """Files that are written under passing names, and get their own in `folder` only when all are whole."""

    def __init__(self, folder: str) -> None:
        if folder.startswith(HTTP):
            raise ValueError(f"{folder} cannot be written over HTTP; give a folder or an object store's URL")
        self._folder, self._files = folder, 0
        mark = f"incomplete-{os.urandom(4).hex()}"
        # An object store has no folder to rename, and one that exists may be a mount point.
        self._is_beside = not is_url(folder) and not os.path.exists(folder)
        self._place = f"{folder}.{mark}" if self._is_beside else f"{folder}/.{mark}"
        self.scratch = tempfile.gettempdir() if is_url(folder) else self._place
        """A local folder for what is needed meanwhile."""

    def __enter__(self) -> "Staging":
        if not is_url(self._folder):
            os.makedirs(self._place)
        return self

    def __exit__(self, *exception: object) -> None:
        if not is_url(self._folder):
            shutil.rmtree(self._place, ignore_errors=True)
        elif self._files:
            with suppress(Exception):  # one attempt: the store may be what has failed
                remote.store(self._place).files.rm(self._place, recursive=True)

    @contextmanager
    def created(self) -> Iterator[IO[bytes]]:
        """The next file."""
        path, self._files = self._passing_name(self._files), self._files + 1
        if not is_url(path):
            with open(path, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            return
        with tempfile.TemporaryDirectory(prefix="streamseg-") as scratch:
            with open(local := os.path.join(scratch, "part"), "wb") as file:
                yield file
            remote.write(path, "put_file", local, path)

    def commit(self, names: list[str]) -> None:
        """Name the files, in the order in which they were created."""
        for number, name in enumerate(names):
            _move(self._passing_name(number), os.path.join(self._place if self._is_beside else self._folder, name))
        if self._is_beside:
            os.rename(self._place, self._folder)

    def _passing_name(self, number: int) -> str:
        return os.path.join(self._place, f"{number}.part")


def require_empty(folder: str) -> None:
    if folder.lower().endswith((".tar", ".zip")) or isfile(folder):
        raise ValueError(f"{folder} names a file; give a folder for the shards")
    if isdir(folder) and (names := sorted(name for name in listdir(folder) if not is_junk(name))):
        raise ValueError(f"{folder} already holds {some_of(names)}; give a new or an empty folder")


def replace_file(path: str, data: bytes) -> None:
    """Readers see the old file or the new one."""
    if path.startswith(HTTP):
        raise ValueError(f"{path} cannot be written over HTTP; give the files' own folder or an object store's URL")
    if is_url(path):
        remote.write(path, "pipe_file", path, data)
        return
    draft = os.path.join(os.path.dirname(path), f".incomplete-{os.urandom(4).hex()}")
    try:
        with open(draft, "xb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def _move(old: str, new: str) -> None:
    if is_url(old):
        # The passing file stays until the end, so that a failed attempt can be made again.
        remote.write(new, "cp_file", old, new)
    else:
        os.rename(old, new)

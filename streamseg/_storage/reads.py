"""The context through which a job reads its files."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, TypeAlias

from streamseg._storage.files import open_file, read_bytes, version
from streamseg._storage.ranges import paths_read
from streamseg._storage.versions import Stamp

Versions: TypeAlias = dict[str, Stamp | None]


class Reads:
    """Serves bytes that were fetched ahead, and can note which files were read, as a cache must know."""

    __slots__ = ("_held", "_noted")

    def __init__(self, held: Mapping[str, bytes] | None = None, noted: Versions | None = None) -> None:
        self._held, self._noted = held, noted

    def read(self, path: str) -> bytes:
        """The whole of a file, which may be local, remote or in an archive."""
        return read_bytes(path) if (data := self.held(path)) is None else data

    def open(self, path: str) -> BinaryIO:
        """A seekable file that fetches only the ranges that are read."""
        return open_file(path) if (data := self.held(path)) is None else io.BytesIO(data)

    def held(self, path: str) -> bytes | None:
        """The file's bytes, if they are at hand. Every read asks here first."""
        if (paths := paths_read.get()) is not None:
            paths.add(path)
        if self._noted is not None and path not in self._noted:
            self._noted[path] = version(path)  # before the read, so that a change during it is noticed later
        return self._held.get(path) if self._held else None

    def holding(self, files: Mapping[str, bytes]) -> "Reads":
        """The same reads, with these bytes at hand too."""
        return Reads({**self._held, **files} if self._held else files, self._noted)

    def noting(self, versions: Versions) -> "Reads":
        """The same reads, which add each file to `versions`."""
        return Reads(self._held, versions)

    def note(self, earlier: Versions) -> None:
        """For a result that is used again without a read: its files count as read now."""
        if self._noted is not None:
            self._noted.update(earlier)


@contextmanager
def all_reads() -> Iterator[set[str]]:
    """The paths that the block reads, for code that makes its own `Reads`. A loader beside it adds none."""
    token = paths_read.set(paths := set[str]())
    try:
        yield paths
    finally:
        paths_read.reset(token)


def are_current(versions: Versions) -> bool:
    return all(version(path) == known for path, known in versions.items())


DIRECT = Reads()
"""Nothing is held, and nothing is noted."""

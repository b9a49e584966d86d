"""Reading one file."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO

from streamseg._errors import DataError
from streamseg._storage.archives import find_archive, is_plain_file
from streamseg._storage.ranges import open_range, plain_stamp, read_range
from streamseg._storage.remote import Stamp
from streamseg._storage.zips import ZipMember

_IN_TAR = re.compile(r".*?\.(?:tar(?:\.\w+)?|tgz|tbz2|txz)(?=/)", re.IGNORECASE)
_held: ContextVar[Mapping[str, bytes] | None] = ContextVar("held", default=None)
_reads: ContextVar[dict[str, Stamp | None] | None] = ContextVar("reads", default=None)


def read_bytes(path: str) -> bytes:
    """The whole of a regular file."""
    if (data := held(path)) is not None:
        return data
    if inside := find_archive(path):
        return inside[0].member(inside[1]).read(inside[0].path, path)
    return read_range(path)


def open_file(path: str) -> BinaryIO:
    """A seekable file that fetches only the ranges that are read. A compressed member of a zip is read whole."""
    if (data := held(path)) is not None:
        return io.BytesIO(data)
    if inside := find_archive(path):
        return inside[0].member(inside[1]).open(inside[0].path, path)
    return open_range(path)


def opens_whole(path: str) -> bool:
    """Whether each `open_file` reads all of it."""
    member = (inside := find_archive(path)) and inside[0].member(inside[1])
    return isinstance(member, ZipMember) and member.opens_whole


def stamp(path: str) -> Stamp:
    """The size, and a text that changes when the file does. A remote file's is as of when its source was made."""
    if inside := find_archive(path):
        member = inside[0].member(inside[1])
        return member.size, str(member.checksum) if isinstance(member, ZipMember) else plain_stamp(inside[0].path)[1]
    return plain_stamp(path)


def version(path: str) -> Stamp | None:
    """Changes when the file does, and is None without one. Unlike `stamp`, it needs no tar file's index."""
    with suppress(DataError):
        if (found := _IN_TAR.match(path)) and is_plain_file(found[0]):
            return plain_stamp(found[0])
        return stamp(path)
    return None


def held(path: str) -> bytes | None:
    """The file's bytes, if they are at hand. Every read asks here first."""
    if (reads := _reads.get()) is not None and path not in reads:
        reads[path] = version(path)  # before the read, so that a change during it is noticed later
    files = _held.get()
    return files.get(path) if files else None


class holding:
    """In this thread, reads of these paths get these bytes. It is entered for each sample, so it is no generator."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files

    def __enter__(self) -> None:
        self._token = _held.set(self._files)

    def __exit__(self, *exception: object) -> None:
        _held.reset(self._token)


def note_reads(earlier: Mapping[str, Stamp | None]) -> None:
    """For a result that is used again without a read: its files count as read now."""
    if (reads := _reads.get()) is not None:
        reads.update(earlier)


@contextmanager
def noting_reads(reads: dict[str, Stamp | None]) -> Iterator[None]:
    """Add each file that this thread reads to `reads`, with its `version`."""
    token = _reads.set(reads)
    try:
        yield
    finally:
        _reads.reset(token)

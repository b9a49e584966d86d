"""Reading one file."""

from typing import BinaryIO

from streamseg._errors import DataError
from streamseg._storage.archives import find_archive
from streamseg._storage.ranges import open_range, plain_kind, plain_stamp, read_range
from streamseg._storage.tars import TAR_NAME
from streamseg._storage.versions import Stamp
from streamseg._storage.zips import ZipMember


def read_bytes(path: str) -> bytes:
    """The whole of a regular file."""
    if inside := find_archive(path):
        return inside[0].member(inside[1]).read(inside[0].path, path)
    return read_range(path)


def open_file(path: str) -> BinaryIO:
    """A seekable file that fetches only the ranges that are read. A compressed member of a zip is read whole."""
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
    try:
        if (found := TAR_NAME.match(path)) and plain_kind(found[0]) == "file":
            return plain_stamp(found[0])
        return stamp(path)
    except DataError:
        return None

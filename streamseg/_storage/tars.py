"""A tar file's members: through an index, or one after another if it is compressed."""

import bz2
import gzip
import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, BinaryIO, NamedTuple, Self

import msgspec
from isal import igzip, isal_zlib

from streamseg._errors import DataError
from streamseg._storage import settings
from streamseg._storage.disk_cache import DiskCache
from streamseg._storage.faults import Refused, raise_if_outside
from streamseg._storage.links import followed
from streamseg._storage.members import member_name, require_bounded
from streamseg._storage.ranges import open_range, open_stream, plain_stamp, read_range
from streamseg._storage.urls import is_url

INDEX_VERSION = 1
TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".tar.zst")
TAR_NAME = re.compile(rf".*?({'|'.join(map(re.escape, TAR_SUFFIXES))})(?=/|$)", re.IGNORECASE)
"""Matches a path up to the end of its first tar file, with the suffix as its group."""
INDEX_SUFFIX = ".index.gz"
_INDEX_CACHE_BYTES = 4 << 30
_LARGEST_GAP = 1 << 14
_LONGEST_HEADER = 16 << 20
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": igzip.open, b"BZh91AY": bz2.open, b"\xfd7zXZ\0": lzma.open}
_ZSTANDARD = b"\x28\xb5\x2f\xfd"


class TarMember(NamedTuple):
    """Its headers lie from `start` to `data`. `checksum` is the CRC-32 of the `checked` bytes from `start`."""

    start: int
    data: int
    size: int
    checked: int
    checksum: int

    def read(self, archive: str, path: str) -> bytes:
        return read_members(archive, [self])[0]

    def open(self, archive: str, path: str) -> BinaryIO:
        return open_range(archive, self.data, self.size)


class TarIndex(msgspec.Struct):
    """Attributes:
    size: The tar file's.
    texts: By name, the content of .cls files, so that a listing knows the classes.
    """

    version: int
    size: int
    names: list[str]
    members: list[TarMember]
    texts: dict[str, str]

    def encoded(self) -> bytes:
        return gzip.compress(msgspec.json.encode(self), 6, mtime=0)


def is_listed_text(name: str, size: int) -> bool:
    return name.lower().endswith(".cls") and size <= 64


def tar_index(archive: str) -> TarIndex:
    """The index beside the file if it fits, or else one that is built once and kept in the node's cache."""
    size, version = plain_stamp(archive)
    with suppress(DataError, Refused):  # a signature may be for the shard alone
        if index := _decoded(read_range(archive + INDEX_SUFFIX), size):
            read_members(archive, index.members[:1])  # `pack` starts with a digest of the rest
            return index
    cache, key = (
        DiskCache(os.path.join(settings.cache_folder(), "indexes"), _INDEX_CACHE_BYTES),
        f"{archive}\0{version}",
    )
    if index := _decoded(cache.get(key) or b"", size):
        return index
    with cache.locked(key):  # one rank of a node reads the file, and the others get its result
        if (index := _decoded(cache.get(key) or b"", size)) is None:
            index = scanned_index(archive)
            cache.put(key, [index.encoded()])
    return index


def _decoded(data: bytes | memoryview, size: int) -> TarIndex | None:
    try:
        index = msgspec.json.decode(isal_zlib.decompressobj(31).decompress(data, 1 << 30), type=TarIndex)
    except (isal_zlib.error, msgspec.DecodeError):  # type: ignore[misc]
        return None
    fits = index.version == INDEX_VERSION and index.size == size and len(index.names) == len(index.members)
    is_inside = all(0 <= m.start <= m.data <= m.data + m.size <= size and 0 <= m.checked <= size for m in index.members)
    return index if fits and (is_inside or size < 0) else None


def scanned_index(archive: str) -> TarIndex:
    size = plain_stamp(archive)[0]
    members: dict[str, TarMember] = {}
    texts, links = {}, {}
    with open_stream(archive, is_cached=False) as file, _opened(archive, _Headers(file), "r:") as tar:
        for entry in tar:
            name = _name(entry, archive)
            if entry.issym() or entry.islnk():
                links[name] = entry.linkname if entry.issym() else f"/{entry.linkname}"
            elif entry.isfile():
                if name in members:
                    problem = f"it holds {name} twice, so either could be meant"
                    raise DataError(archive, problem, kind="invalid", fix="write it again")
                checked = tar.fileobj.since(entry.offset)
                if is_listed_text(name, entry.size):
                    checked += (text := _content(tar, entry, archive))
                    texts[name] = text.decode(errors="replace")
                members[name] = TarMember(
                    entry.offset, entry.offset_data, entry.size, len(checked), isal_zlib.crc32(checked)
                )
    for name, target in list(followed(archive, members, links)):
        if target is None:
            problem = f"{name} is a link to {links.get(name, 'a name')}, which is no file in it"
            raise DataError(archive, problem, kind="invalid", fix="write it with tar -h")
        members[name] = members[target]
        texts |= {name: texts[target]} if target in texts else {}
    return TarIndex(INDEX_VERSION, size, list(members), list(members.values()), texts)


def read_members(archive: str, members: Sequence[TarMember]) -> list[bytes]:
    """Their contents, checked against the index. Neighbours take one request."""
    contents: dict[TarMember, bytes] = {}
    group: list[TarMember] = []
    for member in sorted(members):
        if group and member.start - (group[-1].data + group[-1].size) > _LARGEST_GAP:
            _read_group(archive, group, contents)
            group = []
        group.append(member)
    if group:
        _read_group(archive, group, contents)
    return [contents[member] for member in members]


def _read_group(archive: str, group: list[TarMember], contents: dict[TarMember, bytes]) -> None:
    first, stop, checked = group[0].start, group[-1].data + group[-1].size, None

    def is_sound(data: bytes) -> bool:
        nonlocal checked
        view = memoryview(data)
        for start, _, _, length, checksum in group:
            if isal_zlib.crc32(view[start - first : start - first + length]) != checksum:
                return False
        checked = data
        return len(data) == stop - first

    data = read_range(archive, first, stop, is_sound)
    if len(data) != stop - first or not (data is checked or is_sound(data)):
        raise DataError(
            archive,
            f"bytes {first} to {stop} are not what its index says, so it is damaged, cut short or changed",
            kind="unreadable",
            fix=f"restore it, or if it was changed on purpose, delete any {INDEX_SUFFIX} file beside it "
            "and make the source again",
        )
    for member in group:
        contents[member] = data[member.data - first : member.data - first + member.size]


def is_compressed(archive: str) -> bool:
    """A remote .tar is taken at its word, since a look at its first bytes would cost a request."""
    if is_url(archive) and archive.lower().endswith(".tar"):
        return False
    return _decompressor(read_range(archive, 0, 16), archive) is not None


def _decompressor(head: bytes, archive: str) -> Any:
    if head.startswith(_ZSTANDARD):
        problem = "it is compressed with Zstandard"
        raise DataError(archive, problem, kind="invalid", fix="gzip, bzip2 and xz are read, so run zstd -d on it")
    head = re.sub(rb"^BZh\d", b"BZh9", head)
    return next((opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def streamed_members(archive: str) -> Iterator[tuple[str, bytes]]:
    """(name, content) of each file, in order."""
    with open_stream(archive) as file:
        opener = _decompressor(file.peek(16), archive)  # type: ignore[attr-defined]
        with _opened(archive, opener(file) if opener else file, "r|") as tar:
            while entry := tar.next():
                if entry.issym() or entry.islnk():
                    problem = f"{entry.name} is a link, which a stream cannot follow"
                    raise DataError(archive, problem, kind="invalid", fix="decompress it")
                if entry.isfile():
                    yield _name(entry, archive), _content(tar, entry, archive)
                tar.members.clear()


def _name(entry: tarfile.TarInfo, archive: str) -> str:
    if entry.issparse():
        problem = f"{entry.name} is stored as a sparse file"
        raise DataError(archive, problem, kind="invalid", fix="write it again without --sparse")
    return member_name(entry.name)


def _content(tar: Any, entry: tarfile.TarInfo, archive: str) -> bytes:
    file = tar.extractfile(entry)
    require_bounded(f"{archive}/{entry.name}", entry.size, lambda: file.peek(16))
    return bytes(file.read())


@contextmanager
def _opened(archive: str, file: Any, mode: Any) -> Iterator[Any]:
    try:
        with tarfile.open(
            None, mode, file, tarinfo=_StrictInfo, ignore_zeros=True, encoding="utf-8", errors="backslashreplace"
        ) as tar:
            yield tar
    except DataError:
        raise
    except (OverflowError, ValueError) as error:  # from a read or a seek by the size in a header
        problem = f"expected a whole tar file, but a header is damaged ({error})"
        raise DataError(archive, problem, kind="unreadable", fix="restore the file") from error
    except (tarfile.TarError, EOFError, OSError, zlib.error, isal_zlib.error, lzma.LZMAError) as error:  # type: ignore[misc]
        raise_if_outside(error)
        problem = f"expected a whole tar file, but it is damaged or cut short ({error})"
        raise DataError(archive, problem, kind="unreadable", fix="restore the file") from error


class _StrictInfo(tarfile.TarInfo):
    """Python's own takes a cut or a damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Self:
        has_ended, tar.has_ended = getattr(tar, "has_ended", False), False
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            tar.has_ended = type(error).__name__ == "EOFHeaderError"  # a block of zeros
            if tar.has_ended or (has_ended and type(error).__name__ == "EmptyHeaderError"):
                raise
            raise tarfile.ReadError(f"{error} at byte {tar.offset}") from None

    def _proc_member(self, tar: Any) -> Any:
        if self.type in b"LKxgX" and self.size > _LONGEST_HEADER:  # tarfile would read all of it
            raise tarfile.ReadError(f"a header has {self.size:,} bytes, past the limit of 16 MiB")
        return super()._proc_member(tar)  # type: ignore[misc]


class _Headers:
    """A file that keeps what was read since the last seek: a member's headers."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._at, self._recent = file, 0, bytearray()

    def tell(self) -> int:
        return self._at

    def read(self, count: int) -> bytes:
        data = self._file.read(count)
        self._at += len(data)
        self._recent += data
        return data

    def seek(self, position: int) -> None:
        if position != self._at:
            self._at = self._file.seek(position)
            self._recent.clear()

    def since(self, start: int) -> bytes:
        headers = bytes(self._recent[start - self._at :])
        self._recent.clear()
        return headers

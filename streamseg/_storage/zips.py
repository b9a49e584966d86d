"""A zip file's members, each read by one request and without a shared file position."""

import bz2
import io
import lzma
import stat
import struct
import zipfile
from contextlib import suppress
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from isal import isal_zlib

from streamseg._errors import DataError
from streamseg._storage.faults import raise_if_outside
from streamseg._storage.links import followed
from streamseg._storage.members import member_name, require_bounded
from streamseg._storage.ranges import open_range, overlapped, read_range

_UNREAD, _BROKEN_LINK = -1, -2
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF8 = 0x1, 0x800


class ZipMember(NamedTuple):
    """`start` to `stop` holds its header and its data."""

    start: int
    stop: int
    stored_size: int
    size: int
    method: int
    checksum: int

    def read(self, archive: str, path: str) -> bytes:
        if self.method == _BROKEN_LINK:
            raise DataError(path, "it is a link to no file in the archive", kind="missing", fix="zip it without -y")
        if self.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            problem = "it is encrypted, or compressed by a rare method such as Deflate64"
            raise DataError(path, problem, kind="invalid", fix="unpack it")
        require_bounded(
            path, self.size, lambda: self._inflated(read_range(archive, self.start, self.start + 2**21), 16)
        )
        unpacked: list[bytes | None] = []

        def is_sound(stored: bytes) -> bool:
            unpacked.append(self._unpacked(stored))
            return unpacked[0] is not None

        stored = read_range(archive, self.start, self.stop, is_sound)
        if (data := unpacked[0] if unpacked else self._unpacked(stored)) is None:
            problem = "its checksum is wrong: the zip file is damaged or has changed"
            raise DataError(path, problem, kind="invalid", fix="download it again")
        return data

    @property
    def opens_whole(self) -> bool:
        return self.method != zipfile.ZIP_STORED or self.size < 1 << 20

    def open(self, archive: str, path: str) -> BinaryIO:
        if self.opens_whole:
            return io.BytesIO(self.read(archive, path))
        header = read_range(archive, self.start, self.start + _LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
        return open_range(archive, self.start + _data_offset(header), self.size)

    def _unpacked(self, stored: bytes) -> bytes | None:
        data = self._inflated(stored, self.size)
        return data if len(data) == self.size and isal_zlib.crc32(data) == self.checksum else None

    def _inflated(self, stored: bytes, most: int) -> bytes:
        """At most so many bytes, whatever the data holds. Damaged data gives none."""
        try:
            data = stored[(at := _data_offset(stored)) : at + self.stored_size]
            if self.method == zipfile.ZIP_STORED or not most:
                return data[:most]
            if self.method == zipfile.ZIP_LZMA:  # it is a .lzma file but for the header
                return lzma.LZMADecompressor(lzma.FORMAT_ALONE).decompress(data[4:9] + b"\xff" * 8 + data[9:], most)
            unpacker = bz2.BZ2Decompressor() if self.method == zipfile.ZIP_BZIP2 else isal_zlib.decompressobj(-15)
            return unpacker.decompress(data, most)
        except Exception as error:  # each decompressor has its own type
            raise_if_outside(error)
            return b""


def _data_offset(header: bytes) -> int:
    _, name_length, extra_length = _LOCAL_HEADER.unpack_from(header)
    return int(_LOCAL_HEADER.size + name_length + extra_length)


def zip_members(archive: str) -> dict[str, ZipMember]:
    with open_range(archive) as file:
        try:
            with zipfile.ZipFile(file) as opened:
                entries, end = opened.infolist(), opened.start_dir
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
            raise_if_outside(error.__context__)  # zipfile blames the file for any OSError
            problem = f"expected a whole zip file ({error})"
            raise DataError(archive, problem, kind="invalid", fix="is its download complete? Fetch it again") from error
    following = dict(pairwise([*sorted({entry.header_offset for entry in entries}), end]))
    members = {
        _name(entry): ZipMember(
            entry.header_offset,
            following[entry.header_offset],
            entry.compress_size,
            entry.file_size,
            _UNREAD if entry.flag_bits & _ENCRYPTED else entry.compress_type,
            entry.CRC,
        )
        for entry in entries
        if not entry.filename.endswith(("/", "\\"))
    }
    marked = (_name(entry) for entry in entries if stat.S_ISLNK(entry.external_attr >> 16) and entry.file_size < 4096)
    links = {name: members.pop(name) for name in marked if name in members}
    targets = overlapped(lambda name: links[name].read(archive, f"{archive}/{name}"), links, archive)
    found = followed(
        archive, members, {name: to.decode(errors="replace") for name, to in zip(links, targets, strict=True)}
    )
    return members | {name: members[to] if to else ZipMember(0, 0, 0, 0, _BROKEN_LINK, 0) for name, to in found}


def _name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not (name.isascii() or entry.flag_bits & _UTF8):
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so
            name = name.encode("cp437").decode()
    return member_name(name.replace("\\", "/"))

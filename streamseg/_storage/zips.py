"""A zip file's members, each read by one request and without a shared file position."""

import io
import struct
import zipfile
from contextlib import suppress
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from isal import isal_zlib

from streamseg._errors import DataError
from streamseg._storage.ranges import open_range, read_range

MOST_MEMBER_BYTES = 4 << 30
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
        if self.size > MOST_MEMBER_BYTES:
            problem = f"it unpacks to {self.size:,} bytes, past the limit of 4 GiB"
            raise DataError(path, problem, kind="limit", fix="unpack the archive")
        if self.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            problem = "it is encrypted, or compressed by a rare method such as Deflate64"
            raise DataError(path, problem, kind="invalid", fix="unpack it")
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
        try:
            at = _data_offset(stored)
            data = stored[at : at + self.stored_size]
            if self.method == zipfile.ZIP_DEFLATED:
                data = isal_zlib.decompressobj(-15).decompress(data, self.size + 1)
            elif self.method != zipfile.ZIP_STORED:
                entry = zipfile.ZipInfo()
                entry.compress_type, entry.compress_size, entry.file_size = self.method, len(data), self.size
                data = zipfile.ZipExtFile(io.BytesIO(data), "r", entry).read(self.size)
        except Exception:  # each decompressor has its own type
            return None
        return data if len(data) == self.size and isal_zlib.crc32(data) == self.checksum else None


def _data_offset(header: bytes) -> int:
    _, name_length, extra_length = _LOCAL_HEADER.unpack_from(header)
    return int(_LOCAL_HEADER.size + name_length + extra_length)


def zip_members(archive: str) -> dict[str, ZipMember]:
    with open_range(archive) as file:
        try:
            with zipfile.ZipFile(file) as opened:
                entries, end = opened.infolist(), opened.start_dir
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
            if isinstance(error.__context__, ConnectionError):  # zipfile blames the file for any OSError
                raise error.__context__ from None
            problem = f"expected a whole zip file ({error})"
            raise DataError(archive, problem, kind="invalid", fix="is its download complete? Fetch it again") from error
    following = dict(pairwise([*sorted({entry.header_offset for entry in entries}), end]))
    return {
        _name(entry): ZipMember(
            entry.header_offset,
            following[entry.header_offset],
            entry.compress_size,
            entry.file_size,
            -1 if entry.flag_bits & _ENCRYPTED else entry.compress_type,
            entry.CRC,
        )
        for entry in entries
        if not entry.filename.endswith(("/", "\\"))
    }


def _name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not (name.isascii() or entry.flag_bits & _UTF8):
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so
            name = name.encode("cp437").decode()
    return member_name(name.replace("\\", "/"))


def member_name(written: str) -> str:
    return "/".join(part for part in written.split("/") if part not in ("", "."))

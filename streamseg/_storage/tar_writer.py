"""Writing a tar file together with its index."""

import hashlib
import shutil
import tarfile
from typing import IO

from isal import isal_zlib

from streamseg._storage.tars import INDEX_VERSION, TarIndex, TarMember, is_listed_text


class TarWriter:
    """Gathers members in `body`, so that a first one that describes them can be written ahead of them."""

    def __init__(self, body: IO[bytes]) -> None:
        self._body = body
        self._members: dict[str, TarMember] = {}
        self._texts: dict[str, str] = {}

    @property
    def size(self) -> int:
        return self._body.tell()

    def add(self, name: str, data: bytes) -> None:
        self._members[name] = _written(self._body, name, data)
        if is_listed_text(name, len(data)):
            self._texts[name] = data.decode(errors="replace")

    def digest(self) -> str:
        return hashlib.sha256(repr([tuple(member) for member in self._members.values()]).encode()).hexdigest()[:32]

    def finish(self, file: IO[bytes], first_name: str, first_data: bytes) -> TarIndex:
        members, shift = [_written(file, first_name, first_data)], file.tell()
        members += (m._replace(start=m.start + shift, data=m.data + shift) for m in self._members.values())
        self._body.seek(0)
        shutil.copyfileobj(self._body, file, 1 << 20)
        file.write(bytes(2 * tarfile.BLOCKSIZE))
        file.write(bytes(-file.tell() % tarfile.RECORDSIZE))
        return TarIndex(INDEX_VERSION, file.tell(), [first_name, *self._members], members, self._texts)


def _written(file: IO[bytes], name: str, data: bytes) -> TarMember:
    entry = tarfile.TarInfo(name)  # without a time or an owner, so the same samples give the same bytes
    entry.size = len(data)
    start, header = file.tell(), entry.tobuf(tarfile.PAX_FORMAT, "utf-8")
    file.writelines([header, data, bytes(-len(data) % tarfile.BLOCKSIZE)])
    checksum = isal_zlib.crc32(data, isal_zlib.crc32(header))
    return TarMember(start, start + len(header), len(data), len(header) + len(data), checksum)

"""A folder of checksummed entries, bounded in size, that any number of one user's processes share.

An entry's file is named by a hash, so no key can lead out of the folder. It appears by a rename, so a kill leaves
no half of one. A ledger under a file lock counts the bytes; it can only err upwards, and is recounted when full.
"""

import hashlib
import os
import re
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
from isal import isal_zlib

from streamseg._errors import warn

if sys.platform != "win32":
    import fcntl

_MAGIC = b"sscache1"
_HEADER = struct.Struct("<8s16sQI28x")  # magic, the key's hash, length, CRC-32; 64 bytes keep arrays aligned
_OWN_NAME = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{8}\.part)?")
_BLOCK = 4096
_SECONDS_BETWEEN_SWEEPS = 60
_SECONDS_IN_USE = 24 * 3600
_ENTRIES_PREPAID = 32
"""The lock takes many system calls, and each makes a worker wait for the GIL."""
_PRIVATE = 0o600
"""An entry may hold what only this user's login can fetch, or a file that only this user can read."""
_BINARY = getattr(os, "O_BINARY", 0)


class DiskCache:
    """When it is full, what was last used before this run makes way. What this run has used stays.

    An epoch visits each sample once, so evicting the least recently used would drop just what comes next.
    """

    def __init__(self, folder: str, capacity: int) -> None:
        self.folder, self.capacity = folder, capacity
        self._opened = time.time()
        self._next_sweep = 0.0
        self._has_warned = False
        self._prepaid: list[tuple[int, float]] = []
        self._ledger_path = f"{folder}/streamseg-ledger"
        with suppress(OSError):
            self._make_private()

    def __contains__(self, key: str) -> bool:
        return os.path.exists(self._path(_hashed(key)))

    def keeps(self, key: str) -> bool:
        """Whether it has the entry, which then counts as used."""
        with suppress(OSError):
            _touch(self._path(_hashed(key)))
        return key in self

    def get(self, key: str) -> memoryview | None:
        """The entry, read-only. A damaged one is removed."""
        path = self._path(name := _hashed(key))
        try:
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                data, filled = np.empty(status.st_size, np.uint8).data, 0
                while filled < len(data) and (count := file.readinto(data[filled:])):
                    filled += count
        except OSError:
            return None
        content = data[_HEADER.size : filled].toreadonly()
        is_whole = data[: _HEADER.size] == _header(name, [content])
        with suppress(OSError):
            if not is_whole:
                os.remove(path)
            elif status.st_mtime < max(self._opened, time.time() - _SECONDS_IN_USE / 2):
                _touch(path)
        return content if is_whole else None

    def put(self, key: str, parts: Sequence[Any]) -> None:
        """Store flat buffers of bytes as one entry, if there is room. A disk that fails gives one warning."""
        path, size = self._path(name := _hashed(key)), _HEADER.size + sum(map(len, parts))
        draft = f"{path}.{os.urandom(4).hex()}.part"
        try:
            is_prepaid = self._spend(_on_disk(size))
            descriptor = _create(draft, os.O_WRONLY | os.O_EXCL) if is_prepaid else self._reserve(draft, size)
            if descriptor is None:
                return
            try:
                _write(descriptor, [_header(name, parts), *parts], size)
            finally:
                os.close(descriptor)
            # Without the lock, a recount could miss it under both names.
            with suppress(FileNotFoundError), nullcontext() if is_prepaid else self._ledger():
                _touch(draft)
                os.replace(draft, path)
        except OSError as error:
            with suppress(OSError):
                os.remove(draft)
            if not self._has_warned:
                self._has_warned = True
                warn(
                    f"the cache {self.folder} cannot be written ({error.strerror}); loading goes on without it",
                    kind="notice",
                )

    def discard(self, key: str) -> None:
        with suppress(OSError):
            os.remove(self._path(_hashed(key)))

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Wait until no other process is making this entry. Where the folder cannot be written, nothing waits."""
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(_locked_file(f"{self.folder}/locks/{_hashed(key)[:2]}"))
            yield

    def _make_private(self) -> None:
        """A ledger that others can read marks a folder whose entries they can read too."""
        if os.stat(self._ledger_path).st_mode & 0o077:
            os.chmod(self._ledger_path, _PRIVATE)
            if not os.stat(self._ledger_path).st_mode & 0o077:  # else the file system has no permissions
                for _, _, path in self._entries():
                    with suppress(OSError):
                        os.chmod(path, _PRIVATE)

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name[:2]}/{name}"

    def _spend(self, needed: int) -> bool:
        """Use bytes that the ledger has counted in advance. They are granted only while no recount is near."""
        try:
            size, deadline = self._prepaid.pop()
        except IndexError:
            return False
        if size < needed or time.monotonic() > deadline:
            return False
        self._prepaid.append((size - needed, deadline))
        return True

    def _reserve(self, draft: str, size: int) -> int | None:
        needed = _on_disk(size)
        if needed > self.capacity:
            return None
        with self._ledger() as ledger:
            stored = os.read(ledger, 32).strip()
            used = int(stored) if stored.isdigit() else None
            if used is None or (used + needed > self.capacity and time.monotonic() >= self._next_sweep):
                used = self._sweep(needed)
            fits = used + needed <= self.capacity
            advance = min(_ENTRIES_PREPAID * needed, self.capacity // 1000)
            advance = advance if advance >= 2 * needed and used < 0.9 * self.capacity else 0
            os.lseek(ledger, 0, os.SEEK_SET)
            os.write(ledger, b"%32d" % (used + needed * fits + advance))
            if advance:
                self._prepaid.append((advance, time.monotonic() + 1))
            if not fits:
                return None
            descriptor = _create(draft, os.O_WRONLY | os.O_EXCL)
            try:
                os.ftruncate(descriptor, size)  # so that a recount sees its full size
            except OSError:
                os.close(descriptor)
                raise
            return descriptor

    def _sweep(self, needed: int) -> int:
        """Recount, and evict up to a tenth more than is needed. Returns the bytes in use."""
        entries = sorted(self._entries())
        used, in_use_since = sum(size for _, size, _ in entries), max(self._opened, time.time() - _SECONDS_IN_USE)
        for touched, size, path in entries if used + needed > self.capacity else ():
            if used + needed <= 0.9 * self.capacity or (touched >= in_use_since and used <= self.capacity):
                break
            with suppress(FileNotFoundError):
                os.remove(path)
            used -= size
        if used + needed > self.capacity:
            self._next_sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEPS
        return used

    def _entries(self) -> Iterator[tuple[float, int, str]]:
        """Only files that it has named itself: the folder may hold others."""
        for prefix in (name for name in os.listdir(self.folder) if re.fullmatch("[0-9a-f]{2}", name)):
            with suppress(NotADirectoryError), os.scandir(os.path.join(self.folder, prefix)) as entries:
                for entry in entries:
                    if _OWN_NAME.fullmatch(entry.name):
                        with suppress(FileNotFoundError):
                            yield entry.stat().st_mtime, _on_disk(entry.stat().st_size), entry.path

    def _ledger(self) -> AbstractContextManager[int]:
        return _locked_file(self._ledger_path)


@contextmanager
def _locked_file(path: str) -> Iterator[int]:
    descriptor = _create(path, os.O_RDWR)
    try:
        if sys.platform != "win32":
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        if sys.platform != "win32":
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a fork has copied the descriptor
        os.close(descriptor)


def _create(path: str, flags: int) -> int:
    try:
        return os.open(path, flags | os.O_CREAT | _BINARY, _PRIVATE)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        return os.open(path, flags | os.O_CREAT | _BINARY, _PRIVATE)


def _write(descriptor: int, parts: list[Any], size: int) -> None:
    for part in [b"".join(parts)] if size < 1 << 20 else parts:
        rest = memoryview(part)
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def _touch(path: str) -> None:
    os.utime(path, (now := time.time(), now))  # the file system's own clock may lag or be another machine's


def _hashed(key: str) -> str:
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _header(name: str, parts: Sequence[Any]) -> bytes:
    checksum = 0
    for part in parts:
        checksum = isal_zlib.crc32(part, checksum)
    return _HEADER.pack(_MAGIC, bytes.fromhex(name), sum(map(len, parts)), checksum)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK

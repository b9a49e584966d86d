"""Parts of a file that is local or remote, but in no archive."""

import io
import os
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, BinaryIO

from streamseg._errors import DataError
from streamseg._storage import remote
from streamseg._storage.remote import Stamp
from streamseg._storage.urls import is_url

# Without O_NONBLOCK, opening a named pipe would wait forever.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_SMALLEST_READ = 1 << 16
_LARGEST_BLIND_READ = 16 << 20
"""Up to here, a range is read without first asking for the file's size."""
_STREAMED_BLOCK, _BLOCKS_AHEAD = 4 << 20, 3


def read_range(
    path: str, start: int = 0, stop: int | None = None, is_sound: Callable[[bytes], bool] | None = None
) -> bytes:
    """Fewer bytes if the file ends before `stop`. Remote bytes that fail `is_sound` are not cached."""
    if is_url(path):
        return remote.read(path, start, stop, is_sound)
    try:
        if stop is not None and 0 <= stop - start <= _LARGEST_BLIND_READ and hasattr(os, "pread"):
            descriptor = os.open(path, _FLAGS)
            try:
                if len(data := os.pread(descriptor, stop - start, start)) == stop - start:
                    return data
            finally:
                os.close(descriptor)
        descriptor, size = _open(path)
        try:
            count = max((size if stop is None else min(stop, size)) - start, 0)
            if start:
                os.lseek(descriptor, start, os.SEEK_SET)
            data = os.read(descriptor, count)
            while len(data) < count and (rest := os.read(descriptor, count - len(data))):
                data += rest
            return data
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _unreadable(path, error) from error


def plain_stamp(path: str) -> Stamp:
    if is_url(path):
        return remote.stamp(path)
    try:
        status = os.stat(path)
    except OSError as error:
        raise _unreadable(path, error) from error
    # Unpacking and copying can restore the time of modification, but not that of the last change.
    return status.st_size, f"{status.st_mtime_ns}/{status.st_ctime_ns}"


def open_range(path: str, start: int = 0, size: int | None = None) -> BinaryIO:
    """A seekable file of `size` bytes from `start`, or of all."""
    if size is None and not is_url(path):
        try:
            return open(_open(path)[0], "rb")
        except OSError as error:
            raise _unreadable(path, error) from error
    if (size := plain_stamp(path)[0] if size is None else size) < 0:
        return io.BytesIO(read_range(path))
    return io.BufferedReader(_Window(path, start, size), _SMALLEST_READ)


@contextmanager
def open_stream(path: str, is_cached: bool = True) -> Iterator[BinaryIO]:
    """A file to be read once from its start. A remote one is fetched ahead, in large blocks."""
    if not is_url(path):
        with open_range(path) as file:
            yield file
    else:
        with closing(_blocks(path, is_cached)) as blocks:
            yield io.BufferedReader(_Joined(blocks), _SMALLEST_READ)


def _blocks(url: str, is_cached: bool) -> Generator[bytes, None, None]:
    read = partial(read_range, url, is_sound=lambda _: is_cached)
    if (size := plain_stamp(url)[0]) <= _STREAMED_BLOCK:
        yield read()
        return
    pool = ThreadPoolExecutor(_BLOCKS_AHEAD, "streamseg fetch")
    pending: deque[Future[bytes]] = deque()
    try:
        for start in range(0, size, _STREAMED_BLOCK):
            pending.append(pool.submit(read, start, start + _STREAMED_BLOCK))
            if len(pending) > _BLOCKS_AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _open(path: str) -> tuple[int, int]:
    descriptor = os.open(path, _FLAGS)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise DataError(path, "expected a file, found a folder or a device", kind="unreadable", fix="check the path")
    return descriptor, status.st_size


def _unreadable(path: str, error: OSError) -> DataError:
    cause = "it is a link to a missing file" if os.path.islink(path) and not os.path.exists(path) else error.strerror
    kind = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
    return DataError(path, f"cannot be read: {cause}", kind=kind, fix="check the path and its permissions")


class _Window(io.RawIOBase):
    def __init__(self, path: str, start: int, size: int) -> None:
        self._path, self._start, self._size, self._at = path, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError("cannot seek before the start")
        self._at = at
        return at

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, count: int) -> bytes:
        data = read_range(self._path, self._start + self._at, self._start + min(self._at + count, self._size))
        self._at += len(data)
        return data


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count

"""Parts of a file that is local or remote, but in no archive."""

import io
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, BinaryIO, TypeVar

from streamseg._errors import DataError
from streamseg._storage import remote
from streamseg._storage.faults import abandoned, raise_if_outside
from streamseg._storage.urls import is_url
from streamseg._storage.versions import Stamp
from streamseg._storage.waiting import result_of

T = TypeVar("T")
U = TypeVar("U")
# Without O_NONBLOCK, opening a named pipe would wait forever.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_SMALLEST_READ = 1 << 16
_LARGEST_BLIND_READ = 16 << 20
"""Up to here, a range is read without first asking for the file's size."""
_STREAMED_BLOCK, _BLOCKS_AHEAD = 4 << 20, 3

paths_read: ContextVar[set[str] | None] = ContextVar("paths_read", default=None)
"""While it is set, each `Reads` adds its paths, in this thread and in its `fetchers`."""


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


def plain_kind(path: str) -> str | None:
    """Whether it is a "file" or a "directory". Unlike `os.path`, it takes no failing mount for a missing file."""
    if is_url(path):
        return remote.kind(path)
    try:
        return {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}.get(stat.S_IFMT(os.stat(path).st_mode))
    except (OSError, ValueError) as error:
        raise_if_outside(error)
        return None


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
    return io.BufferedReader(_Window(lambda at, stop: read_range(path, start + at, start + stop), size), _SMALLEST_READ)


@contextmanager
def open_stream(path: str, is_cached: bool = True) -> Iterator[BinaryIO]:
    """A file to be read once from its start, which seeks only forwards. A remote one is fetched ahead, in blocks."""
    if not is_url(path) or (size := plain_stamp(path)[0]) < 0:
        with open_range(path) as file:
            yield file
        return
    read, block, end = partial(read_range, path, is_sound=lambda _: is_cached), b"", 0

    def take(at: int, stop: int) -> bytes:
        nonlocal block, end
        if at < end - len(block):
            raise ValueError("a stream cannot go back")
        while end <= at:
            end += len(block := next(blocks))
        return block[at - end + len(block) : stop - end + len(block)]

    starts = range(0, size, _STREAMED_BLOCK)
    with closing(overlapped(lambda at: read(at, at + _STREAMED_BLOCK), starts, path, _BLOCKS_AHEAD)) as blocks:
        yield io.BufferedReader(_Window(take, size), _SMALLEST_READ)


def overlapped(function: Callable[[T], U], items: Iterable[T], place: str, ahead: int = 64) -> Generator[U, None, None]:
    """`map`, with many calls at once if what they read, at `place`, is remote."""
    if not is_url(place):
        yield from map(function, items)
        return
    pending: deque[Future[U]] = deque()
    with fetchers(ahead) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield result_of(pending.popleft())
        yield from map(result_of, pending)


@contextmanager
def fetchers(count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads whose requests are given up at the end of the block."""
    stop, paths = threading.Event(), paths_read.get()
    pool = ThreadPoolExecutor(count, "streamseg fetch", lambda: (abandoned.set(stop), paths_read.set(paths)))
    try:
        yield pool
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _open(path: str) -> tuple[int, int]:
    descriptor = os.open(path, _FLAGS)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise DataError(path, "expected a file, found a folder or a device", kind="unreadable", fix="check the path")
    return descriptor, status.st_size


def _unreadable(path: str, error: OSError) -> DataError:
    error.filename = path
    raise_if_outside(error)
    cause = "it is a link to a missing file" if os.path.islink(path) and not os.path.exists(path) else error.strerror
    kind = "missing" if isinstance(error, FileNotFoundError) else "unreadable"
    return DataError(path, f"cannot be read: {cause}", kind=kind, fix="check the path and its permissions")


class _Window(io.RawIOBase):
    """A file of `size` bytes, of which `take(start, stop)` gives at least one."""

    def __init__(self, take: Callable[[int, int], bytes], size: int) -> None:
        self._take, self._size, self._at = take, size, 0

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
        return b"".join(iter(partial(self._next, self._size), b""))

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, count: int) -> bytes:
        data = self._take(self._at, min(self._at + count, self._size)) if self._at < self._size else b""
        self._at += len(data)
        return data

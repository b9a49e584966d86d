"""Files behind a URL, each in one version, through the node's cache."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from streamseg._errors import DataError, printable
from streamseg._storage import settings, urls, versions
from streamseg._storage.disk_cache import DiskCache
from streamseg._storage.faults import Missing, Passing, Refused, changed, retrying
from streamseg._storage.stores import S3, Store, Web
from streamseg._storage.transfers import MOST_HELD_BYTES
from streamseg._storage.versions import Pin, Stamp

T = TypeVar("T")
_KINDS = {"s3": S3, "s3a": S3, "http": Web, "https": Web}
_stores: dict[tuple[int, str], Store] = {}
_whole: dict[tuple[str, Stamp], bytes] = {}
"""Files from servers that send all of a file when asked for a part."""


def store(url: str) -> Store:
    key = os.getpid(), urls.origin(url)  # connections do not survive a fork
    if (known := _stores.get(key)) is None:
        import fsspec

        variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
        own = fsspec.config.conf.get(url.partition("://")[0], {})
        known = _stores[key] = _configured(*key, repr((variables, own, urls.login_of(url))))
    return known


@lru_cache(64)
def _configured(_process: int, origin: str, _configuration: str) -> Store:
    import fsspec

    protocol = origin.partition("://")[0]
    return _KINDS.get(protocol, Store)(origin, fsspec.config.conf.get(protocol, {}))


def forget(url: str) -> None:
    """Look afresh at the files of `url`, and at the settings of its store."""
    _stores.pop((os.getpid(), urls.origin(url)), None)
    versions.renew(url)


def ask(url: str, request: Callable[[Store, float], T]) -> T:
    try:
        return retrying(url, lambda seconds: request(store(url), seconds))
    except Refused as error:
        if re.search("expired|bad request", str(error), re.IGNORECASE):  # the next attempt reads new credentials
            _stores.clear()
            _configured.cache_clear()
        raise


def write(url: str, method: str, *arguments: Any) -> None:
    """Call a method of fsspec that makes the file `url`."""
    try:
        ask(url, lambda store, _: store.call(url, method, *arguments))
    except Missing:
        raise Refused(printable(f"{url}: cannot be written: there is no such bucket or folder")) from None
    versions.pins.pop(url, None)


def _pinned(url: str) -> Pin:
    return versions.pinned(url) or versions.pin(url, ask(url, lambda store, seconds: store.info(url, seconds)))


def kind(url: str) -> str | None:
    """Whether it is a "file" or a "directory". On S3, an empty object may stand for the folder of its name."""
    try:
        known = _pinned(url).stamp
    except Missing:
        return None
    if known and known[0] == 0 and isinstance(store(url), S3):
        return "directory" if ask(url, lambda store, seconds: store.page(url, False, None, seconds))[0] else "file"
    return "file" if known else "directory"


def stamp(url: str) -> Stamp:
    if (known := _pinned(url).stamp) is None:
        raise Missing(url, "expected a file, found a folder", kind="unreadable", fix="check the URL")
    return known


def names(folder: str, is_deep: bool) -> list[str]:
    """What is in `folder`, or all the files below it, as relative paths."""
    if folder.startswith(urls.HTTP):
        problem = "HTTP cannot list a folder"
        raise DataError(folder, problem, kind="invalid", fix="give the URL of a zip file or of shards, or use S3")
    entries, token = ask(folder, lambda store, seconds: store.page(folder, is_deep, None, seconds))
    while token:
        more, token = ask(folder, lambda store, seconds: store.page(folder, is_deep, token, seconds))  # noqa: B023
        entries += more
    if not (entries or is_deep or kind(folder)):
        raise Missing(folder, "cannot be listed: there is no such folder", kind="missing", fix="check the URL")
    result: dict[str, None] = {}
    for details in entries:
        name, is_file = details["name"], details.get("type") != "directory" and not details["name"].endswith("/")
        if name and is_file:
            versions.pin(f"{folder}/{name}", details, folder)
        if is_file or not is_deep:
            result[name.rstrip("/")] = None
    return list(filter(None, result))


def read(url: str, start: int = 0, stop: int | None = None, is_sound: Callable[[bytes], bool] | None = None) -> bytes:
    """All of the file, or the part of a range that it has. Bytes that fail `is_sound` are returned, but not cached."""
    known = _pinned(url)
    size, _ = file = known.stamp or stamp(url)
    stop = stop if size < 0 else size if stop is None else min(stop, size)
    if stop is not None and stop <= start:
        return b""
    if whole := _whole.get((url, file)):
        return whole[start:stop]
    cache, key = _byte_cache(settings.cache_folder(), settings.cache_bytes()), f"2\0{url}\0{file}\0{start}\0{stop}"
    if cache.capacity and (kept := cache.get(key)) is not None:
        return bytes(kept)

    def part(store: Store, seconds: float) -> bytes:
        at = start + len(data)
        answer = store.read(url, None if stop is None or size < 0 or stop - at == size else (at, stop), size, seconds)
        if not versions.is_pinned_version(known, answer.size, answer.details):
            raise changed(url)
        is_whole = answer.start == 0 and max(size, answer.size) in (-1, len(answer.data))
        if is_whole and (at or stop not in (None, size)):
            if sum(map(len, list(_whole.values()))) + len(answer.data) > MOST_HELD_BYTES:
                raise Refused(printable(f"{url}: its server ignores Range requests, and over 1 GiB would be held"))
            _whole[url, file] = answer.data
        is_next = answer.start == at and answer.data and (answer.size >= 0 or at + len(answer.data) == stop)
        if not (is_whole or is_next):
            raise Passing(f"{len(answer.data)} bytes from {answer.start} came in place of bytes {at} to {stop}")
        return answer.data[at - answer.start : stop and stop - answer.start]

    data = b""
    data += ask(url, part)
    while size >= 0 and start + len(data) < (stop or 0):  # a server may send less than was asked for
        data += ask(url, part)
    if cache.capacity and (is_sound is None or is_sound(data)):
        cache.put(key, [data])
    return data


@lru_cache(8)
def _byte_cache(folder: str, capacity: int) -> DiskCache:
    return DiskCache(os.path.join(folder, "bytes"), capacity)

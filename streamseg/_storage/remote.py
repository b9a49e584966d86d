"""Files behind an fsspec URL."""

import base64
import os
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import quote

from streamseg._errors import DataError, missing_extra
from streamseg._storage import direct, settings, urls
from streamseg._storage.disk_cache import DiskCache
from streamseg._storage.retries import Missing, retrying

T = TypeVar("T")
Stamp = tuple[int, str]
"""A file's size, and a text that changes when its content does."""

_VERSION_FIELDS = ("ETag", "etag", "generation", "md5Hash", "blob_id", "sha", "mtime", "Last-Modified", "created")
_THIS_RUN = os.urandom(8).hex()
_SLOWEST_BYTES_PER_SECOND = 200_000
_SECONDS_OF_SILENCE = 30
_SIGNATURE_SECONDS = 600
_MOST_DIRECT_FAILURES, _DIRECT_PAUSE_SECONDS = 16, 60
_MOST_HELD_BYTES = 1 << 30


class Store:
    """One bucket or host, in one process."""

    def __init__(self, origin: str) -> None:
        import fsspec

        self.origin, self.configuration = origin, _configuration(origin)
        protocol, login = origin.partition("://")[0], urls.login_of(origin)
        self._is_http, self._is_s3 = origin.startswith(urls.HTTP), protocol in ("s3", "s3a")
        self._headers: dict[str, str] = {}
        try:
            kind = fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            if not (self._is_s3 or self._is_http):
                raise
            library, extra = ("s3fs", "s3") if self._is_s3 else ("fsspec[http]", "http")
            raise ImportError(f"{protocol}:// needs {library}; {missing_extra(library, extra)}") from error
        own = fsspec.config.conf.get(protocol, {})
        options = kind._get_kwargs_from_urls(urls.unmarked(origin))
        if self._is_s3:
            # Retries are ours, which keep to a time limit.
            defaults = {"retries": {"max_attempts": 0}, "signature_version": "s3v4", "max_pool_connections": 64}
            options["config_kwargs"] = defaults | own.get("config_kwargs", {})
            options |= {"key": login[0], "secret": login[1]} if login else {}
        elif self._is_http:
            self._headers = (
                {"Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"} if login else {}
            )
            options |= {"encoded": True, "headers": own.get("headers", {}) | self._headers}
        elif login:
            options |= {"username": login[0], "password": login[1]}
        self.files = kind(**options, skip_instance_cache=True, use_listings_cache=False)
        if self._is_s3:
            self.files.retries = 1
        self._may_go_direct = self._is_s3 or (self._is_http and not own)
        self._direct_failures, self._direct_from = 0, 0.0
        self._signed = lru_cache(4096)(self._sign)

    def name(self, url: str) -> str:
        """What its library calls the file."""
        if not self._is_http:
            return url
        query = urls.queries.get(self.origin)
        path = quote(url[len(self.origin) :], safe="/~!$&'()*+,;=:@", errors="surrogateescape")
        return urls.unmarked(self.origin) + path + (f"?{query}" if query else "")

    def call(self, method: str, url: str, seconds: float | None, **options: Any) -> Any:
        limit = {"timeout": seconds} if self.files.async_impl else {}
        return getattr(self.files, method)(self.name(url), **options, **limit)

    def read(self, url: str, start: int, stop: int | None, size: int, seconds: float) -> bytes:
        """`stop=None` reads it all."""
        goes_direct = self._may_go_direct and time.monotonic() >= self._direct_from
        if goes_direct:
            address = self._signed(url, time.time() // _SIGNATURE_SECONDS) if self._is_s3 else self.name(url)
            span = None if stop is None else (start, stop)
            if (data := direct.get(address, self._headers, span, min(seconds, _SECONDS_OF_SILENCE))) is not None:
                self._direct_failures = 0
                return data
        seconds = min(seconds, _SECONDS_OF_SILENCE) + ((stop or size) - start) / _SLOWEST_BYTES_PER_SECOND
        data = bytes(self.call("cat_file", url, seconds, **({} if stop is None else {"start": start, "end": stop})))
        self._direct_failures += goes_direct
        if self._direct_failures >= _MOST_DIRECT_FAILURES:
            self._direct_failures, self._direct_from = 0, time.monotonic() + _DIRECT_PAUSE_SECONDS
        return data

    def _sign(self, url: str, _period: float) -> str:
        return str(self.files.sign(url, expiration=2 * _SIGNATURE_SECONDS))


_stores: dict[tuple[int, str], Store] = {}
_caches: dict[tuple[str, int], DiskCache] = {}
_stamps: dict[str, Stamp] = {}
"""As of the last listing, so that an epoch need not ask for each file again."""
_whole: dict[tuple[str, Stamp], bytes] = {}
"""Files from servers that send all of a file when asked for a part."""


def store(url: str) -> Store:
    key = os.getpid(), urls.origin(url)  # connections do not survive a fork
    return _stores.get(key) or _stores.setdefault(key, Store(key[1]))


def ask(url: str, request: Callable[[Store, float], T], action: str = "read") -> T:
    return retrying(url, lambda seconds: request(store(url), seconds), action)


def forget(url: str) -> None:
    """Look afresh at `url`, at any archive that it lies in, and at the settings of its store."""
    key = os.getpid(), urls.origin(url)
    if key in _stores and _stores[key].configuration != _configuration(key[1]):
        del _stores[key]
    while len(url) > len(key[1]):
        _stamps.pop(url, None)
        url = url.rpartition("/")[0]


def forget_stamps(files: Iterable[str]) -> None:
    for url in files:
        _stamps.pop(url, None)


def _configuration(origin: str) -> str:
    import fsspec

    variables = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return repr((variables, fsspec.config.conf.get(origin.partition("://")[0]), urls.login_of(origin)))


def kind(url: str) -> str | None:
    """Asks whether it is a "file" or a "directory"."""
    try:
        details = ask(url, lambda store, seconds: store.call("info", url, seconds))
    except Missing:
        _stamps.pop(url, None)
        return None
    if details["type"] != "directory":
        _stamps[url] = _stamp_of(details)
    return "directory" if details["type"] == "directory" else "file"


def stamp(url: str) -> Stamp:
    if (known := _stamps.get(url)) is None and (found := kind(url)) != "file":
        problem = "expected a file, found a folder" if found else "cannot be read: there is no such file"
        raise Missing(url, problem, kind="unreadable" if found else "missing", fix="check the URL")
    return known or _stamps[url]


def _stamp_of(details: dict[str, Any]) -> Stamp:
    version = next((str(details[field]).strip('"') for field in _VERSION_FIELDS if details.get(field)), _THIS_RUN)
    return -1 if details.get("size") is None else int(details["size"]), version


def names(folder: str, is_deep: bool) -> list[str]:
    """What is in `folder`, or all the files below it, as relative paths."""
    if folder.startswith(urls.HTTP):
        problem = "HTTP cannot list a folder"
        raise DataError(folder, problem, kind="invalid", fix="give the URL of a zip file or of shards, or use S3")
    try:
        found = ask(folder, lambda store, _: store.call("find" if is_deep else "ls", folder, None, detail=True))
    except Missing:
        problem = "cannot be listed: there is no such folder"
        raise Missing(folder, problem, kind="missing", fix="check the URL") from None
    prefix, result = store(folder).files._strip_protocol(folder).rstrip("/") + "/", []
    for details in found.values() if is_deep else found:
        name = details["name"].rstrip("/")[len(prefix) :] if details["name"].startswith(prefix) else ""
        is_file = details["type"] != "directory" and not details["name"].endswith("/")  # not a folder's marker
        if name and is_file:
            _stamps[f"{folder}/{name}"] = _stamp_of(details)
        if name and (is_file or not is_deep):
            result.append(name)
    return list(dict.fromkeys(result))


def read(url: str, start: int = 0, stop: int | None = None, is_sound: Callable[[bytes], bool] | None = None) -> bytes:
    """All of the file, or the part of a range that it has, through the node's cache.

    Bytes that fail `is_sound` are returned, but never cached.
    """
    size, version = known = stamp(url)
    stop = stop if stop is None or size < 0 else min(stop, size)
    if stop is not None and stop <= start:
        return b""
    if whole := _whole.get((url, known)):
        return whole[start:stop]
    cache, key = _byte_cache(), f"{url}\0{size}\0{version}\0{start}\0{stop}"
    if cache.capacity and (kept := cache.get(key)) is not None:
        return bytes(kept)
    data = ask(url, lambda store, seconds: store.read(url, start, stop, size, seconds))
    if stop is not None and len(data) > stop - start:
        if sum(map(len, list(_whole.values()))) + len(data) > _MOST_HELD_BYTES:
            problem = "its server ignores Range requests, and over 1 GiB would be held"
            raise DataError(url, problem, kind="invalid", fix="download the file")
        _whole[url, known], data = data, data[start:stop]
    if len(data) != (size if stop is None else stop) - start:
        _stamps.pop(url, None)  # it has changed since it was listed
    elif is_sound is None or is_sound(data):
        cache.put(key, [data])
    return data


def _byte_cache() -> DiskCache:
    key = settings.cache_folder(), settings.cache_bytes()
    return _caches.get(key) or _caches.setdefault(key, DiskCache(os.path.join(key[0], "bytes"), key[1]))

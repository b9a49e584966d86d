"""One class for each way to reach a bucket or a host. Each method is one attempt, which may take `seconds`."""

import base64
import errno
import time
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from streamseg._errors import optional_library
from streamseg._storage import urls
from streamseg._storage.faults import Missing, Passing, Refused, failure
from streamseg._storage.transfers import MOST_HELD_BYTES, SECONDS_OF_SILENCE, Answer, Unreached, transfer

Span = tuple[int, int] | None
Page = tuple[list[dict[str, Any]], str | None]
"""What fsspec's `info` gives for each entry, and the next page's token."""

_LASTING_KINDS = (PermissionError, IsADirectoryError, ValueError, TypeError, NotImplementedError)
_LASTING_NAMES = ("Credential", "Certificate", "ParamValidation", "Authentication", "ProfileNotFound", "Token")
_PASSING_NAMES = ("Connect", "Timeout", "Disconnected", "Payload")
_A_PAGE = "a web page came in place of the file, as from a login or a proxy"
_SLOWEST_BYTES_PER_SECOND = 20_000
_SIGNATURE_SECONDS, _UNSIGNED_SECONDS = 600, 10


class Store:
    """Any store that fsspec knows. `own` is its part of fsspec's configuration."""

    def __init__(self, origin: str, own: dict[str, Any]) -> None:
        self._origin, self._own, self._login = origin, own, urls.login_of(origin)

    @cached_property
    def files(self) -> Any:
        import fsspec

        kind = fsspec.get_filesystem_class(self._origin.partition("://")[0])
        files = kind(**kind._get_kwargs_from_urls(self._origin) | self._options(), skip_instance_cache=True)
        files.dircache.use_listings_cache = False  # as an option, SFTP would pass it on to its library
        return files

    def _options(self) -> dict[str, Any]:
        return dict(zip(("username", "password"), self._login or (), strict=False))

    def call(self, url: str, method: str, *arguments: Any, seconds: float | None = None, **options: Any) -> Any:
        """A method of its library, whose errors become ours."""
        try:
            limit = {"timeout": seconds} if self.files.async_impl else {}
            return getattr(self.files, method)(*arguments, **options, **limit)
        except ImportError:
            raise
        except Exception as error:  # each store's library has its own types
            ours = _translated(url, error)
        raise ours  # outside the block, as `error` may quote credentials

    def info(self, url: str, seconds: float) -> dict[str, Any]:
        return dict(self.call(url, "info", urls.address(url), seconds=seconds))

    def page(self, folder: str, is_deep: bool, token: str | None, seconds: float) -> Page:
        """Its names are relative to `folder`."""
        found = self.call(folder, "find" if is_deep else "ls", folder, detail=True)
        prefix, entries = self.files._strip_protocol(folder).rstrip("/") + "/", found.values() if is_deep else found
        return [one | {"name": one["name"][len(prefix) :]} for one in entries if one["name"].startswith(prefix)], None

    def read(self, url: str, span: Span, size: int, seconds: float) -> Answer:
        """fsspec does not say which version it read, so the store is asked afterwards."""
        start, stop = span or (0, size)
        seconds = min(seconds, SECONDS_OF_SILENCE) + (stop - start) / _SLOWEST_BYTES_PER_SECOND
        part = {"start": start, "end": stop} if size >= 0 else {}
        data = bytes(self.call(url, "cat_file", urls.address(url), seconds=seconds, **part))
        details = Store.info(self, url, seconds)
        if size >= 0 and details.get("size") == size and len(data) not in (stop - start, size):
            raise Passing(f"{len(data)} bytes came in place of {stop - start}")
        now = -1 if details.get("size") is None else details["size"]
        return Answer(data, 0 if len(data) > stop - start else start, now, details)


class Web(Store):
    def _options(self) -> dict[str, Any]:
        basic = self._login and base64.b64encode(":".join(self._login).encode()).decode()
        headers = self._own.get("headers", {}) | ({"Authorization": f"Basic {basic}"} if basic else {})
        return {"encoded": True, "headers": headers}

    def _ask(self, url: str, span: Span, seconds: float, most: int | None) -> Answer:
        headers = [f"{name}: {value}" for name, value in self._options()["headers"].items()]
        answer = transfer(url, urls.address(url), headers + _ranged(span), seconds, most, False)
        if answer.is_page and answer.data and not url.lower().endswith((".html", ".htm")):
            raise Passing(_A_PAGE) if most else failure(url, 403, _A_PAGE)  # some send one for any unknown name
        return answer

    def info(self, url: str, seconds: float) -> dict[str, Any]:
        if self._own.keys() - {"headers"}:  # options that only fsspec's own client understands
            return super().info(url, seconds)
        answer = None
        with suppress(Missing, Refused):  # a signature is for one method, and some servers know no HEAD
            answer = self._ask(url, None, seconds, 0)
        if answer is None or answer.size < 0 or answer.is_page:
            answer = self._ask(url, (0, 1024), seconds, None)
        return answer.details | {"size": answer.size}

    def read(self, url: str, span: Span, size: int, seconds: float) -> Answer:
        if self._own.keys() - {"headers"}:
            return super().read(url, span, size, seconds)
        return self._ask(url, span, seconds, MOST_HELD_BYTES + (span[1] - span[0] if span else max(size, 0)))


class S3(Store):
    """s3fs takes milliseconds of CPU for a request. So it only signs a read's URL, unless such URLs do not work."""

    def __init__(self, origin: str, own: dict[str, Any]) -> None:
        optional_library("s3fs", "s3", "s3://")
        super().__init__(origin, own)
        self.files.retries = 1  # ours keep to a time limit
        self._signed = lru_cache(4096)(lambda url, _: self.call(url, "sign", url, expiration=2 * _SIGNATURE_SECONDS))
        self._signs_from = float("inf") if "proxies" in own.get("config_kwargs", {}) else 0.0

    def _options(self) -> dict[str, Any]:
        defaults = {"retries": {"max_attempts": 0}, "signature_version": "s3v4", "max_pool_connections": 64}
        login = dict(zip(("key", "secret"), self._login or (), strict=False))
        return {"config_kwargs": defaults | self._own.get("config_kwargs", {}), **login}

    def page(self, folder: str, is_deep: bool, token: str | None, seconds: float) -> Page:
        bucket, _, prefix = f"{folder}/".partition("://")[2].partition("/")
        query = {"Bucket": bucket, "Prefix": prefix, **self.files.req_kw} | ({} if is_deep else {"Delimiter": "/"})
        query |= {"ContinuationToken": token} if token else {}
        found = self.call(folder, "call_s3", "list_objects_v2", seconds=seconds, **query)
        entries = [
            {"name": (one.get("Key") or one["Prefix"])[len(prefix) :], "size": one.get("Size"), "ETag": one.get("ETag")}
            for one in (*found.get("Contents", ()), *found.get("CommonPrefixes", ()))
        ]
        return entries, found["NextContinuationToken"] if found["IsTruncated"] else None

    def read(self, url: str, span: Span, size: int, seconds: float) -> Answer:
        if time.monotonic() < self._signs_from:
            return super().read(url, span, size, seconds)
        try:
            address = self._signed(url, time.time() // _SIGNATURE_SECONDS)
            answer = transfer(url, address, _ranged(span), seconds, MOST_HELD_BYTES + size, True)
        except (Refused, Unreached):  # s3fs renews tokens, finds a bucket's region, and knows all of its own options
            answer = super().read(url, span, size, seconds)
            self._signed.cache_clear()
            self._signs_from = time.monotonic() + _UNSIGNED_SECONDS
        if answer.is_page and not answer.details["ETag"]:
            raise Passing(_A_PAGE)
        return answer


def _ranged(span: Span) -> list[str]:
    return [f"Range: bytes={span[0]}-{span[1] - 1}"] if span else []


def _translated(url: str, error: Exception) -> Exception:
    cause = error.__cause__ or error  # fsspec reports every failure to reach an HTTP server as a missing file
    name, status = type(cause).__name__, getattr(cause, "status", None)
    if not isinstance(status, int):
        is_lasting = isinstance(error, _LASTING_KINDS) or getattr(error, "errno", None) == errno.EINVAL
        if any(part in name for part in _LASTING_NAMES):
            status = 403
        elif any(part in name for part in _PASSING_NAMES):
            status = 503
        else:
            status = 404 if isinstance(error, FileNotFoundError | NotADirectoryError) else 403 if is_lasting else 503
    answer = getattr(cause, "response", None)
    headers = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {}) if isinstance(answer, dict) else {}  # botocore
    pause = headers.get("retry-after", "")
    return failure(url, status, f"{name}: {cause}", int(pause) if pause.isdecimal() else 0)

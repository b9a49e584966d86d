"""HTTP requests through libcurl, which keeps connections, follows redirects and reads the proxy variables."""

import os
import re
import ssl
from collections import defaultdict
from functools import cache, partial
from typing import Any, NamedTuple, cast

from streamseg._errors import optional_library
from streamseg._storage.faults import Passing, Refused, failure, is_abandoned

MOST_HELD_BYTES = 1 << 30
"""Of answers whose size was not asked for."""
SECONDS_OF_SILENCE = 30
_SLOWEST_BYTES_PER_SECOND = 1000
_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype html|!--|html|head|body|meta|script|title)", re.IGNORECASE)
_FIELD = re.compile(r"\n(content-[a-z]+|etag|last-modified):(.*)", re.IGNORECASE)
_RANGE = re.compile(r"bytes (\d+)-\d+/(\d*)")
_idle: defaultdict[int, list[Any]] = defaultdict(list)
"""Handles by process, since a forked child must neither use nor close its parent's connections."""


class Answer(NamedTuple):
    """`data` lies at `start` in a file of `size` bytes, or -1 if unknown. `details` has the marks of its version."""

    data: bytes
    start: int
    size: int
    details: dict[str, Any]
    is_page: bool = False
    """Whether it looks like a login or an error page."""


class Unreached(Passing):
    """No connection was made."""


def transfer(url: str, address: str, headers: list[str], seconds: float, most: int | None, is_s3: bool) -> Answer:
    """Ask `address` for at most `most` bytes: with 0 only for the headers, and with None for the first that come."""
    pycurl = optional_library("pycurl", "s3" if is_s3 else "http", url)
    idle, parts, lines = _idle[os.getpid()], list[bytes](), list[bytes]()
    try:
        curl = idle.pop()
    except IndexError:
        curl = _new_handle(pycurl)
    curl.setopt(pycurl.CAINFO, (is_s3 and os.getenv("AWS_CA_BUNDLE")) or os.getenv("SSL_CERT_FILE") or _certificates())
    curl.setopt(pycurl.URL, address)
    curl.setopt(pycurl.HTTPHEADER, ["Accept: */*", *headers])  # an empty list would keep the last request's headers
    curl.setopt(pycurl.NOBODY if most == 0 else pycurl.HTTPGET, True)
    curl.setopt(pycurl.HTTP_CONTENT_DECODING, not is_s3)  # an object is its stored bytes, whatever its headers say
    curl.setopt(pycurl.MAXFILESIZE_LARGE, most or 0)
    curl.setopt(pycurl.CONNECTTIMEOUT, patience := round(min(seconds, SECONDS_OF_SILENCE)))
    curl.setopt(pycurl.LOW_SPEED_TIME, patience)
    curl.setopt(pycurl.HEADERFUNCTION, lines.append)
    curl.setopt(pycurl.WRITEFUNCTION, parts.append if most is not None else partial(_take_one, parts))
    code, message = 0, ""
    try:
        curl.perform()
    except pycurl.error as error:
        code, message = cast(tuple[int, str], error.args)
    status, pause, data = curl.getinfo(pycurl.RESPONSE_CODE), curl.getinfo(pycurl.RETRY_AFTER), b"".join(parts)
    parts.clear()
    idle.append(curl)
    if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
        fix = "name its issuer in SSL_CERT_FILE, or for S3 in AWS_CA_BUNDLE"
        raise Refused(f"{url}: its server's certificate is not trusted ({message}); {fix}")
    if code == pycurl.E_FILESIZE_EXCEEDED:
        raise Refused(f"{url}: its server ignores Range requests or gives no size, and sends over 1 GiB; download it")
    if code in (pycurl.E_TOO_MANY_REDIRECTS, pycurl.E_UNSUPPORTED_PROTOCOL, pycurl.E_URL_MALFORMAT):
        raise failure(url, 400, message)
    if code and not (most is None and code == pycurl.E_WRITE_ERROR):
        raise (Passing if status else Unreached)(message)
    if status not in (200, 203, 206):
        reason = found[1].decode() if (found := re.search(rb"<Code>(\w+)</Code>", data[:4096])) else ""
        meant = {"RequestTimeout": 408, "NoSuchBucket": 400}.get(reason, status)
        raise failure(url, meant, f"status {status} {reason}".strip(), max(pause, 0))
    return _answer(status, b"".join(lines), data, is_whole=bool(most))


def _take_one(parts: list[bytes], part: bytes) -> int:
    parts.append(part)
    return 0  # which ends the transfer


def _answer(status: int, head: bytes, data: bytes, is_whole: bool) -> Answer:
    last = head[max(head.rfind(b"\nHTTP/"), 0) :].decode("latin-1")  # after any redirects
    fields = {name.lower(): value.strip() for name, value in _FIELD.findall(last)}
    length, is_encoded = fields.get("content-length", ""), fields.get("content-encoding", "identity") != "identity"
    start, size = 0, int(length) if length.isdecimal() and not is_encoded else -1
    if status == 206:
        if not (span := _RANGE.match(fields.get("content-range", ""))):
            raise Passing("a part of the file came without its range")
        start, size = int(span[1]), -1 if is_encoded else int(span[2] or -1)
    details = {"ETag": fields.get("etag"), "Last-Modified": fields.get("last-modified")}
    kind = fields.get("content-type", "")
    is_page = (not kind or "html" in kind) and _PAGE.match(data) is not None if data or is_whole else "html" in kind
    return Answer(data, start, size, details, is_page and start == 0)


def _new_handle(pycurl: Any) -> Any:
    curl = pycurl.Curl()
    for name, value in {
        "USERAGENT": "streamseg",
        "ACCEPT_ENCODING": "identity",  # a range counts the bytes as they are encoded
        "PROTOCOLS": pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
        "FOLLOWLOCATION": True,
        "COOKIEFILE": "",  # a redirect may set a cookie that its target needs
        "NOSIGNAL": True,
        "BUFFERSIZE": 1 << 18,
        "LOW_SPEED_LIMIT": _SLOWEST_BYTES_PER_SECOND,
        "NOPROGRESS": False,
        "XFERINFOFUNCTION": lambda *_: is_abandoned(),  # at least once a second, which also lets Ctrl-C through
    }.items():
        curl.setopt(getattr(pycurl, name), value)
    if folder := os.environ.get("SSL_CERT_DIR"):
        curl.setopt(pycurl.CAPATH, folder)
    return curl


@cache
def _certificates() -> str:
    import certifi

    system = ssl.get_default_verify_paths().openssl_cafile
    return system if os.path.exists(system) else certifi.where()

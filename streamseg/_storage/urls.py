"""URLs in one plain form. Credentials are taken out at the door, so no path, message or cache key can show them."""

import hashlib
import os
import pickle
import posixpath
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import cloudpickle

from streamseg._storage import versions

HTTP = ("http://", "https://")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_CACHING_LINKS = re.compile(r"(?:simple|file|block)cache(?:://)?::")
_ARCHIVE_LINK = re.compile(r"(zip|tar)(?:://(.*?))?::(.*)", re.DOTALL)
_QUERY_MARK = re.compile(r"query-[0-9a-f]{16}")
_NO_LOGINS = ("abfs", "abfss", "wasb", "wasbs", "az", "hf", "memory")  # there, "@" means something else
_SLASH = "\N{FULLWIDTH PERCENT SIGN}2F"
"""Stands for %2F, which a server may tell from both "/" and a name that holds these three characters."""

logins: dict[str, str] = {}
"""`user:password` by origin."""
queries: dict[str, str] = {}
"""A query, which may be a signature, by the marked origin that stands for it."""


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def origin(url: str) -> str:
    """The protocol with the host or the bucket."""
    return "/".join(url.split("/", 3)[:3])


def normpath(path: str) -> str:
    if not is_url(path):
        return os.path.normpath(path)
    head = origin(path)
    return head + posixpath.normpath("/" + path[len(head) :].lstrip("/")).rstrip("/")


def plain(written: str) -> str:
    """An absolute path, or a URL without credentials. `zip://inner::outer` becomes `outer/inner`."""
    while link := _CACHING_LINKS.match(written):  # remote bytes are cached anyway
        written = written[link.end() :]
    if link := _ARCHIVE_LINK.fullmatch(written):
        archive = plain(link[3])
        if not archive.lower().endswith(f".{link[1]}"):
            raise ValueError(f"{archive} is opened as a {link[1]} file only if its name ends in .{link[1]}")
        return normpath(f"{archive}/{link[2] or ''}")
    if not is_url(written) or written.startswith(("file://", "local://")):
        return os.path.abspath(os.path.expanduser(re.sub("^(file|local)://", "", written)))
    protocol, _, rest = written.partition("://")
    protocol, query = protocol.lower(), ""
    if f"{protocol}://" in HTTP:
        rest, _, query = rest.partition("#")[0].partition("?")
    # A secret key may hold a slash, so the login ends at the first "@" that follows "user:".
    found = re.match(r"(?:([^/]*)|([^/:@\[]*:(?!\d*/)[^@]*))@", rest)
    login = "" if found is None or protocol in _NO_LOGINS else found[0][:-1]
    if login and not _QUERY_MARK.fullmatch(login):
        rest = rest[len(login) + 1 :]
        logins[origin(f"{protocol}://{rest}")] = login
    if query:
        rest = f"query-{hashlib.sha256(query.encode()).hexdigest()[:16]}@{rest}"
        queries[origin(f"{protocol}://{rest}")] = query
    if f"{protocol}://" in HTTP:
        rest = unquote(re.sub("%2[fF]", _SLASH, rest))
    return normpath(f"{protocol}://{rest}")


def address(url: str) -> str:
    """What its store calls the file."""
    if not url.startswith(HTTP):
        return url
    head = origin(url)
    path = quote(url[len(head) :], safe="/~!$&'()*+,;=:@", errors="surrogateescape").replace(quote(_SLASH), "%2F")
    return unmarked(head) + path + (f"?{queries[head]}" if head in queries else "")


def unmarked(url: str) -> str:
    return re.sub(f"://{_QUERY_MARK.pattern}@", "://", url, count=1)


def login_of(url: str) -> tuple[str, str] | None:
    if (login := logins.get(origin(unmarked(url)))) is None:
        return None
    user, _, password = login.partition(":")
    return unquote(user), unquote(password)


def scrubbed(message: str) -> str:
    """A library's message without the credentials that it may quote."""
    message = re.sub(r"(://[^\s'\"?]*)\?[^\s'\"]*", r"\1", message)
    for login in logins.values():
        for secret in (login, *login.split(":", 1)):
            for form in {secret, unquote(secret)} - {""}:
                message = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "***", message)
    return message


def credentials(used_in: bytes | None = None) -> Any:
    """For another process to `adopt`, with fsspec's options and the files' versions: all, or what a pickle names."""
    from fsspec.config import conf

    def needed(table: dict[str, Any]) -> dict[str, Any]:
        hosts = {at for at in set(map(origin, table)) if used_in is None or at.split("://")[-1].encode() in used_in}
        return {at: value for at, value in table.items() if origin(at) in hosts}

    options = {}
    for protocol in [name for name in conf if used_in is None or f"{name}://".encode() in used_in]:
        with suppress(TypeError, pickle.PicklingError):  # an open session stays here, where most reads are made
            options[protocol] = cloudpickle.dumps(conf[protocol])
    return needed(logins), needed(queries), options, needed(versions.handed_over(is_all=used_in is not None))


def adopt(given: Any) -> None:
    from fsspec.config import conf

    logins.update(given[0])
    queries.update(given[1])
    conf.update({protocol: pickle.loads(options) for protocol, options in given[2].items()})
    versions.take_over(given[3])

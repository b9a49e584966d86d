"""The version in which each remote file is read: the first that was seen since a source was last made from it."""

import itertools
import os
from datetime import datetime
from typing import Any, NamedTuple

Stamp = tuple[int, str]
"""A file's size, and a text that changes when its content does."""

LARGEST_FETCHED = 32 << 20
"""A larger file may be read a window at a time, by the worker that needs it."""
_FIELDS = ("ETag", "etag", "generation", "md5Hash", "blob_id", "sha", "mtime", "Last-Modified", "created")
_THIS_RUN = os.urandom(8).hex()


class Pin(NamedTuple):
    """`stamp` is None for a folder. `field` is the store's name for the version, and `listing` where it was found."""

    stamp: Stamp | None
    field: str
    listing: str | None
    time: int


pins: dict[str, Pin] = {}
_renewed = {"": 0}
"""When a source was last made from each URL, and under "" from any."""
_clock = itertools.count(1)


def renew(url: str) -> None:
    """Look afresh at `url`, at what lies below it, and at any archive that it lies in."""
    _renewed[url] = _renewed[""] = next(_clock)
    while "/" in url:
        pins.pop(url, None)
        url = url.rpartition("/")[0]


def _renewed_at(url: str) -> int:
    latest = 0
    while url:
        latest, url = max(latest, _renewed.get(url, 0)), url.rpartition("/")[0]
    return latest


def pinned(url: str) -> Pin | None:
    """A listed file waits for its own folder's renewal, or a second split would cost a request for each file."""
    if (known := pins.get(url)) is None:
        return None
    return known if (_renewed.get(known.listing, 0) if known.listing else _renewed_at(url)) < known.time else None


def pin(url: str, details: dict[str, Any], listing: str | None = None) -> Pin:
    """From what fsspec's `info` gives. A file without a version counts as new for each source."""
    field, now = next(filter(details.get, _FIELDS), ""), next(_clock)
    size = -1 if details.get("size") is None else int(details["size"])
    stamp = size, _text(details[field]) if field else f"{_THIS_RUN}/{_renewed['']}"
    pins[url] = result = Pin(None if details.get("type") == "directory" else stamp, field, listing, now)
    return result


def is_pinned_version(known: Pin, size: int, details: dict[str, Any]) -> bool:
    assert known.stamp is not None
    has_size = size == known.stamp[0] or min(size, known.stamp[0]) < 0
    return has_size and (not details.get(known.field) or _text(details[known.field]) == known.stamp[1])


def _text(value: object) -> str:
    return str(value.timestamp() if isinstance(value, datetime) else value).strip('"')


def handed_over(is_all: bool) -> dict[str, Pin]:
    """For another process: all, or those of the files that are not fetched for it."""
    wanted = (url for url, known in list(pins.items()) if is_all or (known.stamp or (0,))[0] > LARGEST_FETCHED)
    return {url: known for url in wanted if (known := pinned(url))}


def take_over(given: dict[str, Pin]) -> None:
    now = next(_clock)
    pins.update({url: known._replace(time=now) for url, known in given.items() if not _renewed_at(url)})

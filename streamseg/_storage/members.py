"""What holds for the members of zip and tar files alike: their names, and how large they may be."""

import re
from collections.abc import Callable

from streamseg._errors import DataError

MOST_MEMBER_BYTES = 4 << 30
_LARGEST_UNSEEN = 16 << 20
_IMAGE_NAME = re.compile(r".*\.(?:png|jpe?g|webp|gif|bmp|tiff?|p[bgp]m|jp2|avif|npy)", re.IGNORECASE | re.DOTALL)
_IMAGE_START = re.compile(rb"\x89PNG|\xff[\xd8\x4f]|RIFF|GIF8|BM|II|MM|P[1-7fF]|\x93NUMPY|....(?:jP|ftyp)", re.DOTALL)


def require_bounded(path: str, size: int, head: Callable[[], bytes]) -> None:
    """Before a member is unpacked. `head` gives its first bytes."""
    if size > MOST_MEMBER_BYTES:
        problem = f"it unpacks to {size:,} bytes, past the limit of 4 GiB"
        raise DataError(path, problem, kind="limit", fix="unpack the archive")
    if size > _LARGEST_UNSEEN and _IMAGE_NAME.fullmatch(path) and not _IMAGE_START.match(start := head()[:16]):
        problem = f"expected an image, found {size:,} bytes that start with {start!r}"
        raise DataError(path, problem, kind="unreadable", fix="replace it")


def member_name(written: str) -> str:
    return "/".join(part for part in written.split("/") if part not in ("", "."))

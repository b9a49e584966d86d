"""How large an input may be. Each default is far above real use, and each refusal names the argument that raises it."""

from streamseg._errors import DataError
from streamseg._storage import DIRECT, Reads, is_url, stamp

MAX_PIXELS = 500_000_000
MAX_POINTS = 500_000_000
MAX_INSTANCES = 100_000
MAX_SET_ANNOTATION_BYTES = 16 << 30
"""One file for a whole data set."""
MAX_IMAGE_ANNOTATION_BYTES = 256 << 20
"""One image's own file."""
LONGEST_RING_PIXELS, LONGEST_RING_SIDES = 10_000_000, 1000
"""Filling a polygon takes 80 bytes for each pixel of its perimeter. The second is for rings given in fractions."""


def require_within(path: str, count: int, limit: int, unit: str, argument: str) -> None:
    if count > limit:
        problem = f"its {count:,} {unit} are past the limit of {limit:,}"
        raise DataError(path, problem, kind="limit", fix=f"if the size is real, raise {argument}")


def require_points_within(path: str, count: int, limit: int) -> None:
    require_within(path, count, limit, "points", "decode(max_points=...)")


def require_objects_within(path: str, count: int, limit: int) -> None:
    require_within(path, count, limit, "objects", "decode(max_instances=...)")


def unread_size(path: str, reads: Reads) -> int:
    """A file's size where that costs no request and its bytes are not yet at hand, or else 0."""
    return 0 if is_url(path) or reads.held(path) is not None else stamp(path)[0]


def read_annotation(path: str, max_bytes: int, is_large: bool = False, reads: Reads = DIRECT) -> bytes:
    """With `is_large`, a remote file's size is worth a request of its own."""
    argument = "the source's max_annotation_bytes="
    require_within(path, stamp(path)[0] if is_large else unread_size(path, reads), max_bytes, "bytes", argument)
    data = reads.read(path)
    require_within(path, len(data), max_bytes, "bytes", argument)
    return data

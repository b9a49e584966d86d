"""How large an input may be. Each default is far above real use, and each refusal names the argument that raises it."""

from streamseg._errors import DataError
from streamseg._formats.storage import read_bytes

MAX_PIXELS = 500_000_000
MAX_POINTS = 500_000_000
MAX_INSTANCES = 100_000
MAX_SET_ANNOTATION_BYTES = 16 << 30
"""One file for a whole data set."""
MAX_IMAGE_ANNOTATION_BYTES = 256 << 20
"""One image's own file."""


def require_within(path: str, count: int, limit: int, unit: str, argument: str) -> None:
    if count > limit:
        raise DataError(
            path, f"its {count:,} {unit} are past the limit of {limit:,}; if the size is real, raise {argument}"
        )


def require_points_within(path: str, count: int, limit: int) -> None:
    require_within(path, count, limit, "points", "decode(max_points=...)")


def read_annotation(path: str, max_bytes: int) -> bytes:
    data = read_bytes(path)
    require_within(path, len(data), max_bytes, "bytes", "the source's max_annotation_bytes=")
    return data

"""What a data set's class ids mean."""

from collections.abc import Mapping
from typing import NamedTuple

from streamseg._typing import Color

_MOST_NAMES = 1_000_000


class Classes(NamedTuple):
    number: int | None = None
    names: tuple[str, ...] | None = None
    palette: tuple[Color, ...] | None = None
    ignore_index: int = 255
    category_ids: tuple[int | str, ...] | None = None
    """The annotation file's own id for each class, if they differ."""


def default_ignore_index(number: int | None) -> int:
    """255, unless that is a class."""
    return 255 if (number or 0) <= 255 else 65535 if (number or 0) <= 65535 else 2**31 - 1


def numbered_classes(names: Mapping[int, str]) -> Classes:
    """Ids that are not in `names` get an empty name."""
    number = max(names) + 1 if names else None
    listed = tuple(names.get(index, "") for index in range(number)) if number and number <= _MOST_NAMES else None
    return Classes(number, listed, None, default_ignore_index(number))

"""What a data set's class ids mean."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from streamseg._typing import Color

_MOST_NAMES = 1_000_000


class Recoding(NamedTuple):
    """How a set's label files differ from its class ids, for writing predictions like them.

    Attributes:
        label_map, colors: As pairs, in the order of `LabelCoding`'s mappings.
        is_mixed: It joins sets whose files differ in this.
    """

    reduce_zero_label: bool = False
    label_map: tuple[tuple[int, int], ...] = ()
    colors: tuple[tuple[Color, int], ...] = ()
    is_mixed: bool = False

    @staticmethod
    def of(coding: Mapping[str, Any]) -> "Recoding | None":
        """From `LabelCoding.to_json`. None if the files hold the class ids."""
        colors = tuple(((red, green, blue), value) for red, green, blue, value in coding["colors"] or ())
        recoding = Recoding(coding["reduce_zero_label"], tuple((old, new) for old, new in coding["label_map"]), colors)
        return recoding if any(recoding) else None


def common_recoding(recodings: Iterable[Recoding | None]) -> Recoding | None:
    distinct = set(recodings)
    return Recoding(is_mixed=True) if len(distinct) > 1 else next(iter(distinct), None)


class Classes(NamedTuple):
    number: int | None = None
    names: tuple[str, ...] | None = None
    palette: tuple[Color, ...] | None = None
    ignore_index: int = 255
    category_ids: tuple[int | str, ...] | None = None
    """The annotation file's own id for each class, if they differ."""
    recoding: Recoding | None = None


def default_ignore_index(number: int | None) -> int:
    """255, unless that is a class."""
    return 255 if (number or 0) <= 255 else 65535 if (number or 0) <= 65535 else 2**31 - 1


def numbered_classes(names: Mapping[int, str]) -> Classes:
    """Ids that are not in `names` get an empty name."""
    number = max(names) + 1 if names else None
    listed = tuple(names.get(index, "") for index in range(number)) if number and number <= _MOST_NAMES else None
    return Classes(number, listed, None, default_ignore_index(number))

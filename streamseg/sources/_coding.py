"""The arguments that say what labels mean, which several sources share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from streamseg._arguments import flag, integer, option, ordered_names
from streamseg._formats.agreement import ANY_PALETTE, Agreement
from streamseg._formats.labels import LabelCoding
from streamseg._structures.classes import Classes, Recoding, default_ignore_index
from streamseg._typing import Color

Palette: TypeAlias = Sequence[Sequence[int] | str] | Mapping[Color, int] | Mapping[str, int] | Literal["indices"]


def checked_coding(
    num_classes: int | None,
    reduce_zero_label: bool,
    label_map: Mapping[int, int] | None,
    palette: Palette | None,
    ignore_index: int | None,
    class_names: Sequence[str] | None,
) -> tuple[Classes, LabelCoding]:
    is_indexed = isinstance(palette, str) and option("palette", palette, ("indices",))
    colors = None if palette is None or is_indexed else _color_table(palette)
    is_recoded = flag("reduce_zero_label", reduce_zero_label) or bool(label_map)
    classes = checked_classes(num_classes, class_names, None if is_recoded else colors, ignore_index)
    mapping = checked_label_map(label_map, classes)
    if reduce_zero_label and 0 <= classes.ignore_index < (classes.number or 1):
        raise ValueError(f"after reduce_zero_label, ignore_index={ignore_index} would be a real class; leave it out")
    doubts_masks = ignore_index is None and classes.ignore_index == 255 and 255 not in mapping and colors is None
    agreement = Agreement(doubts_masks, ANY_PALETTE if is_indexed else None, doubts_masks and classes.number is None)
    coding = LabelCoding(classes.number, classes.ignore_index, reduce_zero_label, mapping, colors, None, agreement)
    return classes._replace(recoding=Recoding.of(coding.to_json())), coding


def _color_table(palette: Any) -> dict[Color, int]:
    if isinstance(palette, set | frozenset):  # its order, and so every class id, can differ between processes
        raise TypeError("palette takes its colours in class order, which a set does not keep; give a list")
    pairs = palette.items() if isinstance(palette, Mapping) else ((c, i) for i, c in enumerate(palette))
    table: dict[Color, int] = {}
    for color, value in pairs:
        if isinstance(color, str) and (digits := re.fullmatch(r"#?([0-9a-fA-F]{6})", color.strip())):
            color = tuple(bytes.fromhex(digits[1]))
        if isinstance(color, str) or not hasattr(color, "__len__") or len(color) != 3:
            raise TypeError(f"palette takes colours as (r, g, b) or '#rrggbb', got {color!r}")
        red, green, blue = (integer("palette", part, 0) for part in color)
        if max(red, green, blue) > 255 or (red, green, blue) in table:
            raise ValueError(f"palette takes different colours with parts from 0 to 255, got {color!r}")
        table[red, green, blue] = integer("palette", value)
    if not table:
        raise ValueError("palette must hold at least one colour")
    return table


def checked_label_map(label_map: Mapping[int, int] | None, classes: Classes) -> dict[int, int]:
    if label_map is not None and not isinstance(label_map, Mapping):
        raise TypeError(f"label_map must map stored values to class ids, got {label_map!r:.60}")
    mapping = {integer("label_map", old): integer("label_map", new) for old, new in (label_map or {}).items()}
    for old, new in mapping.items():
        if new != classes.ignore_index and not 0 <= new < (classes.number or 2**31):
            raise ValueError(f"label_map sends {old} to {new}, which is neither a class nor {classes.ignore_index}")
    return mapping


def class_count(ids: set[int], ignore_index: int | None) -> int:
    """For a set that names its ids. 255 is a class only in a table that is long enough to reach it."""
    ignored = (255 if 254 not in ids else None) if ignore_index is None else ignore_index
    return max(ids - {ignored}, default=0) + 1


def checked_classes(
    count: int | None, names: Sequence[str] | None, colors: Mapping[Color, int] | None, ignore_index: int | None
) -> Classes:
    names = None if names is None else ordered_names("class_names", names)
    if count is None and names is not None:
        count = len(names)
    if count is None and colors is not None:
        count = class_count(set(colors.values()), ignore_index)
    if count is not None:
        count = integer("num_classes", count, 1)
        if names is not None and len(names) != count:
            raise ValueError(f"num_classes is {count}, but class_names has {len(names)} names")
    if ignore_index is None:
        ignore_index = default_ignore_index(count)
    if not -(2**31) <= integer("ignore_index", ignore_index) < 2**31:
        raise ValueError(f"ignore_index must fit in 32 bits, got {ignore_index}")
    color_of = {value: color for color, value in reversed(list((colors or {}).items()))}
    palette = tuple(color_of.get(index, (0, 0, 0)) for index in range(count)) if color_of and count else None
    return Classes(count, names, palette, int(ignore_index))

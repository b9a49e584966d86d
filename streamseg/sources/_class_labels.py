"""Whole samples' classes, written as numbers or as names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from streamseg._errors import DataError, some_of
from streamseg._structures.classes import Classes
from streamseg.sources._coding import checked_classes
from streamseg.sources._splits import numbered_names

_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,18}([.,]0{0,2})?", re.ASCII)  # "1.000" may be a thousand
_NUMBER = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_NO_NAMES = {
    "several classes, a box or run lengths": re.compile(r"^[-+.\d]+([\s,;|]+[-+.\d]+)+$"),
    "a list, JSON or an outline": re.compile(
        r"""^([\[{(]\s*[-\d"'\[\]{}(]|(MULTI)?(POLYGON|LINESTRING|POINT) ?(Z ?)?(\(|EMPTY))"""
    ),
    "the name of a file that is no label map": re.compile(
        r"\.((geo)?json|xml|txt|csv|shp|gpkg|kml|nii|gz|nrrd|mh[ad]|dcm|np[yz]|mat|h5|pth?|pkl|bin|label)$", re.I
    ),
    "a spreadsheet's error": re.compile(r"^#(N/A|[A-Z/0]+[!?])$"),
}
_NO_NAME_FIX = (
    "give class_names= if it is a name; else multi_label=True, or in sources.table run_lengths= or label=None"
)


class Origin(NamedTuple):
    """Attributes:
    path: The file in which the classes are written.
    error: From a row, its problem and the fix.
    cells_of: Reads the classes in another file of this form.
    """

    path: str
    error: Callable[[int, str, str], DataError]
    cells_of: Callable[[str], Sequence[Any]]


def bare_spelling(name: str) -> str:
    """The same for names that differ only by a slip: in letter case, Unicode form, spacing or a closing stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".,;\0")


def list_of_classes(cells: Iterable[str]) -> str | None:
    """A cell such as "rain;road", each of whose parts is in another cell too. "maillot, tank suit" is one name."""
    parts = {cell: {part.strip() for part in re.split("[,;|]", cell)} - {""} for cell in dict.fromkeys(cells)}
    uses = Counter(part for own in parts.values() for part in own)
    return next((cell for cell, own in parts.items() if len(own) > 1 and all(uses[part] > 1 for part in own)), None)


def class_ids(
    written: Sequence[Any], count: int | None, names: Sequence[str] | None, origin: Origin, first: Sequence[str] = ()
) -> tuple[list[int], Classes]:
    """Names are looked up in `names`, or else numbered in sorted order after `first`, as in the training split."""
    error = origin.error
    classes = checked_classes(count, names, None, None)
    cells = [str(int(cell) if isinstance(cell, int | float) and float(cell).is_integer() else cell) for cell in written]
    if classes.names is None and not all(map(_WHOLE_NUMBER.fullmatch, cells)):
        for row, cell in enumerate(cells):
            other = next((kind for kind, pattern in _NO_NAMES.items() if pattern.search(cell)), None)
            if other and not (_WHOLE_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(cell)):
                raise error(row, f"has {cell!r:.60} for a class, which looks like {other}", _NO_NAME_FIX)
        numeric = [bool(_WHOLE_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(cell)) for cell in cells]
        if 2 * sum(numeric) >= len(cells):  # else one slip would renumber every class
            row = next(row for row, cell in enumerate(cells) if not _WHOLE_NUMBER.fullmatch(cell))
            raise error(
                row,
                f"has the class {cells[row]!r:.60} among whole numbers",
                "correct it, or give class_names=; a table reads measures with targets=",
            )
        if several := list_of_classes(cells):
            problem = f"has {several!r:.60} for a class, which looks like several classes"
            raise error(cells.index(several), problem, "give multi_label=True, or class_names= if it is one name")
        spellings: dict[str, str] = {}
        for name in sorted(set(cells)):
            if (other := spellings.setdefault(bare_spelling(name), name)) != name:
                raise error(
                    cells.index(name),
                    f"has the class {name!r}, and others {other!r}",
                    "spell them alike, or give both in class_names=",
                )
        found = numbered_names(origin.path, set(cells), lambda path: set(map(str, origin.cells_of(path))) - {""})
        classes = checked_classes(count, list(dict.fromkeys([*first, *found])), None, None)
    by_name = {name: number for number, name in enumerate(classes.names or ())}
    is_named = all(cell in by_name for cell in cells)
    ids = []
    for row, cell in enumerate(cells):
        if is_named or (cell in by_name and not _WHOLE_NUMBER.fullmatch(cell)):
            ids.append(by_name[cell])
        elif _WHOLE_NUMBER.fullmatch(cell) and 0 <= (number := int(re.split("[.,]", cell)[0])) < (
            classes.number or 2**31
        ):
            ids.append(number)
        else:
            expected = f"one of {some_of(list(by_name), 8)}" if by_name else f"0 to {(classes.number or 2**31) - 1}"
            raise error(row, f"has the class {cell!r:.60}; expected {expected}", "correct it, or the classes")
    return ids, classes

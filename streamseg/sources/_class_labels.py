"""Whole samples' classes, written as numbers or as names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from streamseg._errors import DataError, some_of
from streamseg._formats.table import is_blank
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
_NEGATED = re.compile(r"(?i)(no[nt]?|with(out)?) ")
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


def spelt_twice(names: Iterable[str]) -> tuple[str, str] | None:
    """Two names that differ only by a slip: in letter case, Unicode form, spacing or a closing stop."""
    spellings: dict[str, str] = {}
    for name in sorted(names):
        bare = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".,;\0")
        if (other := spellings.setdefault(bare, name)) != name:
            return name, other
    return None


def list_of_classes(cells: Iterable[str]) -> tuple[str, bool | str] | None:
    """A cell that seems to hold several classes, and the `multi_label` that parts them.

    Each part of "rain;road" is in another cell too, while "maillot, tank suit" is one name.
    """
    distinct = list(dict.fromkeys(cells))
    parts = {cell: {part.strip() for part in re.split("[,;|]", cell)} - {""} for cell in distinct}
    uses = Counter(part for own in parts.values() for part in own)
    if found := next((c for c, own in parts.items() if len(own) > 1 and all(uses[part] > 1 for part in own)), None):
        return found, True
    return next(((found, mark) for mark in "+/& " if (found := _tagged(distinct, mark))), None)


def _tagged(cells: list[str], mark: str) -> str | None:
    """For a mark that names have too. Tags recur and change places, unlike the words of "red fox" and "red deer"."""
    each = {cell: parted_by(cell, mark) for cell in cells if not _NEGATED.match(cell)}
    uses = Counter(word for words in each.values() for word in set(words))
    places: dict[str, set[tuple[bool, bool]]] = defaultdict(set)
    for words in each.values():
        for at, word in enumerate(words, 1):
            places[word].add((at == 1, at == len(words)))
    long = {cell: words for cell, words in each.items() if words[1:]}
    lists = [c for c, own in long.items() if min(map(uses.__getitem__, own)) > 1 < max(len(places[w]) for w in own)]
    return lists[0] if lists and len(lists) >= min(len(long) / 2, 1 + len(long) / 5) else None


def parted_by(text: str, mark: str) -> list[str]:
    """A space stands for any white space."""
    return [part.strip() for part in text.split(None if mark == " " else mark) if part.strip()]


def class_ids(
    written: Sequence[Any],
    count: int | None,
    names: Sequence[str] | None,
    origin: Origin,
    first: Sequence[str] = (),
    are_parted: bool = False,
) -> tuple[list[int], Classes]:
    """Names are looked up in `names`, or else numbered in sorted order after `first`, as in the training split.

    With `are_parted`, the user has said what parts a list, so a name of several words is one class.
    """
    classes, cells = checked_classes(count, names, None, None), list(map(_text, written))
    if classes.names is None and not all(map(_WHOLE_NUMBER.fullmatch, cells)):
        _require_names(cells, origin, are_parted)
        found = numbered_names(
            origin.path, set(cells), lambda path: {_text(cell) for cell in origin.cells_of(path) if not is_blank(cell)}
        )
        classes = checked_classes(count, list(dict.fromkeys([*first, *found])), None, None)
    by_name, limit = {name: number for number, name in enumerate(classes.names or ())}, classes.number or 2**31
    if all(cell in by_name for cell in cells):
        return [by_name[cell] for cell in cells], classes
    ids = []
    for row, cell in enumerate(cells):
        number = int(re.split("[.,]", cell)[0]) if _WHOLE_NUMBER.fullmatch(cell) else by_name.get(cell, -1)
        if not 0 <= number < limit:
            expected = f"one of {some_of(list(by_name), 8)}" if by_name else f"0 to {limit - 1}"
            raise origin.error(row, f"has the class {cell!r:.60}; expected {expected}", "correct it, or the classes")
        ids.append(number)
    for row, cell in enumerate(cells):
        if by_name.get(cell, ids[row]) != ids[row]:  # a split that holds only such numbers is read by name
            problem = f"has the class {cell}, which could be that id or the name of class {by_name[cell]}"
            raise origin.error(row, problem, "if the cells are ids, give class_names= that are no numbers")
    return ids, classes


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, int | float) and float(cell).is_integer() else cell).strip()


def _require_names(cells: list[str], origin: Origin, are_parted: bool) -> None:
    """Before each text that occurs becomes a class."""
    numeric = [bool(_WHOLE_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(cell)) for cell in cells]
    for row, cell in enumerate(cells):
        if not numeric[row] and (other := next((kind for kind, form in _NO_NAMES.items() if form.search(cell)), None)):
            raise origin.error(row, f"has {cell!r:.60} for a class, which looks like {other}", _NO_NAME_FIX)
    if 2 * sum(numeric) >= len(cells):  # else one slip would renumber every class
        row = next(row for row, cell in enumerate(cells) if not _WHOLE_NUMBER.fullmatch(cell))
        fix = "correct it, or give class_names=; a table reads measures with targets="
        raise origin.error(row, f"has the class {cells[row]!r:.60} among whole numbers", fix)
    if (several := list_of_classes(cells)) and (several[1] is True or not are_parted):
        problem = f"has {several[0]!r:.60} for a class, which looks like several classes"
        fix = f"give multi_label={several[1]!r}, or class_names= if it is one name"
        raise origin.error(cells.index(several[0]), problem, fix)
    if twice := spelt_twice(set(cells)):
        problem = f"has the class {twice[0]!r}, and others {twice[1]!r}"
        raise origin.error(cells.index(twice[0]), problem, "spell them alike, or give both in class_names=")

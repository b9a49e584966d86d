"""Several classes for a sample, and numbers as its targets."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np

from streamseg._fields.targets import MOST_CLASSES
from streamseg._formats.table import Table, is_blank
from streamseg._listings.targets import ClassSets, Numbers
from streamseg._structures.classes import Classes
from streamseg.sources._class_labels import Origin, class_ids, parted_by

_MARKS = re.compile(r"[,;|]")
_LARGEST = float(np.finfo(np.float32).max)


def checked_separator(multi_label: object) -> None:
    if not isinstance(multi_label, bool | str) or multi_label == "":
        raise TypeError(f"multi_label must be True, or the text that parts the classes, got {multi_label!r}")


def class_sets(
    cells: Sequence[Any], separator: bool | str, count: int | None, names: Sequence[str] | None, origin: Origin
) -> tuple[ClassSets, Classes]:
    """Each cell is a list, or text. An empty one has no class."""
    texts = {row: cell for row, cell in enumerate(cells) if isinstance(cell, str) and not _quoted(cell)}
    if separator is True and not any(map(_MARKS.search, texts.values())):
        for row, cell in texts.items():
            if len(words := _parted(cell, True)) == 1 and words[0].split()[1:] and words[0] not in (names or ()):
                fix = "say what parts the classes, as in multi_label=' ' or multi_label=','"
                raise origin.error(row, f"has {cell!r:.60}, which could be one class or several", fix)
    each = [_parted(cell, separator) for cell in cells]
    rows = [row for row, own in enumerate(each) for _ in own]
    flat = origin._replace(
        error=lambda at, problem, fix: origin.error(rows[at], problem, fix),
        cells_of=lambda path: [one for cell in origin.cells_of(path) for one in _parted(cell, separator)],
    )
    for at, one in enumerate(written := [one for own in each for one in own]):
        if is_blank(one):
            raise flat.error(at, "has a gap in its list of classes", "remove it")
    ids, classes = class_ids(written, count, names, flat, are_parted=not texts or separator not in (True, " "))
    if classes.number is None or classes.number > MOST_CLASSES:
        raise ValueError("multi_label needs the number of classes, up to a million; give class_names= or num_classes=")
    ends = list(accumulate(map(len, each), initial=0))
    for row, own in enumerate(each):
        if len(set(ids[ends[row] : ends[row + 1]])) < len(own):
            fix = "name each once; a 0 or 1 for every class is read by targets="
            raise origin.error(row, f"repeats a class in {cells[row]!r:.60}", fix)
    return ClassSets(np.array(ids, np.int64), np.array(ends), classes.number), classes


def _parted(cell: Any, separator: bool | str) -> list[Any]:
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return cell.tolist() if isinstance(cell, np.ndarray) else list(cell)
    if not isinstance(cell, str):
        return [] if is_blank(cell) else [cell]
    if quoted := _quoted(cell):
        return quoted
    text = text[1:-1] if (text := cell.strip()).startswith("[") and text.endswith("]") else text
    if isinstance(separator, str):
        return parted_by(text, separator)
    return re.findall(r"\d+", text) if re.fullmatch(r"[\d\s,;|]*", text) else parted_by(_MARKS.sub(",", text), ",")


def _quoted(cell: str) -> list[str]:
    """The names in a list as pandas writes one to CSV."""
    is_list = (text := cell.strip()).startswith("[") and text.endswith("]")
    return [single or double for single, double in re.findall(r"""'([^']*)'|"([^"]*)\"""", text)] if is_list else []


def target_numbers(sheet: Table, columns: Sequence[str], is_single: bool) -> Numbers:
    """With `is_single`, a sample's have the shape of its one cell. Otherwise they are all its cells' in a row."""
    arrays = [_numbers(sheet, name) for name in columns]
    return Numbers(arrays[0] if is_single else np.hstack([array.reshape(len(array), -1) for array in arrays]))


def _numbers(sheet: Table, name: str) -> Any:
    rows: list[list[Any]] = []
    is_list, cells = False, list(sheet.values(name))
    for row, cell in enumerate(cells):
        is_list = isinstance(cell, list | tuple | np.ndarray)
        own = [_number(one, sheet.decimal_mark or ".") for one in (cell if is_list else [cell])]
        if not own or not all(isinstance(one, Real | np.bool_) and abs(float(one)) <= _LARGEST for one in own):
            found = "nothing" if is_blank(cell) else f"{cell!r:.60}"
            fix = "correct it, or remove the row"
            raise sheet.error(row, f"has {found} in the column {name!r}; expected a number", fix)
        if rows and len(own) != len(rows[0]):
            problem = f"has {len(own)} numbers in the column {name!r}, and {sheet.place(0)} has {len(rows[0])}"
            raise sheet.error(row, problem, "correct it")
        rows.append(own)
    array = np.array(rows, np.float32)
    return array if is_list or array.shape[1] > 1 else array[:, 0]


def _number(cell: Any, mark: str) -> Any:
    """Text is read cell by cell, so that the bad one is blamed. Beside decimal commas, a point may part thousands."""
    if not isinstance(cell, str):
        return cell
    is_plain = re.fullmatch(rf"[-+]?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?", cell.strip(), re.ASCII)
    return float(cell.replace(mark, ".")) if is_plain else math.nan

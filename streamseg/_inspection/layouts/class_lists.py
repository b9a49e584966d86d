"""A set's own list of classes, as lines of text, a table or JSON."""

import csv
import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamseg._formats.class_list import read_class_list
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.labels import packed_colors
from streamseg._formats.text import read_text
from streamseg._inspection.layouts.twins import peek
from streamseg._typing import Color

LIST_NAME = re.compile(
    r"(?i)_?(class(es)?|labels?|categories)[_-]?(names|map|dict|list|colou?rs|ids)?\.(txt|csv|json)"
    r"|.*\.names|(dataset|meta)\.json"
)
_MOST_BYTES = 1 << 20
_LARGEST_ID = 65534
_NAME_COLUMNS = ("name|title|(class|label|category)_?name", "class|label|category")
_COLUMNS = (
    r"id|idx|index|value|(class|label|category|pixel)_?(id|idx|index|value)",
    r"colou?r|hex|rgb",
    r"r|red",
    r"g|green",
    r"b|blue",
)
_ROWS_ABOVE_HEADER = 20
_TOTAL = re.compile(r"(?i)(grand |sub.?)?(totals?|sum)( of .*)?\W*")
_NUMBERS = r"\d+(?:[\s,]+\d+){0,3}"
_LINES = (rf"(?P<numbers>{_NUMBERS})[\s,:]+(?P<name>\D.*)", r"(?P<name>[^:]+):(?P<numbers>\d+,\d+,\d+|):.*")
_IMAGE_NAME = re.compile(rf"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b")
_VOID = re.compile(r"(?i)[\W_]*(void|ignored?|unlabell?ed|unknown|no.?data|border|boundary)[\W_]*")


class Entry(NamedTuple):
    name: str
    id: int | None = None
    color: Color | None = None


def read_entries(path: str) -> list[Entry]:
    """Empty for a file that is no class list, such as a table with a row for each image."""
    try:
        entries = [_entry(*row) for row in _rows(path)]
    except (ValueError, TypeError, RecursionError, csv.Error):  # the file is then named as unread
        return []
    # labelme's list gives __ignore__ the id −1.
    entries = [entry for entry in entries if entry.name != "__ignore__"]
    ids = {entry.id for entry in entries}
    has_sound_ids = ids == {None} or (None not in ids and len(ids) == len(entries))
    return entries if has_sound_ids and 2 * len({entry.name for entry in entries}) > len(entries) else []


def _rows(path: str) -> list[list[Any]]:
    """Each class's name, and then whatever gives its id and its colour."""
    text = read_text(path, _MOST_BYTES)
    if path.lower().endswith(".csv"):
        return _without_totals(_table_rows(text))
    if not path.lower().endswith(".json"):
        return _text_rows(*read_class_list(path))
    listed = json.loads(text)
    if isinstance(listed, dict):
        listed = next((listed[key] for key in ("classes", "labels", "categories") if key in listed), listed)
    if isinstance(listed, dict):
        return [[value, key] if key.isdecimal() else [key, value] for key, value in listed.items()]
    return [_known_cells(row) if isinstance(row, dict) else [row] for row in listed]


def _text_rows(lines: list[str], may_have_title: bool) -> list[list[Any]]:
    """Where the lines have ids or colours, one without them at either end is a title or a total."""
    # In "50 km" and "80 km" the numbers are no ids.
    is_numbered = any(re.match(r"[01]\D|\d+[\s,]+\d", line) for line in lines)
    for pattern in _LINES if is_numbered else _LINES[1:]:
        found = {at: parts for at, line in enumerate(lines) if (parts := re.fullmatch(pattern, line))}
        rows = [[parts["name"], parts["numbers"]] for parts in found.values()]
        if len(rows) == len(lines):
            return rows
        ids = [int(numbers) for _, numbers in rows if numbers.isdecimal()]
        are_ids = not ids or sorted(ids) in ([*range(len(rows))], [*range(1, len(rows) + 1)])
        if are_ids and 2 * len(rows) > len(lines) and len(rows) == max(found) - min(found) + 1:
            return rows
    return [] if may_have_title else [[line] for line in lines]


def _table_rows(text: str) -> list[list[Any]]:
    """The header is the first row with the most columns that are known."""
    lines = text.splitlines(keepends=True)
    tables = ([[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=mark)] for mark in ",;\t|")
    starts = [(rows, at) for rows in tables for at in range(min(len(rows), _ROWS_ABOVE_HEADER + 1))]

    def fit(start: tuple[list[list[str]], int]) -> tuple[int, int]:
        header = start[0][start[1]]
        known = sum(map(bool, _known_cells({name: name for name in header})))
        return known, sum(map(bool, header)) if known else 0

    rows, at = max(starts, key=fit)
    return [_known_cells(dict(zip(rows[at], row, strict=False))) for row in rows[at:] if any(row) and row != rows[at]]


def _without_totals(rows: list[list[Any]]) -> list[list[Any]]:
    """A class has the id or the colour that all others have. A total or a footnote has none, or their sums."""
    kept: list[list[Any]] = []
    has_values, sums = bool(rows) and any(rows[0][1:]), [0.0] * len(_COLUMNS)
    for at, (name, *cells) in enumerate(rows, 1):
        numbers = [float(cell) if re.fullmatch(r"\d+(\.0*)?", cell or "") else math.nan for cell in cells]
        are_sums = all(not cell or own == total for cell, own, total in zip(cells, numbers, sums, strict=True))
        is_total = any(_TOTAL.fullmatch(cell or "") for cell in (name, cells[0]))
        if not (is_total and (are_sums or not name) and (has_values or at == len(rows))):
            kept.append([name, *cells])
            sums = [total + own for total, own in zip(sums, numbers, strict=True)]
    while has_values and kept and not (kept[-1][0] and any(kept[-1][1:])):
        kept.pop()
    return kept


def _known_cells(row: dict[Any, Any]) -> list[Any]:
    """The name, and those of `_COLUMNS`. Beside a column of names, one such as "label" may hold the ids."""
    cells = {re.sub(r"\s+", "_", str(key).strip().lower()): cell for key, cell in row.items()}
    name, label, number, *color = (
        next((cell for key, cell in cells.items() if re.fullmatch(column, key)), None)
        for column in (*_NAME_COLUMNS, *_COLUMNS)
    )
    is_id = name is not None and number is None and str(label).isdecimal()
    return [label if name is None else name, label if is_id else number, *color]


def _entry(name: Any, *cells: Any) -> Entry:
    text = " ".join(str(cell) for cell in cells if cell is not None)
    text = re.sub(r"#([0-9a-fA-F]{6})", lambda code: str(tuple(bytes.fromhex(code[1]))), text)
    written = [float(word) for word in re.findall(r"[^\s,()\[\]]+", text)]  # pandas may write 200 as 200.0
    if not all(number.is_integer() for number in written):
        raise ValueError("expected whole numbers")
    numbers = list(map(int, written))
    own_id = numbers.pop(0) if len(numbers) in (1, 4) else None
    is_sound = len(numbers) in (0, 3) and all(0 <= n < 256 for n in numbers) and 0 <= (own_id or 0) <= _LARGEST_ID
    if not (is_sound and isinstance(name, str)) or _IMAGE_NAME.search(name):
        raise ValueError("expected a name, and perhaps an id and a colour")
    return Entry(name.strip(), own_id, (numbers[0], numbers[1], numbers[2]) if numbers else None)


def label_map_options(entries: list[Entry], label_maps: Sequence[str]) -> dict[str, Any]:
    """The arguments of `segmentation` that say what the list says. Empty if these files show other colours."""
    by_id = {place if entry.id is None else entry.id: entry for place, entry in enumerate(entries)}
    palette = {entry.color: value for value, entry in by_id.items() if entry.color}
    options: dict[str, Any] = {}
    if palette:
        pictures = [picture for picture in map(peek, label_maps) if picture and picture.pixels.dtype.itemsize == 1]
        codes = (np.unique(packed_colors(p.colors())).tolist() for p in pictures if p.colors().shape[2] == 3)
        shown = {(code >> 16, code >> 8 & 255, code & 255) for own in codes for code in own if code}
        if 2 * len(shown & palette.keys()) > len(shown) and len(palette) == len(by_id):
            options["palette"] = list(palette) if list(palette.values()) == list(range(len(palette))) else palette
        elif any(len(set(color)) > 1 for color in shown) and entries[0].id is None:
            return {}
    if 255 in by_id and 254 not in by_id:  # else it is one of a long row of classes
        last = by_id.pop(255)
        if not _VOID.fullmatch(last.name):
            options["label_map"] = {255: (free := max(by_id, default=0) + 1)}
            by_id[free] = last
    names = [by_id[value].name if value in by_id else "" for value in range(max(by_id, default=-1) + 1)]
    return {"class_names": names, **options} if names else {}

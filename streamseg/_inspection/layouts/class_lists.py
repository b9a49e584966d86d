"""A set's own list of classes, as lines of text, a table or JSON."""

import csv
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.labels import packed_colors
from streamseg._formats.text import read_class_list, read_text
from streamseg._inspection.layouts.twins import peek
from streamseg._typing import Color

LIST_NAME = re.compile(
    r"(?i)_?(class(es)?|labels?|categories)[_-]?(names|map|dict|list|colou?rs|ids)?\.(txt|csv|json)"
    r"|.*\.names|(dataset|meta)\.json"
)
_MOST_BYTES = 1 << 20
_LARGEST_ID = 65534
_COLUMNS = (
    r"name|title|(class|label|category)_?name|class|label|category",
    r"id|idx|index|value|(class|label|category|pixel)_?(id|idx|index|value)",
    r"colou?r|hex|rgb",
    r"r|red",
    r"g|green",
    r"b|blue",
)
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
        lines = [line for line in text.splitlines(keepends=True) if line.strip(" ,;\r\n")]
        delimiter = max(",;\t", key="".join(lines[:1]).count)
        return list(map(_known_cells, csv.DictReader(lines, delimiter=delimiter)))
    if not path.lower().endswith(".json"):
        lines = read_class_list(path)
        # In "50 km" and "80 km" the numbers are no ids.
        is_numbered = any(re.match(r"[01]\D|\d+[\s,]+\d", line) for line in lines)
        for pattern in _LINES if is_numbered else _LINES[1:]:
            if len(found := list(filter(None, (re.fullmatch(pattern, line) for line in lines)))) == len(lines):
                return [[parts["name"], parts["numbers"]] for parts in found]
        return [[line] for line in lines]
    listed = json.loads(text)
    if isinstance(listed, dict):
        listed = next((listed[key] for key in ("classes", "labels", "categories") if key in listed), listed)
    if isinstance(listed, dict):
        return [[value, key] if key.isdecimal() else [key, value] for key, value in listed.items()]
    return [_known_cells(row) if isinstance(row, dict) else [row] for row in listed]


def _known_cells(row: dict[Any, Any]) -> list[Any]:
    cells = {re.sub(r"\s+", "_", str(key).strip().lower()): cell for key, cell in row.items()}
    return [next((cell for key, cell in cells.items() if re.fullmatch(name, key)), None) for name in _COLUMNS]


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

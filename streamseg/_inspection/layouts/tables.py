"""CSV files with a row for each image."""

import csv
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._inspection.layouts.layout import Folder, Layout, file_head
from streamseg._inspection.layouts.splits import SPLITS
from streamseg._storage import isfile
from streamseg.sources._class_labels import list_of_classes

TABLE_SUFFIXES = (".csv", ".tsv")
_TABLE_HEAD_BYTES = 1 << 16
_MOST_TABLES = 16
LABEL_COLUMN = re.compile(r"(?i)label|mask|class|categor|target|seg|annot|(?<![a-z])gt(?![a-z])")
_RUNS_COLUMN = re.compile(r"(?i)encoded.?pixels|run.?length|(?<![a-z])rle(?![a-z])")
_BOX_COLUMN = re.compile(r"(?i)[xy]_?(min|max|center|[12])|b?box(es)?|bbox_\w+|predictionstring")
_RUNS = re.compile(r"\d+ \d+( \d+ \d+){2,}")


class FoundTable(NamedTuple):
    """Attributes:
    is_placed: Whether its first image is there.
    labels: What its rows say of their images: "maps", "boxes", "other", or "" for nothing.
    """

    layout: Layout
    is_placed: bool
    labels: str


def find_tables(root: Folder) -> Iterator[Layout]:
    """`table` would take a row with a box for the class of its whole image, so those stay unread."""
    return (table.layout for table in _tables(root) if table.labels in ("maps", "other"))


def find_split_tables(root: Folder) -> Iterator[Layout]:
    """Tables that part one pair of folders into splits."""
    layouts = [table.layout for table in _tables(root) if table.labels == "maps" and table.layout.split]
    return iter(layouts if layouts[1:] else [])


def _tables(root: Folder) -> list[FoundTable]:
    """Those whose first image is there. Beside one of them, a split's table counts anyway, so that its faults show."""
    names = [name for name in root.files if name.lower().endswith(TABLE_SUFFIXES)]
    tables = list(filter(None, (read_table(root, name) for name in (names if len(names) <= _MOST_TABLES else []))))
    has_splits = any(table.is_placed and table.layout.split for table in tables)
    return [table for table in tables if table.is_placed or (has_splits and table.layout.split)]


def read_table(root: Folder, name: str) -> FoundTable | None:
    """None if no row names an image."""
    if not (rows := _first_rows(root.join(name))):
        return None
    row = rows[0]
    files = [column for column, cell in row.items() if cell.lower().endswith(IMAGE_SUFFIXES)]
    image = min(files, key=lambda column: bool(LABEL_COLUMN.search(column)))
    label = next((column for column in (*files, *row) if column != image and LABEL_COLUMN.search(column)), None)
    options: dict[str, Any] = {} if image == "image" else {"image": image}
    if runs := next((name for name, cell in row.items() if _RUNS_COLUMN.search(name) or _RUNS.fullmatch(cell)), None):
        label, classes = runs, [name for name in row if name not in (runs, *files) and LABEL_COLUMN.search(name)]
        options |= {"run_class": classes[0]} if classes else {}
    options |= {} if label == "label" else {"label": label}
    has_boxes, are_listed = not runs and any(map(_BOX_COLUMN.fullmatch, row)), False
    if label and not runs and label not in files and not has_boxes:
        cells = {own[label] for own in rows[: -1 if len(rows) > 100 else None] if own.get(label)}  # its end may be cut
        are_listed = any(cells <= {entry.name for entry in entries} for _, entries in root.class_lists)
        if not are_listed and (several := list_of_classes(sorted(cells))) and any(map(str.isalpha, several[0])):
            options["multi_label"] = several[1]
    homes = (folder.path for folder in (root, *root.folders.values()))
    home = next((at for at in homes if isfile(os.path.join(at, row[image].replace("\\", "/")))), None)
    options |= {} if home in (None, root.path) else {"root": home}
    split = next((word for word in re.split(r"[\W_]", name.lower()) if word in SPLITS), "")
    layout = Layout("table", root.path, split, root.join(name), **options)
    if label in files:
        first = os.path.join(home or root.path, row[label].replace("\\", "/"))
        return FoundTable(layout.with_classes_from(root, [first]), home is not None, "maps")
    if are_listed and not all(map(str.isdecimal, cells)) and (named := layout.with_names_from(root, cells)).tried():
        layout = named
    elif label and not runs and root.class_lists and (pipe := layout.tried()) is not None:
        used = pipe.class_names  # a list orders a column's names, or names its numbers
        layout = layout.with_names_from(root, used) if used else layout.with_classes_from(root, [])
    return FoundTable(layout, home is not None, "boxes" if has_boxes else "other" if label else "")


def _first_rows(path: str) -> list[dict[str, str]]:
    """From the first that names an image, by the names in the line above it."""
    text = file_head(path, _TABLE_HEAD_BYTES).lstrip(b"\xef\xbb\xbf\xff\xfe").decode(errors="replace")
    lines, tables = [line for line in text.splitlines() if line.strip(" ,;\t")], []
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            cells = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
            has_image = (any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in row) for row in cells)
            if at := next((at for at, found in enumerate(has_image) if found), 0):
                tables.append([dict(zip(cells[at - 1], row, strict=False)) for row in cells[at:]])
    tables = [rows for rows in tables if any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in rows[0].values())]
    return max(tables, key=lambda rows: len(rows[0]), default=[])

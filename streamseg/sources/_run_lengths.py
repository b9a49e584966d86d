"""Tables whose rows are masks, written as run lengths."""

import json
from collections.abc import Sequence
from typing import Any

from streamseg._formats.rle import parse_starts_and_lengths
from streamseg._formats.table import Table, is_blank
from streamseg._formats.witness import refuse
from streamseg._structures.classes import Classes
from streamseg.sources._class_labels import Origin, class_ids
from streamseg.sources._coding import checked_classes


def mask_classes(
    written: Sequence[Any] | None, rows: int, count: int | None, names: Sequence[str] | None, origin: Origin
) -> tuple[list[int], Classes]:
    """Each row's class. Class 0 is for the pixels without a mask."""
    if written is None:
        classes = checked_classes(count or (None if names else 2), names, None, None)
        if classes.number != 2:
            raise ValueError("without run_class=, run lengths have two classes: the background and the masks")
        return [1] * rows, classes
    filled = [row for row, cell in enumerate(written) if not is_blank(cell)]
    among_filled = origin._replace(error=lambda at, problem, fix: origin.error(filled[at], problem, fix))
    found, classes = class_ids([written[row] for row in filled], count, names, among_filled, ("background",))
    ids = dict(zip(filled, found, strict=True))
    if classes.number is None:
        classes = checked_classes(None, None, None, 255 if max(found, default=0) < 255 else 2**31 - 1)
    return [ids.get(row, 0) for row in range(rows)], classes


def masks_by_image(sheet: Table, column: str, labels: list[int], groups: list[list[int]]) -> list[str]:
    """For each image's rows, JSON of each mask's class and text. An empty cell, or −1, is no mask."""
    texts = ["" if is_blank(cell) else str(cell).strip() for cell in sheet.columns[column]]
    for row, text in enumerate(texts):
        texts[row] = ""
        if text in ("", "-1"):
            continue
        try:
            parse_starts_and_lengths(text)
        except ValueError as error:
            refuse(sheet.error(row, f"has no run lengths in the column {column!r}: {error}", "correct it"))
            continue
        if labels[row]:
            texts[row] = text
        else:
            fix = "give it a class from 1 on, and begin any class_names= with the background"
            refuse(
                sheet.error(row, "has a mask of no class or of class 0, which is the background", fix, "label_range")
            )
    return [json.dumps([(labels[row], texts[row]) for row in rows if texts[row]]) for rows in groups]


def values_by_image(values: list[Any], groups: list[list[int]]) -> list[Any]:
    """A column's value for each image, or if any image's rows differ in it, each image's list of values."""
    lists = [[values[row] for row in rows] for rows in groups]
    return lists if any(len(set(map(repr, own))) > 1 for own in lists) else [own[0] for own in lists]

"""Points as rows of text, apart by white space, commas or semicolons."""

import re
from collections.abc import Collection

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import require_points_within
from streamseg._formats.text import decode_text
from streamseg._typing import Array

_MOST_LEADING_LINES = 1000
_NUMBER = re.compile(r'"?[-+]?(\d+(\.\d*)?|\.\d+|nan|inf)(e[-+]?\d+)?"?', re.IGNORECASE)


def read_table_text(
    data: bytes, path: str, wanted: Collection[str] | None, max_points: int
) -> tuple[Array, list[str] | None]:
    """(N, F) float64, and the names in the header: the line with x, y and z. Lines above it are passed over.

    Args:
        wanted: The columns that the user has named. Under a header, no others are read.
    """
    if (breaks := data.count(b"\n")) > 2 * max_points + _MOST_LEADING_LINES:  # before each line becomes an object
        require_points_within(path, breaks, max_points)
    stripped = (line.lstrip().rstrip(" \t,;") for line in decode_text(data, path).splitlines())
    lines = [(number, line) for number, line in enumerate(stripped, 1) if line]
    start = next((at for at, (_, line) in enumerate(lines) if _is_row(line)), len(lines))
    heads = [_names(line) for _, line in lines[:start]]
    header = next((names for names in heads if {"x", "y", "z"} <= set(names)), None)
    rows = [(number, line) for number, line in lines[start:] if line[0] != "#"]
    if not rows:
        problem = "expected rows of numbers with decimal points, found none"
        raise DataError(path, problem, kind="invalid", fix="export the points again")
    require_points_within(path, len(rows), max_points)
    if start and (stated := lines[start - 1][1]).isdecimal() and int(stated) != len(rows):  # a .pts file's length
        problem = f"it promises {stated} points, found {len(rows)}"
        raise DataError(path, problem, kind="invalid", fix="export the points again")

    separator, texts = _separator(rows[0][1]), [line for _, line in rows]
    width = len(texts[0].split(separator))
    if not (header or wanted) and start and len(heads[-1]) == width and lines[start - 1][1][0] != "#":
        problem = f"expected x, y and z in its header, found {heads[-1]}"
        raise DataError(path, problem, kind="unreadable", fix="name the columns with columns=")
    used = [at for at, name in enumerate(header) if name in wanted] if header and wanted else None
    if used:  # NumPy then lets rows differ in width
        texts = [line if len(line.split(separator)) == width else "?" for line in texts]
    try:
        table = np.loadtxt(texts, delimiter=separator, quotechar='"', usecols=used, ndmin=2)
    except ValueError as error:
        # NumPy counts rows from 0 for a bad value, and from 1 for a row of another width.
        found = re.search(r".* at row (\d+)(, column)?", str(error), re.DOTALL)
        number, line = rows[min(int(found[1]) - (not found[2]), len(rows) - 1) if found else 0]
        problem = f"line {number} ({line[:60]!r}) is no full row of numbers with decimal points"
        fix = "correct it, or choose the columns of numbers with columns=" if header else "correct it"
        raise DataError(path, problem, kind="annotation", fix=fix) from error
    return table, [header[at] for at in used] if header and used else header


def _is_row(line: str) -> bool:
    cells = re.split(r"[\s,;]+", line)
    return line[0] not in "#/" and sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= max(2, len(cells) / 2)


def _separator(line: str) -> str | None:
    return next((mark for mark in ";," if mark in line), None)


def _names(line: str) -> list[str]:
    """In lower case, without units such as "(m)"."""
    line = re.sub(r" ?[(\[][^()\[\]]*[)\]]", "", line.lstrip("#/ "))
    return [name.strip("\"' ").lower() for name in line.split(_separator(line) or ("\t" if "\t" in line else None))]

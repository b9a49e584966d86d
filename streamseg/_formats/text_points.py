"""Points as rows of text, apart by white space, commas or semicolons."""

import re

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import require_points_within
from streamseg._formats.text import decode_text
from streamseg._typing import Array

_MOST_LEADING_LINES = 1000


def read_table_text(data: bytes, path: str, is_named: bool, max_points: int) -> tuple[Array, list[str] | None]:
    """(N, F) float64, and the header's names. Columns without any number are left out.

    Args:
        is_named: Whether the user has named the columns, so that a header need not.
    """
    if (breaks := data.count(b"\n")) > 2 * max_points + _MOST_LEADING_LINES:  # before each line becomes an object
        require_points_within(path, breaks, max_points)
    lines = [(n, line) for n, line in enumerate(decode_text(data, path).splitlines(), 1) if line.strip(" \t,;")]
    start = next((i for i, (_, line) in enumerate(lines) if _is_row(line)), len(lines))
    leading = [line.strip() for _, line in lines[:start]]
    rows = [(number, line) for number, line in lines[start:] if not line.lstrip().startswith("#")]
    if not rows:
        problem = "expected rows of numbers with decimal points, found none"
        raise DataError(path, problem, kind="invalid", fix="export the points again")
    require_points_within(path, len(rows), max_points)
    if leading and leading[-1].isdecimal() and int(leading[-1]) != len(rows):  # a .pts file begins with its length
        problem = f"it promises {leading[-1]} points, found {len(rows)}"
        raise DataError(path, problem, kind="invalid", fix="export the points again")

    separator = _separator(rows[0][1])
    first = rows[0][1].split(separator)
    used = [column for column, field in enumerate(first) if _is_number(field)]
    table = _parse(path, rows, separator, used, len(first))
    headers = [names for line in leading if len(names := _names(line)) in (len(first), max(used, default=0) + 1)]
    header = next((names for names in headers if {"x", "y", "z"} <= set(names)), None)
    if (
        header is None
        and not is_named
        and any(not line.startswith("#") and _names(line) in headers for line in leading)
    ):
        problem = f"expected x, y and z in its header, found {headers[0]}"
        raise DataError(path, problem, kind="unreadable", fix="name the columns with columns=")
    return table, header and [header[column] for column in used]


def _parse(path: str, rows: list[tuple[int, str]], separator: str | None, used: list[int], width: int) -> Array:
    unused = [column for column in range(width) if column not in used]
    try:
        if not unused:
            return np.loadtxt([line for _, line in rows], delimiter=separator, quotechar='"', ndmin=2)
    except ValueError:
        pass
    table = np.empty((len(rows), len(used)))
    for values, (number, line) in zip(table, rows, strict=True):
        fields = line.split(separator)
        is_whole = len(fields) == width and len(used) >= 3 and all(_is_number(fields[column]) for column in used)
        if is_whole and any(_is_number(fields[column].replace(",", ".")) for column in unused):
            number, line = rows[0]  # the column does hold numbers, so the first row is at fault
        elif is_whole:
            values[:] = [float(fields[column].strip('" ')) for column in used]
            continue
        problem = f"line {number} ({line[:60]!r}) is no full row of numbers with decimal points"
        raise DataError(path, problem, kind="annotation", fix="correct it")
    return table


def _is_row(line: str) -> bool:
    fields = re.split(r"[\s,;]+", line.strip())
    return not line.lstrip().startswith(("#", "//")) and sum(map(_is_number, fields)) >= max(2, len(fields) / 2)


def _separator(line: str) -> str | None:
    if ";" in line:
        return ";"
    return "," if "," in line and not re.search(r"\d\s+[-\d]", line) else None  # "1,5 2,5" has decimal commas


def _names(line: str) -> list[str]:
    """In lower case, without units such as "(m)"."""
    line = re.sub(r" *[(\[].*?[)\]]", "", line.lstrip("#/ "))
    return [name.strip("\"' ").lower() for name in line.split(_separator(line) or ("\t" if "\t" in line else None))]


def _is_number(field: str) -> bool:
    try:
        float(field.strip('" '))
    except ValueError:
        return False
    return True

"""CSV files, as spreadsheets save them."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from streamseg._errors import DataError, some_of, warn
from streamseg._formats.limits import read_annotation
from streamseg._formats.text import decode_text
from streamseg._formats.witness import refuse

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 100
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")
# A leading zero or plus marks an identifier, and more digits than a float holds would be lost.
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})", re.ASCII)
_FRACTION = re.compile(r"-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]\d{1,3})?", re.ASCII)
_PERHAPS_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}", re.ASCII)
_NUMERIC = re.compile(r"[-+−\uff0d]?(\d{1,3}([,.'\s]\d{3})+|\d+)([.,\uff0e]\d*)?")
_NO_NUMBER = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})


class Table(NamedTuple):
    """Attributes:
    name: The file, or what stands for it in an error.
    columns: Each column's cells.
    places: For each row, its line in the file or its index.
    decimal_mark: If the cells are all text as it was written, the mark in their numbers.
    locate: If it is made of several files, a place's file and its row there.
    """

    name: str
    columns: dict[str, Any]
    places: Sequence[int]
    decimal_mark: str | None = None
    locate: Callable[[int], tuple[str, int]] | None = None

    def error(self, row: int, problem: str, fix: str, kind: str = "annotation") -> DataError:
        if self.locate is not None:
            file, number = self.locate(self.places[row])
            return DataError(file, f"row {number} {problem}", kind=kind, fix=fix)
        return DataError(self.name, f"{self.place(row)} {problem}", kind=kind, fix=fix)

    def place(self, row: int) -> str:
        if self.locate is not None:
            return "row {1} of {0}".format(*self.locate(self.places[row]))
        return f"{'line' if self.decimal_mark else 'row'} {self.places[row]}"

    def without(self, rows: Collection[int]) -> "Table":
        def kept(cells: Sequence[Any]) -> list[Any]:
            return [cell for row, cell in enumerate(cells) if row not in rows]

        return self._replace(columns={n: kept(cells) for n, cells in self.columns.items()}, places=kept(self.places))

    def values(self, name: str) -> Sequence[Any]:
        """A column of numbers, or of TRUE and FALSE, as such. A gap among numbers is NaN.

        If a few cells keep a column from being numbers, it stays text, and a warning names the first.
        """
        cells: Sequence[Any] = self.columns[name]
        mark = self.decimal_mark
        if mark is None or not any(cells):
            return cells
        if all(cell.lower() in ("true", "false") for cell in cells):
            return [cell.lower() == "true" for cell in cells]
        if all(map(_INTEGER.fullmatch, cells)):
            return list(map(int, cells))
        filled = {row: cell for row, cell in enumerate(cells) if cell.lower() not in _NO_NUMBER}
        odd = [row for row, cell in filled.items() if not _FRACTION.fullmatch(cell.replace(mark, "."))]
        pointed = [row for row, cell in filled.items() if mark == "," and "." in cell]
        if not odd and all(_PERHAPS_THOUSANDS.fullmatch(cells[row]) for row in pointed):
            odd = pointed
        if filled and not odd:
            return [float(cell.replace(mark, ".")) if row in filled else math.nan for row, cell in enumerate(cells)]
        strays = [row for row in odd if not (cells[row].isascii() and cells[row].isdecimal())]  # "007" is an identifier
        if strays and 2 * sum(not _NUMERIC.fullmatch(cells[row]) for row in strays) <= len(filled):
            problem = f"{self.place(strays[0])} has {cells[strays[0]]!r:.40}, so the column {name!r} stays text"
            warn(
                f"{self.name}: {problem}",
                kind="notice",
                fix="write a plain number there or leave the cell empty, if it is numbers",
            )
        return cells


def is_blank(cell: Any) -> bool:
    return cell is None or str(cell).strip() in ("", "<NA>") or (isinstance(cell, float) and math.isnan(cell))


def read_csv(path: str, known_column: str, max_bytes: int) -> Table:
    """The header is the first row that has `known_column`, in any letter case, and that decides the delimiter."""
    data = read_annotation(path, max_bytes, is_large=True)
    if data.startswith(_WORKBOOKS):
        problem = "expected CSV text, found a workbook or a Parquet file"
        raise DataError(path, problem, kind="invalid", fix="save it as CSV, pass a DataFrame, or use sources.parquet")
    text = decode_text(data, path)
    text = re.sub(r'(?<=") +(?=[\r\n]|\Z)', "", text)  # trailing spaces, which a strict reader refuses after a quote
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    headers = {mark: header for mark in _DELIMITERS if (header := _header(text, mark, known_column, path))}
    if not headers:
        first = text.strip()[:200].splitlines()[:1]
        found = f"the first row is {first[0]!r}" if first else "the file is empty"
        problem = f"no row names the column {known_column!r} ({found})"
        raise DataError(path, problem, kind="unreadable", fix="add a header, or set image=")
    delimiter = max(headers, key=lambda mark: sum(map(bool, headers[mark][1])))
    header_line, names = headers[delimiter]
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        problem = f"line {header_line} has several columns named {some_of(repeated)}"
        raise DataError(path, problem, kind="annotation", fix="rename them")
    places: list[int] = []
    table = Table(path, {name: [] for name in names if name}, places, "," if delimiter == ";" else ".")
    for line, cells in _rows(text, delimiter, path):
        if line <= header_line or cells == names:
            continue
        if any(cells[len(names) :]):
            advice = f"quote any cell that holds {delimiter!r}"
            problem = f"line {line} has more cells than the header's {len(names)}"
            refuse(DataError(path, problem, kind="annotation", fix=advice))
            continue
        if len(cells) < len(names) and any(names[len(cells) :]):
            problem = f"line {line} has {len(cells)} of the header's {len(names)} cells"
            refuse(DataError(path, problem, kind="annotation", fix="is it cut short? Replace it"))
            continue
        places.append(line)
        for name, cell in zip(names, cells, strict=False):
            if name:
                table.columns[name].append(cell)
    return table


def _header(text: str, delimiter: str, known_column: str, path: str) -> tuple[int, list[str]] | None:
    rows = islice(_rows(text[: 1 << 20], delimiter, path, is_strict=False), _ROWS_ABOVE_HEADER + 1)
    found = [(line, cells) for line, cells in rows if known_column.casefold() in map(str.casefold, cells)]
    # A title may be that one word.
    return next((row for row in found if sum(map(bool, row[1])) > 1), found[0] if found else None)


def _rows(text: str, delimiter: str, path: str, is_strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank: its first line's number, and its stripped cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=is_strict)
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        if is_strict:
            problem = f"line {line} is no valid CSV ({error})"
            raise DataError(path, problem, kind="annotation", fix="check its quotes") from None

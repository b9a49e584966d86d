"""Samples whose files lie in a table's cells."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg._decoders.cells import CellsDecoder, file_in
from streamseg._formats.cells import Row
from streamseg._formats.images import read_shape
from streamseg._listings.listing import Listing
from streamseg._listings.table import FileColumns, TableListing, TableRow, row_decoder, row_sample
from streamseg._storage import Reads
from streamseg._structures.chunks import Chunks
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class Cells(ABC):
    """The columns of a table that are too large to be listed. Its rows are counted through all its files.

    Attributes:
        is_remote, keeps_reads: As in `Listing`.
    """

    is_remote = keeps_reads = False

    @abstractmethod
    def row(self, number: int) -> Row: ...

    @abstractmethod
    def key(self, number: int) -> str:
        """The row's default one."""

    @abstractmethod
    def sampled(self) -> list[int]:
        """A few rows from all over the table, which are quick to read."""

    def chunks(self, columns: Sequence[str]) -> list[Chunks]:
        """As `Listing.chunks`, if these columns are read."""
        return []


class CellColumns(NamedTuple):
    """As in `CellsDecoder`."""

    files: tuple[str, ...]
    extras: tuple[str, ...]
    root: str


class CellListing(Listing):
    """`listed` has all but the files. `rows` gives each of its samples' row in `cells`, and rises."""

    def __init__(self, listed: TableListing, cells: Cells, rows: Sequence[int], columns: CellColumns) -> None:
        self._listed, self._cells, self._rows, self._columns = listed, cells, np.array(rows, np.int64), columns
        self._chunks = [
            own._replace(starts=np.searchsorted(self._rows, own.starts))
            for own in cells.chunks(columns.files + columns.extras)
        ]
        self.is_remote, self.keeps_reads = cells.is_remote, cells.keeps_reads
        self.reader = partial(_listed, listed.columns, columns)

    def __len__(self) -> int:
        return len(self._listed)

    def record(self, index: int) -> tuple[TableRow, Row]:
        return self._listed.record(index), self._cells.row(self._rows.item(index))

    def fetch(self, record: tuple[TableRow, Row]) -> dict[str, bytes]:
        row, columns = record[1], self._columns
        cells: dict[str, Any] = {row.name(column): row.cell(column) for column in columns.files + columns.extras}
        return {name: cell for name, cell in cells.items() if isinstance(cell, bytes)}

    def key(self, index: int) -> str:
        return self._listed.key(index)

    def path(self, index: int) -> str | None:
        row = self._cells.row(self._rows.item(index))
        return row.file and f"{row.file}/{row.number}"

    def chunks(self) -> list[Chunks]:
        return self._chunks

    def shape(self, index: int) -> Shape:
        path, data = file_in(self.record(index)[1], self._columns.files[0], self._columns.root)
        return read_shape(path, Reads(None if data is None else {path: data}))

    def _digest(self) -> str:
        return self._listed.digest


def _listed(shared: FileColumns, columns: CellColumns, record: tuple[TableRow, Row]) -> Sample:
    listed, row = record
    return row_sample(shared, listed, CellsDecoder(row, *columns, partial(row_decoder, shared, listed.masks)))

"""Decoding files that lie in a table's cells."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from streamseg._errors import DataError, without_fix
from streamseg._formats.cells import Row
from streamseg._storage import DIRECT, Reads, is_url
from streamseg._storage.urls import plain
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample


@dataclass
class CellsDecoder(Decoder):
    """It hands the cells to the decoder that such files would have.

    Attributes:
        columns: The columns of files, with the image's first.
        extras: Further columns, which were too large to be listed.
        root: Where the path in a cell without bytes starts.
        for_paths: Makes that decoder from the files' paths.
    """

    source: Row
    columns: tuple[str, ...]
    extras: tuple[str, ...]
    root: str
    for_paths: Callable[[Sequence[str]], Decoder]

    def unpacked(self, sample: Sample, reads: Reads = DIRECT) -> tuple[Sample, Reads]:
        """The sample with that decoder and with its extras, and the way to its files."""
        if self.source.file is not None:
            reads.held(self.source.file)  # so that a cache notes it
        found = [file_in(self.source, column, self.root, reads) for column in self.columns]
        if self.extras:
            sample = sample.with_only_extras(
                {name: self._extra(name, reads) for name in self.extras} | {**sample.extras}
            )
        sample = sample.identified(path=found[0][0]).with_decoder(self.for_paths([path for path, _ in found]))
        return sample, reads.holding({path: data for path, data in found if data is not None})

    def _extra(self, column: str, reads: Reads) -> Any:
        return reads.held(self.source.name(column)) or self.source.cell(column)

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        try:
            unpacked, reads = self.unpacked(sample, decoding.reads)
            return unpacked.decoded(decoding._replace(reads=reads)).identified(path=sample.path)
        except DataError as error:
            raise in_row(error, self.source, self.columns) from None


def file_in(row: Row, column: str, root: str, reads: Reads = DIRECT) -> tuple[str, bytes | None]:
    """A name for the cell, and its bytes; or the path that it holds."""
    cell = reads.held(name := row.name(column)) or row.cell(column)
    if isinstance(cell, bytes):
        return name, cell
    if isinstance(cell, str) and cell.strip() and cell.isprintable():
        return plain(cell) if is_url(cell) else os.path.join(root, cell), None
    if cell is None:
        raise row.error(column, "the cell is null", "fill it in, or remove the row", "missing")
    raise row.error(column, f"expected a file's bytes or its path, found {cell!r:.60}", "name another column")


def in_row(error: DataError, row: Row, columns: Sequence[str]) -> DataError:
    """With the table for its path, and the row in its text."""
    problem = without_fix(error.problem, error.fix)
    if column := next((own for own in columns if row.name(own) == error.path), None):
        return row.error(column, problem, error.fix, error.kind)
    if error.path == row.table:
        return error
    return DataError(error.path, f"{problem} (row {row.number} of {row.table})", kind=error.kind, fix=error.fix)

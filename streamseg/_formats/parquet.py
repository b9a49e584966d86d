"""Parquet files. A cell can only be read with its whole row group's column, so recent ones are kept in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from io import BufferedReader
from typing import Any, NamedTuple

from streamseg._errors import DataError
from streamseg._formats.cells import Row, arrow, unwrapped
from streamseg._formats.recent import LargeReads
from streamseg._storage import is_url, open_file, stamp
from streamseg._storage.faults import raise_if_outside

_ROWS_AT_ONCE = 64
_GROUPS_AT_ONCE = 4
_BYTES_PER_CELL = 48


class Footer(NamedTuple):
    """Attributes:
    schema: Arrow's.
    rows: Those of each row group.
    sizes: For each column, its bytes in each row group, without compression.
    """

    schema: Any
    rows: list[int]
    sizes: dict[str, list[int]]


def read_footer(path: str) -> Footer:
    with _opened(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
        if len(set(schema.names)) < len(schema.names):
            raise DataError(path, f"several columns have one name: {schema.names}", kind="invalid", fix="rename them")
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        leaves = iter(range(metadata.num_columns))
        owned = {field.name: [next(leaves) for _ in range(_leaves(field.type))] for field in schema}
        sizes = {
            name: [sum(max(group.column(leaf).total_uncompressed_size, 0) for leaf in own) for group in groups]
            for name, own in owned.items()
        }
        if any(group.num_rows < 0 for group in groups) or sum(g.num_rows for g in groups) != metadata.num_rows:
            raise ValueError("its row groups do not add up to its rows")
        return Footer(schema, [group.num_rows for group in groups], sizes)


def _leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(number).type) for number in range(kind.num_fields)) or 1


def read_columns(path: str, columns: Sequence[str]) -> Any:
    """An Arrow table."""
    with _opened(path) as file:
        table = file.read(columns, use_threads=False).select(columns)
        table.validate(full=True)
        if columns and len(table) != file.metadata.num_rows:
            raise ValueError(f"its columns have {len(table)} of its {file.metadata.num_rows} rows")
        return table


@contextmanager
def _opened(path: str, part: str = "it") -> Iterator[Any]:
    pyarrow = arrow()
    try:
        with open_file(path) as source:
            metadata = _metadata(path, stamp(path))
            yield pyarrow.parquet.ParquetFile(
                source.raw if is_url(path) and isinstance(source, BufferedReader) else source,  # no byte too many
                metadata=metadata,
                pre_buffer=False,
                page_checksum_verification=True,
            )
    except DataError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise_if_outside(error)
        problem = f"{part} cannot be read as Parquet ({str(error).strip():.200})"
        raise DataError(path, problem, kind="unreadable", fix="is it cut short? Replace it") from None


@lru_cache(64)
def _metadata(path: str, _stamp: object) -> Any:
    with open_file(path) as source:
        return arrow().parquet.read_metadata(source)


class RowGroup(NamedTuple):
    """`first` is its first row's number in the file, which had `file_size` bytes when it was listed."""

    path: str
    number: int
    first: int
    rows: int
    file_size: int


def kept_groups(name: str, budget: int) -> LargeReads[list[Any]]:
    return LargeReads(name, budget, _size_of, _GROUPS_AT_ONCE)


def _read_cells(group: RowGroup, column: str) -> list[Any]:
    part = f"the column {column!r} in rows {group.first} to {group.first + group.rows - 1}"
    cells, seen = [], dict[tuple[int, bytes], bytes]()
    with _opened(group.path, part) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, [group.number], [column], use_threads=False):
            cells += [_shared(unwrapped(cell), seen) for cell in batch.column(column).to_pylist()]
        if len(cells) != group.rows:
            raise ValueError(f"it has {len(cells)} cells")
    return cells


def _shared(cell: Any, seen: dict[tuple[int, bytes], bytes]) -> Any:
    """The file stores equal cells once, and the order's window is measured in the file's sizes."""
    if not isinstance(cell, bytes):
        return cell
    known = seen.setdefault((len(cell), cell[-32:]), cell)  # hashing all of it would cost as much as reading it
    return known if known == cell else cell


def _size_of(cell: Any) -> int:
    if isinstance(cell, list | dict):
        inner = {id(one): one for one in (cell.values() if isinstance(cell, dict) else cell)}
        return 8 * len(cell) + sum(map(_size_of, inner.values()))
    return _BYTES_PER_CELL + (len(cell) if isinstance(cell, bytes | str) else 0)


@dataclass
class ParquetRow(Row):
    kept: LargeReads[list[Any]]
    group: RowGroup
    number: int

    def __post_init__(self) -> None:
        self.table = self.file = self.group.path

    def cell(self, column: str) -> Any:
        group = self.group
        if (now := stamp(group.path))[0] != group.file_size:
            problem = "it has changed since it was listed"
            raise DataError(group.path, problem, kind="invalid", fix="call the source again")
        return self.kept.get((group, column, now), partial(_read_cells, group, column))[self.number - group.first]

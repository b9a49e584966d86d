"""Parquet files."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from streamseg._arguments import positive
from streamseg._decoders.runs import PixelOrder
from streamseg._errors import DataError, some_of
from streamseg._fields.dense import Interpolation
from streamseg._formats.cells import ArrowColumn, arrow, stored_class_names
from streamseg._formats.parquet import Footer, read_columns, read_footer
from streamseg._formats.table import Table
from streamseg._listings.parquet import ParquetCells
from streamseg._pipe.pipe import Pipe
from streamseg._storage import absolute, can_list, existing_folder, isdir, overlapped
from streamseg._storage.patterns import find_shards
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._coding import Palette
from streamseg.sources._rows import Store, tabled
from streamseg.sources._table_options import TableOptions, column_named, columns_to_read

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_SPLIT = re.compile(r"(?<![a-z])(train|training|val|valid|validation|eval|dev|test|testing)(?![a-z])")
_COUNTED = re.compile(r"-\d+-of-\d+[^/]*(?=\.\w+$)")


def parquet(
    path: PathLike | Sequence[PathLike],
    *,
    image: str = "image",
    label: str | None = "label",
    dense: Sequence[str] | Mapping[str, Interpolation | Mapping[str, Any]] = (),
    run_lengths: PixelOrder | None = None,
    run_class: str | None = None,
    multi_label: bool | str = False,
    targets: str | Sequence[str] | None = None,
    key: str | None = None,
    extras: Sequence[str] | None = None,
    root: PathLike | None = None,
    num_classes: int | None = None,
    reduce_zero_label: bool = False,
    label_map: Mapping[int, int] | None = None,
    palette: Palette | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
    memory_mb: float = 1024,
) -> Pipe[Sample]:
    """One sample for each row of Parquet files, local or remote. It needs the extra `parquet`.

    A file's cell holds its bytes, its path, or the Hugging Face hub's {"bytes": …, "path": …}.

    Args:
        path: A file, a folder, a glob such as "data/train-*.parquet", a brace range, or a list of them.
        image, label, dense, run_lengths, run_class, multi_label, targets: As in `table`. A column that `datasets`
            wrote as a ClassLabel brings its class names.
        key: A column of unique names. By default the key is "file/row", or the image's path in a table of paths.
        extras: The further columns to read. By default that is all but those with bytes or with over 4 kB a row.
            If you name such a column, it arrives at `decode`.
        root: Where relative paths start. By default, the first file's folder.
        num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names: As in `table`.
        memory_mb: For row groups, in 10⁶ bytes on each rank. `shuffle` mixes the rows of as many as fit in two
            thirds of it, so the order depends on it.
    """
    options = TableOptions(
        *(image, label, dense, run_lengths, run_class, multi_label, targets, key),
        *(num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names),
    )
    budget = int(positive("memory_mb", memory_mb) * 1e6)
    written, files = parquet_files(path)
    footers = dict(zip(files, overlapped(read_footer, files, files[0]), strict=True))
    cells, schema = ParquetCells(footers, budget), footers[files[0]].schema
    widths = {
        name: sum(sum(footer.sizes.get(name, ())) for footer in footers.values()) / max(len(cells), 1)
        for name in schema.names
    }
    listed, unlisted = columns_to_read(files[0], schema, widths, options, extras)
    _require_alike(footers, listed + unlisted)
    columns: dict[str, Any] = _read(files, listed) | dict.fromkeys(unlisted, range(len(cells)))
    sheet = Table(written, columns, range(len(cells)), None, lambda at: ((row := cells.row(at)).table, row.number))
    folder = os.path.dirname(files[0]) if root is None else existing_folder(root)
    store = Store(cells, unlisted, stored_class_names(schema))
    return tabled(sheet, folder, f"parquet({written!r})", options, _cells_of, store)


def parquet_files(path: PathLike | Sequence[PathLike]) -> tuple[str, list[str]]:
    """What stands for them in messages, and their paths."""
    parts = [path] if isinstance(path, str | os.PathLike) else path
    if not isinstance(parts, Sequence) or not parts or not all(isinstance(p, str | os.PathLike) for p in parts):
        raise TypeError(f"parquet takes a path or a list of them, got {path!r:.60}")
    files = list(dict.fromkeys(file for part in parts for file in _files(part)))
    return absolute(parts[0]), files


def split_of(name: str) -> str:
    """The last word in a relative path that names a split, or nothing."""
    return "".join(_SPLIT.findall(name.lower())[-1:])


def _files(written: PathLike) -> list[str]:
    path = absolute(written)
    if not (can_list(path) and isdir(path)):
        return find_shards(written, PARQUET_SUFFIXES)[1]
    files = find_shards(os.path.join(path, "**"), PARQUET_SUFFIXES)[1]
    if len(splits := {split_of(file[len(path) :]): file[len(path) + 1 :] for file in files}) > 1:
        problem = f"it holds several splits, which would be mixed: {some_of(list(splits.values()))}"
        raise DataError(path, problem, kind="ambiguous_name", fix="name one with a glob, such as train-*.parquet")
    return files


def _require_alike(footers: dict[str, Footer], columns: list[str]) -> None:
    (first, model), *others = footers.items()
    names = stored_class_names(model.schema)
    for path, footer in others:
        own = stored_class_names(footer.schema)
        for column in columns:
            if column not in footer.sizes:
                problem = f"its rows, from row 0, have no column {column!r}, which {first} has"
                raise DataError(path, problem, kind="invalid", fix="leave out the file, or that column with extras=")
            if own.get(column) != names.get(column):
                problem = f"its column {column!r} has other class names than in {first}"
                raise DataError(path, problem, kind="label_range", fix="write the files with the same classes")


def _read(files: list[str], columns: list[str]) -> dict[str, ArrowColumn]:
    if not columns:
        return {}
    tables = list(overlapped(partial(read_columns, columns=columns), files, files[0]))
    try:
        table = arrow().concat_tables(tables, promote_options="permissive")
    except arrow().ArrowException as error:
        problem = f"the files' columns differ in type ({error})"
        raise DataError(
            files[0], problem, kind="invalid", fix="write them alike, or leave that column out with extras="
        ) from None
    return {name: ArrowColumn(table.column(name)) for name in columns}


def _cells_of(path: str, column: str) -> list[Any]:
    """Of another split, which may have another number of files."""
    files = _files(_COUNTED.sub("-*", path))
    name = column_named(files[0], read_footer(files[0]).schema.names, column)
    return list(_read(files, [name])[name])

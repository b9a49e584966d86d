"""A spreadsheet of files."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, get_args

import numpy as np

from streamseg._arguments import option
from streamseg._decoders.image import DenseColumn
from streamseg._decoders.runs import PixelOrder
from streamseg._errors import DataError, some_of
from streamseg._fields.dense import Interpolation
from streamseg._formats.agreement import LabelFile, sampled
from streamseg._formats.images import LABEL_SUFFIXES
from streamseg._formats.limits import MAX_SET_ANNOTATION_BYTES
from streamseg._formats.table import Table, is_blank, read_csv
from streamseg._formats.witness import refuse
from streamseg._listings.locating import LoosePaths
from streamseg._listings.table import FileColumns, TableListing, located
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, existing_folder, is_url, isfile
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._class_labels import Origin, class_ids
from streamseg.sources._coding import Palette, checked_coding
from streamseg.sources._run_lengths import mask_classes, masks_by_image, values_by_image

_ROWS_TRIED = 8


def table(
    rows: PathLike | Sequence[Mapping[str, Any]] | Any,
    *,
    image: str = "image",
    label: str | None = "label",
    dense: Sequence[str] | Mapping[str, Interpolation | Mapping[str, Any]] = (),
    run_lengths: PixelOrder | None = None,
    run_class: str | None = None,
    key: str | None = None,
    root: PathLike | None = None,
    num_classes: int | None = None,
    reduce_zero_label: bool = False,
    label_map: Mapping[int, int] | None = None,
    palette: Palette | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
    max_annotation_bytes: int = MAX_SET_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """One sample for each row, in their order. Columns that no argument names are in `extras`, even before `decode`.

    Args:
        rows: A CSV file with a header, a pandas or Polars DataFrame, or a list of dicts.
        image: The column of image files. Column names match in any letter case.
        label: The column of label map files, for `semantic`; or of class ids or names, for `label`. None, or the
            default in a table without it, is for no labels.
        dense: Columns of further image or .npy files, which become `Dense` extras: a list; or a dict that gives each
            its interpolation, or the arguments of `Dense`, as in `{"before": "bilinear", "depth": {"fill": -1}}`.
        run_lengths: The label column holds masks as "start length start length …", as on Kaggle. Pixels count
            from 1, down the "columns" or along the "rows". An image's rows become one sample, whose `semantic` is 0
            where no mask lies.
        run_class: The column with each such mask's class, as a number from 1 or a name. Without it, all are class 1.
        key: A column of unique names. By default the key is the image's path from `root`.
        root: Where relative paths start. By default, the CSV file's folder, or else the current one.
        num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names: As in `segmentation`. Of
            these, whole samples' classes take `num_classes` and `class_names`, as in `classification`.
        max_annotation_bytes: A larger CSV file is refused.
    """
    dense_columns = _dense_columns(dense)
    for argument, name in (
        ("image", image),
        ("label", label or ""),
        ("key", key or ""),
        ("run_class", run_class or ""),
    ):
        if not isinstance(name, str):
            raise TypeError(f"{argument} must be a column's name, got {name!r:.60}")
    if run_lengths is not None:
        option("run_lengths", run_lengths, get_args(PixelOrder))
    if (run_class and not run_lengths) or (run_lengths and not label):
        raise ValueError("run_class= needs run_lengths=, and that needs label= to name the column of masks")
    is_file = isinstance(rows, str | os.PathLike)
    sheet = read_csv(absolute(rows), image, max_annotation_bytes) if is_file else _in_memory(rows)  # type: ignore[arg-type]
    if not sheet.places:
        problem = "expected a row for each sample, found none"
        raise DataError(sheet.name, problem, kind="invalid", fix="fill in the rows")
    folder = existing_folder(root) if root is not None else os.path.dirname(sheet.name) if is_file else os.getcwd()
    if label == "label" and not run_lengths and not any(name.casefold() == label for name in sheet.columns):
        label = None
    image = _column(sheet, image)
    label, key, run_class = (name and _column(sheet, name) for name in (label, key, run_class))
    dense_names = [_column(sheet, column.name) for column in dense_columns]
    if label and not (run_lengths or class_names):
        _require_no_run_lengths(sheet, label)
    sheet = _full_rows(sheet, [name for name in (image, None if run_lengths else label, key, *dense_names) if name])

    coding, labels, classes, files = None, None, Classes(), [image, *dense_names]

    def cells_of(path: str) -> list[Any]:
        other = read_csv(path, image, max_annotation_bytes)
        return _stripped(other, _column(other, run_class or label or ""))

    origin = Origin(sheet.name, sheet.error, cells_of)
    if label and not run_lengths and any(_names_a_file(cell) for cell in sheet.columns[label]):
        classes, coding = checked_coding(num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names)
        files.insert(1, label)
    elif reduce_zero_label or label_map or palette is not None or ignore_index is not None:
        raise ValueError(f"a label map's options need label= to name a column of files, among {list(sheet.columns)}")
    elif run_lengths:
        written = _stripped(sheet, run_class) if run_class else None
        labels, classes = mask_classes(written, len(sheet.places), num_classes, class_names, origin)
    elif label:
        labels, classes = class_ids(_stripped(sheet, label), num_classes, class_names, origin)
    elif num_classes or class_names:
        raise ValueError(f"classes need label= to name a column, among {list(sheet.columns)}")
    paths = [_paths(sheet, name, folder) for name in files]
    keys = [str(cell) for cell in _stripped(sheet, key)] if key else paths[0]
    extras = {name: sheet.values(name) for name in sheet.columns if name not in (*files, label, run_class)}
    columns = FileColumns(coding, dense_columns, run_lengths, classes.ignore_index if run_lengths else 255)
    if run_lengths and label and labels:
        groups = _rows_by_key(sheet, keys, paths)
        keys, *paths = ([column[rows[0]] for rows in groups] for column in (keys, *paths))
        extras = {name: values_by_image(values, groups) for name, values in extras.items()}
        listing = TableListing(folder, keys, paths, columns, None, extras, masks_by_image(sheet, label, labels, groups))
    else:
        _require_unique(sheet, keys)
        if coding is not None:
            coding.learn([LabelFile(located(folder, paths[1][row])) for row in sampled(len(paths[1]))])
        listing = TableListing(folder, keys, paths, columns, labels, extras)
    return listed_pipe(listing, f"table({sheet.name!r})" if is_file else "table(…)", classes)


def _require_no_run_lengths(sheet: Table, label: str) -> None:
    """Before the empty cells of images without a mask are taken for the fault."""
    cells = [(row, str(cell).split()) for row, cell in enumerate(sheet.columns[label]) if not is_blank(cell)]
    cells = [(row, words) for row, words in cells if words != ["-1"]]
    if cells and all(len(words) % 2 == 0 and "".join(words).isdecimal() for _, words in cells):
        fix = "say how pixels are counted, with run_lengths='columns' (usual on Kaggle) or 'rows'"
        raise sheet.error(cells[0][0], f"seems to have run lengths in the column {label!r}", fix)


def _rows_by_key(sheet: Table, keys: list[str], paths: list[list[str]]) -> list[list[int]]:
    groups: dict[str, list[int]] = {}
    for row, key in enumerate(keys):
        (rows := groups.setdefault(key, [])).append(row)
        if any(column[row] != column[rows[0]] for column in paths):
            raise sheet.error(row, f"repeats {key!r} of {sheet.place(rows[0])} with other files", "correct it")
    return list(groups.values())


def _dense_columns(dense: Any) -> tuple[DenseColumn, ...]:
    named = (
        dense if isinstance(dense, Mapping) else dict.fromkeys([dense] if isinstance(dense, str) else dense, "nearest")
    )
    columns = []
    for name, given in named.items():
        arguments = given if isinstance(given, Mapping) else {"interpolation": given}
        fill = arguments.get("fill", 0)
        if (
            not isinstance(name, str)
            or arguments.keys() - {"interpolation", "fill"}
            or not isinstance(fill, int | float)
        ):
            raise TypeError(f"dense takes columns' names, each with an interpolation and a fill, got {dense!r:.80}")
        columns.append(DenseColumn(name, **arguments))
        option("interpolation", columns[-1].interpolation, get_args(Interpolation))
    return tuple(columns)


def _in_memory(rows: Any) -> Table:
    columns: dict[Any, list[Any]]
    if hasattr(rows, "columns") and not isinstance(rows, Sequence):
        if len(set(rows.columns)) < len(rows.columns):
            raise ValueError(f"several columns have one name: {list(rows.columns)}")
        columns = {name: rows[name].to_list() for name in rows.columns}
    elif isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows):
        columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(n for row in rows for n in row)}
    else:
        raise TypeError(f"rows must be a CSV file's path, a DataFrame or a list of dicts, got {rows!r:.60}")
    cells = {
        str(name): [v.item() if isinstance(v, np.generic) else v for v in column] for name, column in columns.items()
    }
    return Table("the table", cells, list(range(len(rows))))


def _column(sheet: Table, name: str) -> str:
    fits = (
        [name] if name in sheet.columns else [own for own in sheet.columns if own.strip().casefold() == name.casefold()]
    )
    if len(fits) != 1:
        problem = f"expected one column named {name!r}, found {some_of(list(sheet.columns), 20)}"
        raise DataError(sheet.name, problem, kind="invalid", fix="name one of them")
    return fits[0]


def _names_a_file(cell: Any) -> bool:
    is_text = isinstance(cell, str)
    return isinstance(cell, os.PathLike) or (is_text and cell.strip().lower().endswith(LABEL_SUFFIXES))


def _stripped(sheet: Table, name: str) -> list[Any]:
    return [cell.strip() if isinstance(cell, str) else cell for cell in sheet.columns[name]]


def _full_rows(sheet: Table, names: list[str]) -> Table:
    """Any other is refused, which a check goes on past."""
    gaps = set()
    for name in names:
        for row, cell in enumerate(_stripped(sheet, name)):
            if is_blank(cell):
                refuse(sheet.error(row, f"has nothing in the column {name!r}", "fill it in, or remove the row"))
                gaps.add(row)
    if len(gaps) == len(sheet.places):
        problem = "expected a row for each sample, found none that is complete"
        raise DataError(sheet.name, problem, kind="invalid", fix="fill in the rows")
    return sheet.without(gaps) if gaps else sheet


def _paths(sheet: Table, name: str, folder: str) -> list[str]:
    """With forward slashes, and from `folder` where they lie in it, so that keys do not depend on its place."""
    paths, inside, loose = [], os.path.join(folder, ""), LoosePaths()
    for row, cell in enumerate(_stripped(sheet, name)):
        if not isinstance(cell, str | os.PathLike) or (not (path := os.fspath(cell)).isprintable() and "\n" in path):
            raise sheet.error(row, f"has {cell!r:.80} in the column {name!r}; expected a file's path", "correct it")
        path = absolute(path) if is_url(path) or path.startswith("~/") else posixpath.normpath(path.replace("\\", "/"))
        if not (path.isascii() or is_url(whole := located(folder, path)) or isfile(whole)):
            path = loose.find(folder, path.removeprefix(inside).split("/")) or path  # macOS spells accents its own way
        paths.append(path.removeprefix(inside))
    if not any(isfile(located(folder, path)) for path in paths[:_ROWS_TRIED]):
        problem = f"names {located(folder, paths[0])}, which does not exist"
        ending = "" if os.path.splitext(paths[0])[1] else 'add the ending, such as ".png", to each name, and '
        raise sheet.error(0, problem, f"{ending}say where paths start with root=", "missing")
    unusual = (row for row, path in enumerate(paths) if not path.lower().endswith(LABEL_SUFFIXES))
    for row in islice(unusual, _ROWS_TRIED):
        if not isfile(located(folder, paths[row])):
            raise sheet.error(row, f"has {paths[row]!r:.80} in the column {name!r}, which is no file", "remove the row")
    return paths


def _require_unique(sheet: Table, keys: list[str]) -> None:
    firsts: dict[str, int] = {}
    for row, key in enumerate(keys):
        if (first := firsts.setdefault(key, row)) != row:
            advice = "remove one, or name unique keys with key="
            refuse(sheet.error(row, f"repeats {key!r} of {sheet.place(first)}", advice))

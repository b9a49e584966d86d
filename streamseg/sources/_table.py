"""A spreadsheet of files."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamseg._decoders.runs import PixelOrder
from streamseg._fields.dense import Interpolation
from streamseg._formats.limits import MAX_SET_ANNOTATION_BYTES
from streamseg._formats.table import Table, read_csv
from streamseg._pipe.pipe import Pipe
from streamseg._storage import absolute, existing_folder
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._coding import Palette
from streamseg.sources._rows import stripped, tabled
from streamseg.sources._table_options import TableOptions, column_named


def table(
    rows: PathLike | Sequence[Mapping[str, Any]] | Any,
    *,
    image: str = "image",
    label: str | None = "label",
    dense: Sequence[str] | Mapping[str, Interpolation | Mapping[str, Any]] = (),
    run_lengths: PixelOrder | None = None,
    run_class: str | None = None,
    multi_label: bool | str = False,
    targets: str | Sequence[str] | None = None,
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
        multi_label: The label column holds any number of classes: a list, or text that commas, semicolons or bars
            part. Give the text that parts them if it is another, such as " ". `extras["targets"]` is then
            `Targets` with a 1 for each.
        targets: A column of numbers, or a list of such columns, which become `Targets` in `extras["targets"]`.
        key: A column of unique names. By default the key is the image's path from `root`.
        root: Where relative paths start. By default, the CSV file's folder, or else the current one.
        num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names: As in `segmentation`. Of
            these, whole samples' classes take `num_classes` and `class_names`, as in `classification`.
        max_annotation_bytes: A larger CSV file is refused.
    """
    options = TableOptions(
        *(image, label, dense, run_lengths, run_class, multi_label, targets, key),
        *(num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names),
    )
    is_file = isinstance(rows, str | os.PathLike)
    sheet = read_csv(absolute(rows), image, max_annotation_bytes) if is_file else _in_memory(rows)  # type: ignore[arg-type]
    folder = existing_folder(root) if root is not None else os.path.dirname(sheet.name) if is_file else os.getcwd()

    def cells_of(path: str, column: str) -> list[Any]:
        other = read_csv(path, image, max_annotation_bytes)
        return stripped(other, column_named(path, other.columns, column))

    return tabled(sheet, folder, f"table({sheet.name!r})" if is_file else "table(…)", options, cells_of)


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

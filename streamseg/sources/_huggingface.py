"""A data set of Hugging Face's `datasets`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from streamseg._decoders.runs import PixelOrder
from streamseg._errors import DataError
from streamseg._fields.dense import Interpolation
from streamseg._formats.agreement import sampled
from streamseg._formats.cells import ArrowColumn, Row, stored_class_names, unwrapped
from streamseg._formats.table import Table
from streamseg._listings.cells import Cells
from streamseg._pipe.pipe import Pipe
from streamseg._storage import existing_folder
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._coding import Palette
from streamseg.sources._rows import Store, tabled
from streamseg.sources._table_options import TableOptions, columns_to_read

_NAME = "the data set"


def huggingface(
    dataset: Any,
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
) -> Pipe[Sample]:
    """One sample for each row of a `datasets.Dataset`. Its images' bytes go to our decoders, and not through Pillow.

    Args:
        dataset: One split, also after its `select`, `filter` or `shuffle`.
        image, label, dense, run_lengths, run_class, multi_label, targets, extras: As in `parquet`.
        key: A column of unique names. By default the key is the row's number.
        root: Where relative paths start. By default, the current folder.
        num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names: As in `table`.
    """
    options = TableOptions(
        *(image, label, dense, run_lengths, run_class, multi_label, targets, key),
        *(num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names),
    )
    _require_plain_split(dataset)
    schema, count = dataset.features.arrow_schema, len(dataset)
    widths = {name: dataset.data.column(name).nbytes / max(len(dataset.data), 1) for name in schema.names}
    listed, unlisted = columns_to_read(_NAME, schema, widths, options, extras)
    small = dataset.select_columns(listed).with_format("arrow")[:] if listed else None
    columns: dict[str, Any] = {name: ArrowColumn(small[name]) for name in listed if small is not None}
    sheet = Table(_NAME, columns | dict.fromkeys(unlisted, range(count)), range(count))
    read = dataset.select_columns(list(dict.fromkeys(unlisted + listed))).with_format("arrow")
    store = Store(_DatasetCells(read), unlisted, stored_class_names(schema))
    folder = os.getcwd() if root is None else existing_folder(root)
    return tabled(sheet, folder, "huggingface(…)", options, _no_other_split, store)


def _require_plain_split(dataset: Any) -> None:
    if isinstance(dataset, Mapping):
        raise TypeError(f"huggingface takes one split; index it with one of {list(dataset)}")
    if not hasattr(dataset, "features"):
        raise TypeError(f"huggingface takes a datasets.Dataset, got a {type(dataset).__name__}; see sources.dataset")
    if not hasattr(dataset, "__len__"):
        raise TypeError("a streaming data set has no indices; give its files to sources.parquet, or use sources.stream")
    if dataset.format["type"] == "custom":
        raise ValueError(
            "the data set's transform would not run; remove it with with_format(None), or use sources.dataset"
        )


def _no_other_split(path: str, column: str) -> NoReturn:
    raise DataError(path, "it has no file", kind="missing", fix="give its cell the bytes or the path of an image")


class _DatasetCells(Cells):
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def row(self, number: int) -> Row:
        return _DatasetRow(number, self._dataset)

    def key(self, number: int) -> str:
        return str(number)

    def sampled(self) -> list[int]:
        return sampled(len(self._dataset))


@dataclass
class _DatasetRow(Row):
    """It pickles as its cells, so a worker process needs no data set, and a cache goes by their content."""

    number: int
    dataset: Any
    cells: dict[str, Any] | None = None

    table = _NAME

    def _all(self) -> dict[str, Any]:
        if self.cells is None:
            self.cells = self.dataset[self.number].to_pylist()[0]
        return self.cells or {}

    def cell(self, column: str) -> Any:
        return unwrapped(self._all()[column])

    def __reduce__(self) -> tuple[Any, ...]:
        return _DatasetRow, (self.number, None, self._all())

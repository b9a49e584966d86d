"""From the rows of any table to a pipe: what `table`, `parquet` and `huggingface` share."""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from streamseg._decoders.cells import file_in, in_row
from streamseg._errors import DataError
from streamseg._formats.agreement import LabelFile, sampled
from streamseg._formats.images import LABEL_SUFFIXES
from streamseg._formats.labels import LabelCoding
from streamseg._formats.table import Table, is_blank
from streamseg._formats.witness import refuse
from streamseg._listings.cells import CellColumns, CellListing, Cells
from streamseg._listings.locating import LoosePaths
from streamseg._listings.table import FileColumns, TableListing, located
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, is_url, isfile
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg.sources._class_labels import Origin, class_ids
from streamseg.sources._coding import checked_classes, checked_coding
from streamseg.sources._run_lengths import mask_classes, masks_by_image, values_by_image
from streamseg.sources._table_options import NamedColumns, TableOptions, dense_columns
from streamseg.sources._targets import class_sets, target_numbers

_ROWS_TRIED = 8


class Store(NamedTuple):
    """What an Arrow table has beside its listed cells.

    Attributes:
        unlisted: The columns that only `cells` can read.
        class_names: By column, if the table notes them.
    """

    cells: Cells
    unlisted: list[str]
    class_names: Mapping[str, tuple[str, ...]]


def tabled(
    sheet: Table,
    folder: str,
    call: str,
    options: TableOptions,
    cells_of: Callable[[str, str], Sequence[Any]],
    store: Store | None = None,
) -> Pipe[Sample]:
    """Relative paths start at `folder`. `cells_of(path, column)` reads another split's classes."""
    if not sheet.places:
        problem = "expected a row for each sample, found none"
        raise DataError(sheet.name, problem, kind="invalid", fix="fill in the rows")
    named, unlisted = options.named(sheet.name, sheet.columns), store.unlisted if store else []
    label, may_lack_label = named.label, options.run_lengths or options.multi_label
    if label and label not in unlisted and not (may_lack_label or options.class_names):
        _require_no_run_lengths(sheet, label)
    required = (named.image, None if may_lack_label else label, named.key, *named.dense)
    sheet = _full_rows(sheet, [name for name in required if name and name not in unlisted])
    origin = Origin(sheet.name, sheet.error, lambda path: cells_of(path, named.run_class or label or ""))
    classes, coding, labels, targets = _labels(sheet, named, options, origin, store)
    files = [named.image, *([label] if label and coding else []), *named.dense]
    taken = {*files, label, named.run_class, *named.targets, *unlisted}
    extras: dict[str, Any] = {name: sheet.values(name) for name in sheet.columns if name not in taken}
    if targets is not None:
        if "targets" in extras or "targets" in unlisted:
            raise DataError(
                sheet.name, "its column 'targets' would be hidden by the targets", kind="invalid", fix="rename it"
            )
        extras["targets"] = targets

    cells = store.cells if store and unlisted else None
    paths, rows = [] if cells else [_paths(sheet, name, folder) for name in files], sheet.places
    if named.key:
        keys = [str(cell) for cell in stripped(sheet, named.key)]
    else:
        keys = list(map(cells.key, rows)) if cells else paths[0]
    masks = None
    if options.run_lengths and label and labels:
        groups = _rows_by_key(sheet, keys, paths)
        keys, *paths = ([column[own[0]] for own in groups] for column in (keys, *paths))
        extras = {name: values_by_image(values, groups) for name, values in extras.items()}
        masks, labels, rows = masks_by_image(sheet, label, labels, groups), None, [rows[own[0]] for own in groups]
    elif named.key or not cells:
        _require_unique(sheet, keys)
    if coding is not None and cells is not None:
        _learn_from_cells(coding, cells, files[1], folder)
    elif coding is not None:
        coding.learn([LabelFile(located(folder, paths[1][row])) for row in sampled(len(paths[1]))])
    ignore_index = classes.ignore_index if options.run_lengths else 255
    columns = FileColumns(coding, dense_columns(options.dense), options.run_lengths, ignore_index)
    listed = TableListing(folder, keys, paths, columns, labels, extras, masks)
    later = CellColumns(tuple(files), tuple(name for name in unlisted if name not in files), folder)
    return listed_pipe(CellListing(listed, cells, rows, later) if cells else listed, call, classes)


def _labels(
    sheet: Table, named: NamedColumns, options: TableOptions, origin: Origin, store: Store | None
) -> tuple[Classes, LabelCoding | None, list[int] | None, Any]:
    """The classes, how label maps are read, each row's class, and each row's `Targets`."""
    label, count, names = named.label, options.num_classes, options.class_names
    targets = target_numbers(sheet, named.targets, isinstance(options.targets, str)) if named.targets else None
    coded = options.reduce_zero_label, options.label_map, options.palette, options.ignore_index
    may_be_files = not (options.run_lengths or options.multi_label)
    if (
        label
        and may_be_files
        and ((store and label in store.unlisted) or any(map(_names_a_file, sheet.columns[label])))
    ):
        return *checked_coding(count, *coded, names), None, targets
    if coded[0] or coded[1] or coded[2] is not None or coded[3] is not None:
        raise ValueError(f"a label map's options need label= to name a column of files, among {list(sheet.columns)}")
    if options.run_lengths:
        written = stripped(sheet, named.run_class) if named.run_class else None
        labels, classes = mask_classes(written, len(sheet.places), count, names, origin)
        return classes, None, labels, None
    if not label:
        if count or names:
            raise ValueError(f"classes need label= to name a column, among {list(sheet.columns)}")
        return Classes(), None, None, targets
    cells, stated = stripped(sheet, label), None
    if stored := store and store.class_names.get(label):  # the cells are ids then, even if the names are numbers
        stated = _stored_classes(sheet, label, cells, stored, count, names)
        count, names = stated.number, None
    if options.multi_label:
        sets, classes = class_sets(cells, options.multi_label, count, names, origin)
        return stated or classes, None, None, sets
    labels, classes = class_ids(cells, count, names, origin)
    return stated or classes, None, labels, targets


def _stored_classes(
    sheet: Table, label: str, cells: list[Any], stored: Sequence[str], count: int | None, names: Sequence[str] | None
) -> Classes:
    if -1 in cells:
        problem = f"has −1 in the column {label!r}, which stands for no class"
        raise sheet.error(cells.index(-1), problem, "give label=None for a split without labels")
    classes = checked_classes(count, stored if names is None else names, None, None)
    for number, name in enumerate(classes.names or ()):
        if name in stored and stored[number : number + 1] != (name,):
            raise ValueError(f"class_names has {name!r} at {number}, but the table stores it as {stored.index(name)}")
    return classes


def _learn_from_cells(coding: LabelCoding, cells: Cells, column: str, folder: str) -> None:
    files, rows = [], {}
    for row in map(cells.row, cells.sampled()):
        with suppress(DataError):  # `decode` has the word on a bad one
            path, data = file_in(row, column, folder)
            files.append(LabelFile(path, partial(lambda held: held, data)))
            rows[path] = row
    try:
        coding.learn(files)
    except DataError as error:
        raise in_row(error, rows[error.path], [column]) from None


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


def _names_a_file(cell: Any) -> bool:
    is_text = isinstance(cell, str)
    return isinstance(cell, os.PathLike) or (is_text and cell.strip().lower().endswith(LABEL_SUFFIXES))


def stripped(sheet: Table, name: str) -> list[Any]:
    return [cell.strip() if isinstance(cell, str) else cell for cell in sheet.columns[name]]


def _full_rows(sheet: Table, names: list[str]) -> Table:
    """Any other is refused, which a check goes on past."""
    gaps = set()
    for name in names:
        for row, cell in enumerate(stripped(sheet, name)):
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
    for row, cell in enumerate(stripped(sheet, name)):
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

"""Samples whose files and values are named one by one."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg._decoders.image import DenseColumn, ImageDecoder
from streamseg._decoders.runs import PixelOrder, RunsDecoder
from streamseg._formats.images import read_shape
from streamseg._formats.labels import LabelCoding
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._storage import is_url
from streamseg._structures.decoder import Decoder
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class FileColumns(NamedTuple):
    """What all rows share. With a `coding`, a row's second file is its label map; the others are `dense`."""

    coding: LabelCoding | None = None
    dense: tuple[DenseColumn, ...] = ()
    run_order: PixelOrder | None = None
    ignore_index: int = 255


class TableRow(NamedTuple):
    key: str
    paths: tuple[str, ...]
    label: int | None
    extras: dict[str, Any]
    masks: str


class TableListing(Listing):
    def __init__(
        self,
        root: str,
        keys: Sequence[str],
        paths: Sequence[Sequence[str]],
        columns: FileColumns,
        labels: Sequence[int] | None = None,
        extras: Mapping[str, Any] | None = None,
        masks: Sequence[str] | None = None,
    ) -> None:
        """`paths` has a column for each file of a row, the image first. They are absolute, or relative to `root`.

        With `columns.run_order`, `masks` has JSON of each row's masks, as `RunsDecoder` takes them.
        """
        self._masks = None if masks is None else Strings(masks)
        self._root, self._keys = root, Strings(keys)
        self._paths = [self._keys if column is keys else Strings(column) for column in paths]
        self._labels = None if labels is None else np.array(labels, np.int64)
        self._extras = {name: _compact(values) for name, values in (extras or {}).items()}
        self.is_remote = is_url(root) or any(is_url(column[0]) for column in paths)
        self.columns, self.reader = columns, partial(_listed, columns)

    def __len__(self) -> int:
        return len(self._keys)

    def record(self, index: int) -> TableRow:
        paths = tuple(located(self._root, column[index]) for column in self._paths)
        extras = {name: v.item(index) if isinstance(v, np.ndarray) else v[index] for name, v in self._extras.items()}
        label = None if self._labels is None else self._labels.item(index)
        return TableRow(self._keys[index], paths, label, extras, "" if self._masks is None else self._masks[index])

    def key(self, index: int) -> str:
        return self._keys[index]

    def shape(self, index: int) -> Shape:
        return read_shape(located(self._root, self._paths[0][index]))

    def _digest(self) -> str:
        return self._keys.digest()


def located(root: str, path: str) -> str:
    return path if is_url(path) else os.path.join(root, path)


def _compact(values: Any) -> Any:
    if not isinstance(values, list):  # it has flat arrays of its own
        return values
    kinds = set(map(type, values))
    if kinds == {str}:
        return Strings(values)
    is_plain = kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, values)) < 2**63)
    return np.array(values) if is_plain else list(values)


def row_decoder(columns: FileColumns, masks: str, paths: Sequence[str]) -> Decoder:
    has_label = columns.coding is not None
    decoder = ImageDecoder(
        paths[1] if has_label else None, columns.coding, columns.dense, tuple(paths[1 + has_label :])
    )
    return RunsDecoder(decoder, columns.run_order, json.loads(masks)) if columns.run_order else decoder


def row_sample(columns: FileColumns, row: TableRow, decoder: Decoder) -> Sample:
    ignore_index = columns.coding.ignore_index if columns.coding else columns.ignore_index
    sample = Sample.listed(Identity(row.key, row.paths[0] if row.paths else None, ignore_index), decoder)
    return sample.with_targets(row.label, {}).with_only_extras(row.extras)


def _listed(columns: FileColumns, row: TableRow) -> Sample:
    return row_sample(columns, row, row_decoder(columns, row.masks, row.paths))

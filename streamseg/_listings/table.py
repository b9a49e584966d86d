"""Samples whose files and values are named one by one."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg._formats.images import read_shape
from streamseg._formats.labels import LabelCoding
from streamseg._formats.options import DecodeOptions
from streamseg._listings.decoding import decode_pair, read_dense
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._storage import is_url
from streamseg._structures.dense import Interpolation
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class DenseColumn(NamedTuple):
    name: str
    interpolation: Interpolation = "nearest"
    fill: float = 0


class Fields(NamedTuple):
    """What all rows share. With a `coding`, a row's second file is its label map; the others are `dense`."""

    coding: LabelCoding | None = None
    dense: tuple[DenseColumn, ...] = ()


class _Row(NamedTuple):
    key: str
    paths: tuple[str, ...]
    label: int | None
    extras: dict[str, Any]


class TableListing(Listing):
    def __init__(
        self,
        root: str,
        keys: Sequence[str],
        paths: Sequence[Sequence[str]],
        fields: Fields,
        labels: Sequence[int] | None = None,
        extras: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        """`paths` has a column for each file of a row, the image first. They are absolute, or relative to `root`."""
        self._root, self._keys = root, Strings(keys)
        self._paths = [self._keys if column is keys else Strings(column) for column in paths]
        self._labels = None if labels is None else np.array(labels, np.int64)
        self._extras = {name: _compact(values) for name, values in (extras or {}).items()}
        self.is_remote = is_url(root) or any(is_url(column[0]) for column in paths)
        self.reader = partial(_listed, fields)

    def __len__(self) -> int:
        return len(self._keys)

    def record(self, index: int) -> _Row:
        paths = tuple(located(self._root, column[index]) for column in self._paths)
        extras = {name: v.item(index) if isinstance(v, np.ndarray) else v[index] for name, v in self._extras.items()}
        return _Row(self._keys[index], paths, None if self._labels is None else self._labels.item(index), extras)

    def files(self, record: _Row) -> Sequence[str]:
        return record.paths

    def key(self, index: int) -> str:
        return self._keys[index]

    def shape(self, index: int) -> Shape:
        return read_shape(located(self._root, self._paths[0][index]))

    def _digest(self) -> str:
        return self._keys.digest()


def located(root: str, path: str) -> str:
    return path if is_url(path) else os.path.join(root, path)


def _compact(values: Sequence[Any]) -> Any:
    kinds = set(map(type, values))
    if kinds == {str}:
        return Strings(values)
    is_plain = kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, values)) < 2**63)
    return np.array(values) if is_plain else list(values)


def _listed(fields: Fields, row: _Row) -> Sample:
    return Sample._of(
        _key=row.key,
        _path=row.paths[0],
        _label=row.label,
        _extras=row.extras,
        _decoder=partial(decode_row, fields, row.paths[1:]),
        _ignore_index=255 if fields.coding is None else fields.coding.ignore_index,
    )


def decode_row(fields: Fields, paths: tuple[str, ...], sample: Sample, options: DecodeOptions) -> Sample:
    sample = decode_pair(paths[0] if fields.coding else None, fields.coding, sample, options)
    pairs = zip(fields.dense, paths[fields.coding is not None :], strict=True)
    dense = {
        column.name: read_dense(path, column.interpolation, column.fill, sample, options) for column, path in pairs
    }
    return sample._with(_extras={**sample._extras, **dense})

"""A tile carries its whole image's label map. A cache stores that once, and reads it only for those who ask."""

import weakref
from functools import partial
from typing import Any

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.paged import PagedFile
from streamseg._formats.recent import Recent
from streamseg._steps.fingerprint import fingerprint
from streamseg._storage.disk_cache import DiskCache
from streamseg._structures.flat import flatten, unflatten
from streamseg._typing import Array

_names: dict[int, str] = {}
"""By an array's id, while it lives."""
_attempts: Recent[bool] = Recent(16 << 20, int)


class StoredLabel:
    def __init__(self, store: DiskCache, name: str) -> None:
        self.store, self.name = store, name

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if (data := self.store.get(self.name)) is None:
            problem = "the entry with a tile's whole label map was damaged or removed; the next pass makes it again"
            raise DataError(self.store.folder, problem)
        return np.array(unflatten(data), dtype, copy=copy)


def stored_name(store: DiskCache, label: Any) -> str | None:
    """The name of the entry that holds `label`, or None if there is no room for it."""
    name = _name_of(label)
    if name in store:
        return name
    attempt = store.folder, store.capacity, name
    if not _attempts.get(attempt, partial(_put, store, name, label)):  # remembered, since each try reads it all
        return None
    _attempts.forget(attempt)
    return name


def _put(store: DiskCache, name: str, label: Any) -> bool:
    store.put(name, flatten(np.asarray(label)))
    return name in store


def _name_of(label: Any) -> str:
    if isinstance(label, StoredLabel):
        return label.name
    if isinstance(label, PagedFile):
        return fingerprint((StoredLabel, label.file.path, label.file.version, label.convert))
    if id(label) not in _names:
        _names[id(label)] = fingerprint((StoredLabel, label))
        weakref.finalize(label, _names.pop, id(label), None)
    return _names[id(label)]

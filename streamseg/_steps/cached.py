"""Steps whose results are kept on disk."""

import os
from dataclasses import dataclass
from typing import Any

from streamseg._errors import printable
from streamseg._steps.draws import Occasion
from streamseg._steps.fingerprint import fingerprint
from streamseg._steps.step import Chain, NestingStep
from streamseg._steps.whole_labels import StoredLabel, stored_name
from streamseg._storage import version
from streamseg._storage.disk_cache import DiskCache
from streamseg._structures.flat import flatten, unflatten
from streamseg._structures.sample import Sample

FORMAT = 1


@dataclass(frozen=True)
class Cache(NestingStep):
    """An entry is named by the steps and by the sample that went in, with its labels and how they are read.

    It lists the files that were read, and holds while they are unchanged.
    """

    store: DiskCache
    recipe: str

    needs_pixels = False

    @staticmethod
    def of(chain: Chain, store: DiskCache, users_version: str) -> "Cache":
        cache = Cache((chain,), store, fingerprint((FORMAT, Sample, users_version, chain.steps)))
        cache._set(is_users=chain.has_user_code)  # so that it takes whatever a map takes
        return cache

    def run(self, sample: Any, occasion: Occasion) -> Sample:
        key = self._key(sample)
        result = self._stored(key, occasion) or self._computed(key, sample, occasion)
        if not isinstance(sample, Sample):
            return result
        return result._with(_is_filler=sample._is_filler, _index=result._index if self.is_users else sample._index)

    def has(self, sample: Sample) -> bool:
        return self._key(sample) in self.store

    def _key(self, sample: Any) -> str:
        if not isinstance(sample, Sample):
            return self.recipe + fingerprint(sample)
        # One added file shifts all later indices, and only a user's function could depend on them.
        ignored = ("_is_filler",) if self.is_users else ("_is_filler", "_index")
        return self.recipe + fingerprint(sorted(item for item in vars(sample).items() if item[0] not in ignored))

    def _stored(self, key: str, occasion: Occasion) -> Sample | None:
        if (data := self.store.get(key)) is None:
            return None
        try:
            reads, result = unflatten(data)
        except (ValueError, TypeError):  # from a build with other fields
            reads, result = {}, None
        if isinstance(result, Sample) and isinstance(name := result._original_semantic, str):
            result = result._with(_original_semantic=StoredLabel(self.store, name)) if self.store.keeps(name) else None
        if isinstance(result, Sample) and all(version(path) == known for path, known in reads.items()):
            occasion.reads.note(reads)
            return result
        self.store.discard(key)
        return None

    def _computed(self, key: str, sample: Any, occasion: Occasion) -> Sample:
        reads = {path: version(path) for path in _own_file(sample)}  # a map may open it itself
        result = self.chains[0].run(sample, occasion._replace(reads=occasion.reads.noting(reads)))
        if not isinstance(result, Sample):
            raise TypeError(f"cache keeps ss.Sample objects, but got a {type(result).__name__}")
        result._require_decoded("arrays to cache")
        result = result._rendered()
        if result._instances is not None and (masks := result._instances._masks) is not None:
            for outline in masks.outlines:
                outline.runs(masks.source)  # so that polygons are filled only once
        occasion.reads.note(reads)
        label = result._original_semantic
        if label is None or (result._tile is None and not isinstance(label, StoredLabel)):
            self.store.put(key, flatten((reads, result)))
        elif name := stored_name(self.store, label):
            self.store.put(key, flatten((reads, result._with(_original_semantic=name))))
        return result

    def __str__(self) -> str:
        return printable(f"cache({self.store.folder!r})")


def _own_file(value: Any) -> list[str]:
    if isinstance(value, Sample):
        return [value.path] if value.path else []
    return [os.path.abspath(value)] if isinstance(value, str | os.PathLike) and os.path.isfile(value) else []

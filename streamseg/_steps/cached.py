"""Steps whose results are kept on disk."""

import os
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from streamseg._errors import printable
from streamseg._steps.draws import Occasion
from streamseg._steps.fingerprint import fingerprint
from streamseg._steps.hidden_draws import DrawWatch
from streamseg._steps.step import Chain, NestingStep, Step
from streamseg._steps.whole_labels import StoredLabel, stored_name
from streamseg._storage import version
from streamseg._storage.disk_cache import DiskCache
from streamseg._storage.reads import are_current
from streamseg._structures.flat import flatten, unflatten
from streamseg._structures.sample import Sample

FORMAT = 2


@dataclass(frozen=True)
class Cache(NestingStep):
    """An entry is named by the steps and by the sample that went in, with its labels and how they are read.

    It lists the files that were read, and holds while they are unchanged.
    """

    store: DiskCache
    recipe: str
    _watch: DrawWatch = field(init=False, repr=False, compare=False)

    needs_pixels = False
    keeps_results = True

    @staticmethod
    def of(chain: Chain, store: DiskCache, users_version: str) -> "Cache":
        cache = Cache((chain,), store, fingerprint((FORMAT, Sample, users_version, chain.steps)))
        vars(cache).update(
            is_users=chain.has_user_code, _watch=DrawWatch(chain)
        )  # so that it takes whatever a map takes
        return cache

    def run(self, sample: Any, occasion: Occasion) -> Sample:
        key = self._key(sample)
        result = self._stored(key, occasion) or self._computed(key, sample, occasion)
        if not isinstance(sample, Sample):
            return result
        present = {"is_filler": sample.is_filler} | ({} if self.is_users else {"index": sample.index})
        if result.views:
            return result.reidentified(lambda identity: replace(identity, **present))
        return result.identified(**present)

    def is_stored(self, sample: Sample) -> bool:
        return self._key(sample) in self.store or self.chains[0].is_stored(sample)

    def on_listing(self) -> tuple[Step, ...]:
        return self.chains[0].leading_maps().steps

    def uncached(self) -> tuple[Step, ...]:
        return tuple(own for step in self.chains[0].steps for own in step.uncached())

    def _key(self, sample: Any) -> str:
        if not isinstance(sample, Sample):
            return self.recipe + fingerprint(sample)
        # One added file shifts all later indices, and only a user's function could depend on them.
        neutral = sample.identified(is_filler=False, index=sample.index if self.is_users else None)
        return self.recipe + fingerprint(sorted(item for item in vars(neutral).items() if item[0] != "classes"))

    def _stored(self, key: str, occasion: Occasion) -> Sample | None:
        if (data := self.store.get(key)) is None:
            return None
        try:
            reads, result = unflatten(data)
        except (ValueError, TypeError, LookupError):  # from a build with other fields
            reads, result = {}, None
        if isinstance(result, Sample) and isinstance(name := result.original_semantic, str):
            result = result.with_original(StoredLabel(self.store, name)) if self.store.keeps(name) else None
        if isinstance(result, Sample) and are_current(reads):
            occasion.reads.note(reads)
            return result
        self.store.discard(key)
        return None

    def _computed(self, key: str, sample: Any, occasion: Occasion) -> Sample:
        reads = {path: version(path) for path in _own_file(sample)}  # a map may open it itself

        def run() -> Sample:
            result = self.chains[0].run(sample, replace(occasion, reads=occasion.reads.noting(reads)))
            if not isinstance(result, Sample):
                raise TypeError(f"cache keeps ss.Sample objects, but got a {type(result).__name__}")
            result.require_decoded("arrays to cache")
            return result.rendered()

        result = self._watch.checked(run) if self.is_users else run()
        occasion.reads.note(reads)
        label = result.original_semantic
        if label is None or (result.identity.tile is None and not isinstance(label, StoredLabel)):
            self.store.put(key, flatten((reads, result)))
        elif name := stored_name(self.store, label):
            self.store.put(key, flatten((reads, result.with_original(name))))
        return result

    def __str__(self) -> str:
        return printable(f"cache({self.store.folder!r})")


def _own_file(value: Any) -> list[str]:
    if isinstance(value, Sample):
        return [value.path] if value.path else []
    return [os.path.abspath(value)] if isinstance(value, str | os.PathLike) and os.path.isfile(value) else []

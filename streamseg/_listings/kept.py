"""Decoded samples that are kept in memory while their files stay the same."""

from collections.abc import Callable, Hashable
from typing import Any

from streamseg._formats.paged import Paged
from streamseg._formats.recent import Recent
from streamseg._storage import Reads
from streamseg._storage.reads import Versions, are_current
from streamseg._structures.sample import Sample


def _size_of(kept: tuple[Sample, Versions]) -> int:
    arrays: list[Any] = [*kept[0].sources(), kept[0].original_semantic]
    sizes = {id(array): getattr(array, "nbytes", 0) for array in arrays}
    pending = (image.raster for image in kept[0].images() if not image.raster.is_rendered)  # they keep their results
    return sum(sizes.values()) + sum(
        r.shape[0] * r.shape[1] * r.channels * r.dtype.itemsize for r in pending if not isinstance(r.source, Paged)
    )


class KeptSamples:
    """The ones used last, up to `budget` bytes, and always four."""

    def __init__(self, budget: int) -> None:
        self._recent: Recent[tuple[Sample, Versions]] = Recent(budget, _size_of, always_kept=4)

    def forget_oldest(self, is_spent: Callable[[Any], bool]) -> None:
        self._recent.forget_oldest(is_spent)

    def get(self, key: Hashable, make: Callable[[Reads], Sample], reads: Reads) -> Sample:
        def made() -> tuple[Sample, Versions]:
            return make(reads.noting(versions := dict[str, Any]())), versions

        sample, versions = self._recent.get(key, made)
        if not are_current(versions):
            self._recent.forget(key)
            sample, versions = self._recent.get(key, made)
        reads.note(versions)  # a cache further on must know them
        return sample

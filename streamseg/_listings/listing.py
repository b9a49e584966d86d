"""What every indexed source provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from streamseg._errors import DataError
from streamseg._listings.strings import Strings
from streamseg._storage import read_bytes, stamp
from streamseg._storage.versions import LARGEST_FETCHED
from streamseg._structures.chunks import Chunks
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_CHUNK = 256
_HEADER_READERS = 8
_REMOTE_CHUNK, _REMOTE_HEADER_READERS = 4, 64


class Listing(ABC):
    """A fixed list of samples.

    Getting one takes two calls, so that a worker process needs only the small records of its jobs and
    never the listing: `record` runs where the plan is, and `reader` where the work is.
    """

    reader: Callable[[Any], Sample]
    is_remote = False
    """Whether any of its files is behind a URL. They are then fetched ahead."""
    keeps_reads = False
    """Whether one read serves many samples. It then fetches for worker processes, which would each repeat it."""
    decodes = False
    """Whether `reader` itself reads them, without a `decode` step."""
    orphans: Mapping[str, Strings] = MappingProxyType({})
    """The paths that were left out, by what they lack."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def record(self, index: int) -> Any:
        """A small picklable value that `reader` turns into the sample. It reads no file."""

    def fetch(self, record: Any) -> dict[str, bytes]:
        """The bytes of the files that its decoder names, by path, got ahead of the workers."""
        sample = self.reader(record)
        paths = filter(None, (sample.path, *sample.decoder.files().values()) if sample.decoder else ())
        return {path: read_bytes(path) for path in paths if stamp(path)[0] <= LARGEST_FETCHED}

    @abstractmethod
    def shape(self, index: int) -> Shape:
        """The image's upright size, found as cheaply as can be."""

    def shapes(self, indices: Array) -> Array:
        """(N, 2) int64, read side by side. An unreadable file gives (0, 0); its error comes when it is decoded."""

        def shape(index: int) -> Shape:
            try:
                return self.shape(index)
            except DataError:
                return 0, 0

        chunk, readers = (_REMOTE_CHUNK, _REMOTE_HEADER_READERS) if self.is_remote else (_CHUNK, _HEADER_READERS)
        shapes = np.empty((len(indices), 2), np.int64)

        def read(first: int) -> None:
            shapes[first : first + chunk] = list(map(shape, indices[first : first + chunk].tolist()))

        with ThreadPoolExecutor(readers) as pool:
            list(pool.map(read, range(0, len(indices), chunk)))
        return shapes

    @cached_property
    def aspect_ratios(self) -> Array:
        """(N,) float64 width over height. An unreadable file counts as square."""
        heights, widths = np.maximum(self.shapes(np.arange(len(self))), 1).T
        ratios: Array = widths / heights
        return ratios

    @abstractmethod
    def _digest(self) -> str: ...

    @cached_property
    def digest(self) -> str:
        """Names the keys and their order, wherever the files are stored."""
        return self._digest()

    def key(self, index: int) -> str:
        """A listing whose `reader` is slow overrides this."""
        return self.sample(index).key

    def group(self, index: int) -> str:
        """What splits and folds go by without `group=`. Samples that must stay together, as a volume's do, share it."""
        return self.key(index)

    def path(self, index: int) -> str | None:
        """By which another listing's copy of the sample is known."""
        return self.sample(index).path

    def chunks(self) -> list[Chunks]:
        """What a shuffle must keep near one another. It is empty if any sample can be read alone."""
        return []

    def origin(self, index: int) -> Hashable:
        """The same for all that was cut from one sample, and found without reading."""
        return index

    def sample(self, index: int) -> Sample:
        return self.reader(self.record(index)).identified(index=index)

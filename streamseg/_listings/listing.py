"""What every indexed source provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from streamseg._errors import DataError
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_CHUNK = 256
_HEADER_READERS = 8


class Listing(ABC):
    """A fixed list of samples.

    Getting one takes two calls, so that a worker process needs only the small records of its jobs and
    never the listing: `record` runs where the plan is, and `reader` where the work is.
    """

    reader: Callable[[Any], Sample]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def record(self, index: int) -> Any:
        """A small picklable value that `reader` turns into the sample. It reads no file."""

    @abstractmethod
    def shape(self, index: int) -> Shape:
        """The image's upright size, found as cheaply as can be."""

    @cached_property
    def aspect_ratios(self) -> Array:
        """(N,) float64 width over height. An unreadable file counts as square; its error comes when it is decoded."""

        def ratio(index: int) -> float:
            try:
                height, width = self.shape(index)
            except DataError:
                return 1.0
            return width / height

        def ratios(first: int) -> list[float]:
            return [ratio(index) for index in range(first, min(first + _CHUNK, len(self)))]

        with ThreadPoolExecutor(_HEADER_READERS) as pool:
            return np.concatenate(list(pool.map(ratios, range(0, len(self), _CHUNK))))

    @abstractmethod
    def _digest(self) -> str: ...

    @cached_property
    def digest(self) -> str:
        """Names the keys and their order, wherever the files are stored."""
        return self._digest()

    def sample(self, index: int) -> Sample:
        return self.reader(self.record(index))._with(_index=index)

"""What every indexed source provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

from streamseg._structures.sample import Sample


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
    def _digest(self) -> str: ...

    @cached_property
    def digest(self) -> str:
        """Names the keys and their order, wherever the files are stored."""
        return self._digest()

    def sample(self, index: int) -> Sample:
        return self.reader(self.record(index))

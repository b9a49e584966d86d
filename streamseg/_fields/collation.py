"""What a kind of field is told while its samples become a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from streamseg._errors import DataError
from streamseg._rendering.geometry import Geometry
from streamseg._typing import Array, Shape

HALF_TYPES = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


@dataclass
class Compact:
    """A smaller form of a collated field. Unpickling gives `expand(allocate, *arguments)` in its place."""

    expand: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return expanded, (self.expand, self.arguments)


def expanded(expand: Callable[..., Any], arguments: tuple[Any, ...], allocate: Any = np.empty) -> Any:
    return expand(allocate, *arguments)


@dataclass
class Collation:
    """The batch that `Field.collate` is making a part of.

    Attributes:
        shape: Its (height, width), to which fields are padded right and bottom; (0, 0) without pixels.
        allocate: Like `np.empty`, in memory that reaches the training loop without a copy.
        keys: Each sample's.
    """

    shape: Shape
    allocate: Callable[[tuple[int, ...], Any], Array]
    keys: Sequence[str]
    paths: Sequence[str | None]
    geometries: Sequence[Geometry | None]
    dropped: Sequence[dict[str, int]]
    ignore_index: int
    dtype: torch.dtype | None
    channels_last: bool
    normalize_on_device: bool
    is_sent: bool = False
    """Whether it is pickled for another machine before anything looks at it, so that a field may be `Compact`."""
    name: str = ""
    """The field's, for messages."""
    renders: list[Callable[[], None]] = field(default_factory=list)
    """What fills the largest arrays. It runs after all fields' Python, which a kernel would evict from the cache."""

    def require_alike(self, traits: Sequence[object], fix: str) -> None:
        """Raise a `DataError` that names the first sample whose trait, such as a type, is not the first sample's."""
        for row, trait in enumerate(traits):
            if trait != traits[0]:
                problem = f"its {self.name} has {trait}, but {self.keys[0]!r} in the same batch has {traits[0]}"
                raise self.error(row, problem, fix)

    def error(self, row: int, problem: str, fix: str) -> DataError:
        return DataError(self.paths[row] or self.keys[row], problem, fix=fix)

    def drop(self, row: int, counts: Mapping[str, int]) -> None:
        for cause, count in counts.items():
            self.dropped[row][cause] = self.dropped[row].get(cause, 0) + count

"""What the readers saw on the way to a sample, for a check that looks on. Without one, they keep nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from streamseg._errors import DataError, DataWarning, restated
from streamseg._formats.picture import Picture
from streamseg._typing import Array, Shape

T = TypeVar("T")


@dataclass
class Witness:
    """Attributes:
    pictures: Each decoded file's path, and its picture as it is stored.
    labels: Each label map's path, its picture, and the LabelCoding that was to read it.
    objects: An image's objects as they are stored, with boxes in pixels, before any is clipped or dropped.
    shape: That image's size.
    errors: Bad records that were passed over.
    """

    pictures: list[tuple[str, Picture]] = field(default_factory=list)
    labels: list[tuple[str, Picture, Any]] = field(default_factory=list)
    objects: dict[str, Array] = field(default_factory=dict)
    shape: Shape = (0, 0)
    errors: list[DataError] = field(default_factory=list)
    warnings: list[DataWarning] = field(default_factory=list)

    @property
    def orientations(self) -> list[tuple[str, int]]:
        return [(path, picture.orientation) for path, picture in self.pictures]


_current: ContextVar[Witness | None] = ContextVar("witness", default=None)
current_witness = _current.get


@contextmanager
def witnessed() -> Iterator[Witness]:
    """For this thread alone."""
    token = _current.set(witness := Witness())
    try:
        yield witness
    finally:
        _current.reset(token)


def refuse(error: DataError) -> None:
    """Raise `error`. Under a check, which wants every bad record and not just the first, note it and return."""
    if (witness := current_witness()) is None:
        raise error
    witness.errors.append(restated(error))


def attempted(read: Callable[..., T], *arguments: Any) -> T | DataError:
    """For a read on another thread. The caller gives its error to `refuse`, in the thread where a check looks on."""
    try:
        return read(*arguments)
    except DataError as error:
        return error

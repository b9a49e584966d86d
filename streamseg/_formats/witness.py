"""What the readers saw on the way to a sample, for a check that looks on. Without one, they keep nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from streamseg._errors import DataError, DataWarning, restated
from streamseg._formats.picture import Picture
from streamseg._storage import overlapped
from streamseg._typing import Array, Shape

K = TypeVar("K")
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
    """The result, or an error that can be kept and raised in another thread."""
    try:
        return read(*arguments)
    except DataError as error:
        return restated(error)


def read_each(read: Callable[[K], T], items: Sequence[K], place: str) -> Iterator[tuple[int, T]]:
    """With each one's index, side by side if `place` is remote. A bad one is refused, which a check goes on past."""
    for index, result in enumerate(overlapped(partial(attempted, read), items, place)):
        if isinstance(result, DataError):
            refuse(result)
        else:
            yield index, result

"""Another listing's samples, with other decoders."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

Change: TypeAlias = Callable[[Sample, tuple[str, ...]], Sample]


class RedecodedListing(Listing):
    def __init__(self, listing: Listing, change: Change, columns: Sequence[Strings] = ()) -> None:
        """`change` gets each listed sample and its row of `columns`. It must pickle."""
        self._listing, self._columns = listing, columns
        self.is_remote, self.orphans = listing.is_remote, listing.orphans
        self.reader = partial(_listed, listing.reader, change)

    def __len__(self) -> int:
        return len(self._listing)

    def record(self, index: int) -> tuple[Any, tuple[str, ...]]:
        return self._listing.record(index), tuple(column[index] for column in self._columns)

    def shape(self, index: int) -> Shape:
        return self._listing.shape(index)

    def _digest(self) -> str:
        return self._listing.digest


def _listed(reader: Callable[[Any], Sample], change: Change, record: tuple[Any, tuple[str, ...]]) -> Sample:
    return change(reader(record[0]), record[1])

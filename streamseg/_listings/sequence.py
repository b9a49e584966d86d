"""Samples that the user holds."""

from collections import Counter
from typing import Protocol

from streamseg._formats.images import read_shape
from streamseg._listings.joined import JoinedListing
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._listings.tiled import TiledListing
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class SampleSequence(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Sample: ...


class SequenceListing(Listing):
    """A list or tuple is checked at once. Any other sequence may load lazily, so it is read only by the jobs."""

    def __init__(self, sequence: SampleSequence, written: str = "") -> None:
        self._length = len(sequence)
        self._keys: Strings | None = None
        self.is_lazy = not isinstance(sequence, list | tuple)
        if isinstance(sequence, list | tuple):
            sequence = tuple(sequence)
            keys = [_checked(item, index).key or str(index) for index, item in enumerate(sequence)]
            if len(set(keys)) < len(keys):
                key, count = Counter(keys).most_common(1)[0]
                raise ValueError(f"keys must be unique, but {count} samples are named {key!r}")
            self._keys = Strings(keys)
        self.reader = _Reader(sequence, written or f"samples({type(sequence).__name__})")

    def __len__(self) -> int:
        return self._length

    def record(self, index: int) -> int:
        return index

    def key(self, index: int) -> str:
        return super().key(index) if self._keys is None else self._keys[index]

    def shape(self, index: int) -> Shape:
        sample = self.sample(index)
        return read_shape(sample.path) if sample.decoder and sample.path else sample.canvas().shape

    def _digest(self) -> str:
        return "unread" if self._keys is None else self._keys.digest()


def lazy_ends(listing: Listing) -> list[int]:
    """The first and last index of each part whose keys are not in the digest, because it loads lazily."""
    if isinstance(listing, JoinedListing):
        return [at + end for part, at in zip(listing.parts, listing.offsets, strict=False) for end in lazy_ends(part)]
    is_cut = isinstance(listing, TiledListing) and bool(lazy_ends(listing.inner))
    return [0, len(listing) - 1] if is_cut or (isinstance(listing, SequenceListing) and listing.is_lazy) else []


def _checked(item: object, index: int) -> Sample:
    if not isinstance(item, Sample):
        raise TypeError(f"item {index} is a {type(item).__name__}; wrap it as ss.Sample(image=..., semantic=...)")
    return item


class _Reader:
    has_user_code = True

    def __init__(self, sequence: SampleSequence, written: str) -> None:
        self._sequence, self._written = sequence, written

    def __call__(self, index: int) -> Sample:
        try:
            sample = _checked(self._sequence[index], index)
        except Exception as error:
            error.add_note(f"in source {self._written} on item {index}")
            raise
        # Rendered, because that is how it would arrive in a worker process.
        return sample.rendered().identified(key=sample.key or str(index), is_filler=False)

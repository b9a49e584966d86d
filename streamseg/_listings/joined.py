"""Several listings as one."""

import hashlib
import os
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from streamseg._listings.listing import Listing
from streamseg._listings.tiled import TiledListing
from streamseg._structures.chunks import Chunks
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class JoinedListing(Listing):
    """Each key gets its listing's prefix. Unless it `keeps_categories`, samples lose their files' own category ids."""

    def __init__(self, parts: Sequence[Listing], prefixes: Sequence[str], keeps_categories: bool) -> None:
        self.parts, self._prefixes = parts, prefixes
        self.joins: int = 1 + max(getattr(part, "joins", 0) for part in parts)  # inside one another
        self.offsets = list(accumulate(map(len, parts), initial=0))
        self.is_remote, self.decodes = any(part.is_remote for part in parts), any(part.decodes for part in parts)
        self.keeps_reads = any(part.keeps_reads for part in parts)
        self.reader = _Reader([part.reader for part in parts], prefixes, keeps_categories)

    def __len__(self) -> int:
        return self.offsets[-1]

    def locate(self, index: int) -> tuple[int, int]:
        """The part's number, and the index within it."""
        number = bisect_right(self.offsets, index) - 1
        return number, index - self.offsets[number]

    def record(self, index: int) -> tuple[int, Any]:
        number, own = self.locate(index)
        return number, self.parts[number].record(own)

    def fetch(self, record: tuple[int, Any]) -> dict[str, bytes]:
        part = self.parts[record[0]]
        return part.fetch(record[1]) if part.is_remote or part.keeps_reads else {}

    def key(self, index: int) -> str:
        number, own = self.locate(index)
        return self._prefixes[number] + self.parts[number].key(own)

    def group(self, index: int) -> str:
        number, own = self.locate(index)
        return self._prefixes[number] + self.parts[number].group(own)

    def chunks(self) -> list[Chunks]:
        placed = zip(self.parts, self.offsets, strict=False)
        return [own._replace(starts=own.starts + offset) for part, offset in placed for own in part.chunks()]

    def origin(self, index: int) -> Hashable:
        number, own = self.locate(index)
        return number, self.parts[number].origin(own)

    def shape(self, index: int) -> Shape:
        number, own = self.locate(index)
        return self.parts[number].shape(own)

    def _digest(self) -> str:
        named = "\0".join(prefix + part.digest for prefix, part in zip(self._prefixes, self.parts, strict=True))
        return hashlib.sha256(named.encode(errors="surrogatepass")).hexdigest()[:16]


class _Reader:
    def __init__(
        self, readers: Sequence[Callable[[Any], Sample]], prefixes: Sequence[str], keeps_categories: bool
    ) -> None:
        self._readers, self._prefixes, self._keeps_categories = readers, prefixes, keeps_categories
        self.has_user_code = any(getattr(reader, "has_user_code", False) for reader in readers)

    def __call__(self, record: tuple[int, Any]) -> Sample:
        number, own = record
        sample = self._readers[number](own).reidentified(lambda own: own.in_part(number, self._prefixes[number]))
        is_stale = sample.identity.category_ids and not self._keeps_categories
        return sample.identified(category_ids=None) if is_stale else sample


def split_keys(listing: Listing, indices: Sequence[int]) -> list[str]:
    """Each sample's group; but where joined listings share an image, all its copies get the first one's."""
    keys = list(map(listing.group, indices))
    real_folder = cache(os.path.realpath)
    firsts: dict[Hashable, tuple[tuple[int, ...], str]] = {}
    images, shared = [], set()
    for index, key in zip(indices, keys, strict=True):
        route, source, own = traced(listing, index)
        if not route:
            return keys
        folder, name = os.path.split(source.path(own) or "")
        images.append(image := (real_folder(folder), name) if name else (id(source), own))
        if firsts.setdefault(image, (route, key))[0] != route:
            shared.add(image)
    return [firsts[image][1] if image in shared else key for image, key in zip(images, keys, strict=True)]


def traced(listing: Listing, index: int) -> tuple[tuple[int, ...], Listing, int]:
    """The part that a sample comes through in each join, the source that lists its image, and its index there."""
    route: tuple[int, ...] = ()
    while isinstance(listing, JoinedListing | TiledListing):
        if isinstance(listing, TiledListing):
            listing, index = listing.inner, listing.record(index).whole_index
        else:
            number, index = listing.locate(index)
            listing, route = listing.parts[number], (*route, number)
    return route, listing, index

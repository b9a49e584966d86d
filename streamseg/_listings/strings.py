"""Many strings in two flat arrays."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

_CHUNK = 65536


class Strings:
    """An immutable list of strings without an object for each, so forked workers never copy its pages."""

    def __init__(self, strings: Iterable[str]) -> None:
        parts, lengths, source = [], [np.zeros(1, np.int64)], iter(strings)
        while chunk := [text.encode(errors="surrogatepass") for text in islice(source, _CHUNK)]:
            parts.append(b"".join(chunk))
            lengths.append(np.fromiter(map(len, chunk), np.int64, len(chunk)))
        self._bytes = b"".join(parts)
        self._offsets = np.concatenate(lengths).cumsum()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._offsets.item(index) : self._offsets.item(index + 1)].decode(errors="surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def digest(self) -> str:
        """Stored in loader state: it must never change."""
        hasher = hashlib.sha256(self._bytes)
        hasher.update(self._offsets.astype("<i8", copy=False).data)
        return hasher.hexdigest()[:16]

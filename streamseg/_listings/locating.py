"""Finding the files that an annotation file names, as they were named on the machine that exported it."""

from collections import defaultdict
from functools import cached_property
from urllib.parse import unquote

from streamseg._errors import DataError, some_of
from streamseg._formats.storage import walk
from streamseg._listings.pairing import fold


class FileFinder:
    """It only ever finds files below `folder`, whatever a name says."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._names = set(walk(folder))

    @cached_property
    def _by_base_name(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in sorted(self._names):
            groups[fold(name.rpartition("/")[2])].append(name)
        return groups

    def find(self, written: str) -> str | None:
        """The relative path of the one file whose path ends most like `written`."""
        if written in self._names:
            return written
        for form in (written, unquote(written)):
            parts = [part for part in fold(form.strip()).replace("\\", "/").split("/") if part not in ("", ".", "..")]
            # One path must be an ending of the other: "day/1.jpg" is not "night/1.jpg".
            fits = [n for n in self._by_base_name.get(parts[-1] if parts else "", ()) if _overlap(parts, n) is not None]
            best = max((_overlap(parts, name) or 0 for name in fits), default=0)
            fits = [name for name in fits if _overlap(parts, name) == best]
            if len(fits) > 1:
                raise DataError(
                    self.folder, f"{written!r} could be any of {some_of(fits)}; give the folder that it means"
                )
            if fits:
                return fits[0]
        return None


def _overlap(parts: list[str], name: str) -> int | None:
    own = fold(name).split("/")
    shared = min(len(parts), len(own))
    return shared if parts[-shared:] == own[-shared:] else None

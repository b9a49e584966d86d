"""Finding the files that an annotation file names, as they were named on the machine that exported it."""

import os
from collections import defaultdict
from functools import cached_property
from urllib.parse import unquote

from streamseg._errors import DataError, some_of
from streamseg._listings.pairing import fold
from streamseg._storage import can_list, is_junk, isdir, listdir, walk


class FileFinder:
    """It only ever finds files below `folder`, whatever a name says."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._can_list = can_list(folder)
        self._names = set(walk(folder) if self._can_list else ())

    @cached_property
    def _by_base_name(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in sorted(self._names):
            groups[fold(name.rpartition("/")[2])].append(name)
        return groups

    @cached_property
    def _subfolders(self) -> set[str]:
        return {part for name in self._names for part in fold(name).split("/")[:-1]}

    def find(self, written: str) -> str | None:
        """The relative path of the one file whose path ends most like `written`."""
        if written in self._names:
            return written
        if not self._can_list:  # so the name is taken at its word
            return None if is_junk(written) or written.startswith("/") else written
        for form in (written, unquote(written)):
            parts = [part for part in fold(form.strip()).replace("\\", "/").split("/") if part not in ("", ".", "..")]
            overlaps = {name: self._overlap(parts, name) for name in self._by_base_name.get("".join(parts[-1:]), ())}
            fits = [name for name, overlap in overlaps.items() if overlap and overlap == max(overlaps.values())]
            if len(fits) > 1:
                problem = f"{written!r} could be any of {some_of(fits)}"
                raise DataError(self.folder, problem, kind="ambiguous_name", fix="give the folder it means")
            if fits:
                return fits[0]
        return None

    def _overlap(self, parts: list[str], name: str) -> int:
        """How many parts of the paths agree from the end; 0 where "night/1.jpg" meets "day/1.jpg" and both exist."""
        pairs = list(zip(reversed(parts), reversed(fold(name).split("/")), strict=False))
        for shared, (written, own) in enumerate(pairs):
            if written != own:
                return 0 if shared == 1 and written in self._subfolders else shared
        return len(pairs)


class LoosePaths:
    """Paths as a file system that ignores letter case and Unicode form would follow them."""

    def __init__(self) -> None:
        self._listed: dict[str, dict[str, list[str]]] = {}

    def find(self, home: str, parts: list[str]) -> str | None:
        """None unless exactly one name fits at each level below `home`."""
        for part in parts:
            if len(names := self._names(home).get(fold(part), ())) != 1:
                return None
            home = os.path.join(home, *names)
        return home

    def _names(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listed:
            groups = defaultdict(list)
            for name in listdir(folder) if can_list(folder) and isdir(folder) else ():
                groups[fold(name)].append(name)
            self._listed[folder] = groups
        return self._listed[folder]

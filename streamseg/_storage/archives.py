"""Zip and tar files that stand in a path as folders. Nothing is ever unpacked to disk."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache

from streamseg._errors import DataError
from streamseg._storage.ranges import plain_kind, plain_stamp
from streamseg._storage.tars import TarMember, tar_index
from streamseg._storage.urls import is_url
from streamseg._storage.versions import Stamp
from streamseg._storage.zips import ZipMember, zip_members

_ARCHIVE = re.compile(r"\.(?:zip|tar)(?=[/\\]|$)", re.IGNORECASE)


class Archive:
    def __init__(self, path: str) -> None:
        self.path = path
        self.members: Mapping[str, ZipMember | TarMember]
        if path.lower().endswith(".zip"):
            self.members = zip_members(path)
        else:
            index = tar_index(path)
            self.members = dict(zip(index.names, index.members, strict=True))
        self.folders = {""}
        for name in self.members:
            while (name := name.rpartition("/")[0]) not in self.folders:
                self.folders.add(name)

    def member(self, name: str) -> ZipMember | TarMember:
        if name not in self.members:
            kind = "unreadable" if name in self.folders else "missing"
            found = "a folder" if name in self.folders else "no such file in the archive"
            raise DataError(f"{self.path}/{name}", f"expected a file, found {found}", kind=kind, fix="check the path")
        return self.members[name]

    def below(self, folder: str) -> list[str]:
        if folder not in self.folders:
            problem = "cannot be listed: the archive has no such folder"
            raise DataError(f"{self.path}/{folder}", problem, kind="missing", fix="check the path")
        prefix = folder and f"{folder}/"
        return [name[len(prefix) :] for name in self.members if name.startswith(prefix)]


def find_archive(path: str, or_itself: bool = False) -> tuple[Archive, str] | None:
    """The archive that `path` leads into, and the rest of the path."""
    if ".zip" not in (lower := path.lower()) and ".tar" not in lower:  # far quicker than the pattern
        return None
    for match in _ARCHIVE.finditer(path):
        outer, inner = path[: match.end()], path[match.end() + 1 :].replace(os.sep, "/").strip("/")
        if inner or or_itself:
            kind = plain_kind(outer)
            if kind == "file" or (kind is None and is_url(outer)):  # for which the stamp says that it is missing
                return _opened(outer, plain_stamp(outer)), inner
    return None


@lru_cache(32)
def _opened(path: str, _stamp: Stamp) -> Archive:
    return Archive(path)

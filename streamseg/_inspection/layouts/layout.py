"""What is recognised, and what it is recognised from."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

from streamseg import _storage as storage
from streamseg import sources
from streamseg._errors import DataError
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample

SPLITS = ("train", "training", "trainval", "val", "valid", "validation", "test", "testing")
_SAMPLED_FILES = 200
_HEAD_BYTES = 1 << 30


class Layout:
    """A call of one source.

    Attributes:
        split: Which part of the data set it is, or "".
        home: The folder that all its splits share.
        general: The same files through a source that takes options for its labels, if this one takes none.
    """

    def __init__(self, source: str, home: str, split: str, /, *arguments: Any, **options: Any) -> None:
        self.source, self.home, self.split, self.arguments, self.options = source, home, split, arguments, options
        self.general: Layout | None = None

    @cached_property
    def pipe(self) -> Pipe[Sample]:
        """The undecoded source."""
        pipe: Pipe[Sample] = getattr(sources, self.source)(*self.arguments, **self.options)
        return pipe

    @property
    def code(self) -> str:
        """The line of Python that makes `pipe`."""
        written = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.options.items())]
        return f"ss.sources.{self.source}({', '.join(written)})"

    def given(self, **options: Any) -> "Layout":
        """None removes an option."""
        kept = {name: value for name, value in (self.options | options).items() if options.get(name, name) is not None}
        return Layout(self.source, self.home, self.split, *self.arguments, **kept)


class Folder:
    """The names in a folder tree, listed once."""

    def __init__(self, path: str, name: str) -> None:
        self.path, self.name = path, name
        self.files: list[str] = []
        self.folders: dict[str, Folder] = {}

    @staticmethod
    def read(path: str) -> "Folder":
        path, grouped = storage.existing_folder(path), defaultdict(list)
        for name in storage.walk(path):
            parent, _, base = name.rpartition("/")
            grouped[parent].append(base)
        root = Folder(path, os.path.basename(path))
        for parent in sorted(grouped):
            folder = root
            for part in filter(None, parent.split("/")):
                folder = folder.folders.setdefault(part, Folder(folder.join(part), part))
            folder.files = sorted(grouped[parent])
        return root

    def join(self, name: str) -> str:
        return os.path.join(self.path, name)

    def get(self, *parts: str) -> "Folder | None":
        found = self.folders.get(parts[0])
        return found.get(*parts[1:]) if found and parts[1:] else found

    def first(self, names: Sequence[str], suffixes: tuple[str, ...]) -> "Folder | None":
        """The first subfolder with one of `names`, in any letter case, that holds such files."""
        lowered = {name.lower(): folder for name, folder in self.folders.items()}
        return next((lowered[name] for name in names if name in lowered and lowered[name].sample(suffixes, 1)), None)

    def below(self, suffixes: tuple[str, ...]) -> Iterator[str]:
        yield from (name for name in self.files if name.lower().endswith(suffixes))
        for part, folder in self.folders.items():
            yield from (f"{part}/{name}" for name in folder.below(suffixes))

    def sample(self, suffixes: tuple[str, ...], count: int = _SAMPLED_FILES) -> list[str]:
        return list(islice(self.below(suffixes), count))


def file_head(path: str, most: int = _HEAD_BYTES) -> bytes:
    """By default enough to reach a JSON file's annotations. Without zero bytes, ASCII shows in UTF-16 too."""
    with suppress(DataError), storage.open_file(path) as file:
        size = storage.stamp(path)[0]
        return file.read(size if 0 <= size < most else most).replace(b"\0", b"")
    return b""

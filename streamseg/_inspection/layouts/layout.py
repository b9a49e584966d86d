"""What is recognised, and what it is recognised from."""

import copy
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, Self

from streamseg import _storage as storage
from streamseg import sources
from streamseg._errors import DataError, DataWarning
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.witness import witnessed
from streamseg._inspection.layouts.class_lists import LIST_NAME, Entry, label_map_options, read_entries
from streamseg._inspection.layouts.splits import split_names
from streamseg._inspection.layouts.twins import looks_like_labels, mostly
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample

# Whole names, since license_plate_7.txt is a label. VOC's trainval.txt and ADE20K's table repeat what is read anyway.
DOCUMENT_NAME = re.compile(
    r"(?i)readme(\.\w+)?\.txt|(readme|licen[cs]e|copying|notice|citation|changelog|authors|requirements)(\.txt)?"
    r"|licen[cs]e-(mit|apache|cc|bsd)[\w.-]*|(trainval|objectinfo150)\.txt"
    r"|.*\.(md|rst|pdf|cff|bib|py|pyc|sh|ipynb|cache|md5|sha256)"
)
_SAMPLED_FILES = 200
_MOST_LISTS = 8
_HEAD_BYTES = 1 << 30


class Layout:
    """A call of one source.

    Attributes:
        split: Which part of the data set it is, or "".
        home: The folder that all its splits share.
        general: The same files through a source that takes options for its labels, if this one takes none.
        class_list: The file that its `class_names` come from, or "".
    """

    def __init__(self, source: str, home: str, split: str, /, *arguments: Any, **options: Any) -> None:
        self.source, self.home, self.split, self.arguments, self.options = source, home, split, arguments, options
        self.general: Layout | None = None
        self.class_list = ""

    @cached_property
    def pipe(self) -> Pipe[Sample]:
        """The undecoded source."""
        return self.called(lambda value: value)

    @property
    def code(self) -> str:
        """The line of Python that makes `pipe`."""
        return self.written(repr)

    def tried(self) -> Pipe[Sample] | None:
        """The source without its bad records, or None if it refuses its files. The check names both later."""
        with suppress(DataError), witnessed(), warnings.catch_warnings(action="ignore", category=DataWarning):
            return self.given().pipe
        return None

    def called(self, change: Callable[[Any], Any]) -> Pipe[Sample]:
        options = {name: change(value) for name, value in self.options.items()}
        pipe: Pipe[Sample] = getattr(sources, self.source)(*map(change, self.arguments), **options)
        return pipe

    def written(self, write: Callable[[Any], str]) -> str:
        parts = [*map(write, self.arguments), *(f"{name}={write(value)}" for name, value in self.options.items())]
        return f"ss.sources.{self.source}({', '.join(parts)})"

    def given(self, **options: Any) -> Self:
        """None removes an option."""
        other = copy.copy(self)
        vars(other).pop("pipe", None)
        other.options = {n: v for n, v in (self.options | options).items() if options.get(n, n) is not None}
        other.class_list = self.class_list if "class_names" in other.options else ""
        return other

    def with_classes_from(self, folder: "Folder", label_maps: Sequence[str]) -> Self:
        """With the nearest class list at or above `folder` that fits these few label maps."""
        return self._with_list(folder, lambda entries: label_map_options(entries, label_maps))

    def with_names_from(self, folder: "Folder", used: Collection[str], spelling: Callable[[str], str] = str) -> Self:
        """For labels that name their classes: the nearest list that has all `used` names gives their order."""

        def options(entries: list[Entry]) -> dict[str, Any]:
            names = [entry.name for entry in sorted(entries, key=lambda entry: entry.id or 0)]
            known = set(map(spelling, names))
            return {"class_names": names} if len(known) == len(names) and known >= set(used) else {}

        return self._with_list(folder, options)

    def _with_list(self, folder: "Folder", options: Callable[[list[Entry]], dict[str, Any]]) -> Self:
        for path, entries in folder.class_lists:
            if found := options(entries):
                layout = self.given(**found)
                layout.class_list = path
                return layout
        return self


class Folder:
    """The names in a folder tree, listed once."""

    def __init__(self, path: str, name: str, parent: "Folder | None" = None) -> None:
        self.path, self.name, self._parent = path, name, parent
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
                folder = folder.folders.setdefault(part, Folder(folder.join(part), part, folder))
            folder.files = sorted(grouped[parent])
        return root

    @cached_property
    def pictures(self) -> list[str]:
        """Those at any depth, sorted."""
        return sorted(self.below(IMAGE_SUFFIXES))

    @cached_property
    def label_maps(self) -> list[str]:
        """Its pictures; or if it has none, its .npy files if they look like label maps."""
        arrays = [] if self.pictures else sorted(self.below((".npy",)))
        return arrays if mostly(lambda name: looks_like_labels(self.join(name)), arrays) else self.pictures

    @property
    def has_own_pictures(self) -> bool:
        return any(name.lower().endswith(IMAGE_SUFFIXES) for name in self.files)

    @cached_property
    def class_lists(self) -> list[tuple[str, list[Entry]]]:
        """The path and entries of those in it and above it, the nearest first."""
        names = [name for name in self.files if LIST_NAME.fullmatch(name)]
        own = [(path, read_entries(path)) for path in map(self.join, names if len(names) <= _MOST_LISTS else [])]
        return [found for found in own if found[1]] + (self._parent.class_lists if self._parent else [])

    @cached_property
    def splits(self) -> dict[str, "Folder"]:
        """Its subfolders that are splits, by their names in lower case."""
        return {name.lower(): self.folders[name] for name in split_names(self.folders)}

    def splits_with(self, labels: "Folder") -> dict[str, tuple["Folder", "Folder"]]:
        """Each of its splits that `labels` has too, with both folders."""
        return {name: (own, labels.splits[name]) for name, own in self.splits.items() if name in labels.splits}

    @cached_property
    def _lowered(self) -> dict[str, "Folder"]:
        return {name.lower(): folder for name, folder in self.folders.items()}

    def join(self, name: str) -> str:
        return os.path.join(self.path, name)

    def get(self, *parts: str) -> "Folder | None":
        found = self.folders.get(parts[0])
        return found.get(*parts[1:]) if found and parts[1:] else found

    def first(self, names: Sequence[str], suffixes: tuple[str, ...]) -> "Folder | None":
        """The first subfolder with one of `names`, in any letter case, that holds such files."""
        lowered = self._lowered
        return next((lowered[name] for name in names if name in lowered and lowered[name].sample(suffixes, 1)), None)

    def below(self, suffixes: tuple[str, ...] = ("",)) -> Iterator[str]:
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

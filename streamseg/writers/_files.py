"""Writers of one file for each sample, and writing whole files."""

import os
import re
from typing import Any, ClassVar

import msgspec

from streamseg._arguments import flag
from streamseg._formats.images import LABEL_SUFFIXES
from streamseg._listings.pairing import fold
from streamseg._loading.program import Program
from streamseg._pipe.gathering import gathered, group_place
from streamseg._pipe.pipe import Pipe
from streamseg._storage import absolute, exists, is_url
from streamseg._storage.writing import replace_file
from streamseg._structures.stitching import Stitched
from streamseg._typing import PathLike
from streamseg.writers._writer import Writer

# What a file system or a URL would read as more than a name; and a first dot, which hides a file or leads upwards.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f:*?"<>|]|^\.')


class FileWriter(Writer):
    """A format gives its `_suffix` and `_encoded`. The names, the ranks and the writing are the same for all."""

    _suffix: ClassVar[str]
    _source_suffixes: ClassVar[tuple[str, ...]] = LABEL_SUFFIXES
    """One of these at the end of a key gives way to `_suffix`."""

    def __init__(self, pipe: Pipe[Any], folder: PathLike, overwrite: bool) -> None:
        super().__init__(pipe)
        self._folder, self._overwrites = absolute(folder), flag("overwrite", overwrite)
        self._keys: dict[str, str] = {}
        """By the folded name of their file."""

    def _encoded(self, whole: Stitched) -> bytes:
        raise NotImplementedError

    def _write(self, whole: Stitched) -> None:
        self._store(whole.key, self._suffix, self._encoded(whole))

    def _store(self, key: str, suffix: str, data: bytes) -> None:
        """For a format that overrides `_write`, since several samples share a file."""
        write_whole(self._claimed_path(key, suffix), data, self._overwrites)

    def _claimed_path(self, key: str, suffix: str) -> str:
        """No other key can have it afterwards."""
        name = self._name(key).removesuffix(self._suffix) + suffix
        _note(self._keys, fold(name), key)
        path = os.path.join(self._folder, name)
        if not is_url(path):
            home, parent = map(os.path.realpath, (self._folder, os.path.dirname(path)))
            if os.path.commonpath([home, parent]) != home:
                raise ValueError(f"{path}, the file for {key!r}, lies behind a link that leads out of the folder")
        return path

    def _finish(self) -> None:
        super()._finish()
        known: dict[str, str] = {}
        for keys in gathered(self._program, self._keys):
            for name, key in keys.items():
                _note(known, name, key)

    def _name(self, key: str) -> str:
        ending = max((suffix for suffix in self._source_suffixes if key.lower().endswith(suffix)), key=len, default="")
        parts = [part for part in re.split(r"[/\\]", key[: len(key) - len(ending)]) if part not in ("", ".")]
        if not parts:
            raise ValueError(f"a sample's file is named after its key, and {key!r} gives no name; set key= in a map")
        return "/".join(_UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", part) for part in parts) + self._suffix


def _note(keys: dict[str, str], name: str, key: str) -> None:
    if name in keys:
        raise ValueError(
            f"{keys[name]!r} and {key!r} would both be written to {name}; add each sample once, under a key of its own"
        )
    keys[name] = key


def require_free(path: str, overwrites: bool) -> None:
    if not overwrites and exists(path):
        raise FileExistsError(f"{path} exists; write somewhere else, or give overwrite=True")


def write_whole(path: str, data: bytes, overwrites: bool) -> None:
    require_free(path, overwrites)
    if not is_url(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
    replace_file(path, data)


def require_group(program: Program) -> None:
    if program.place() != group_place(program):
        raise ValueError(
            "the pipe is sharded, but there is no process group to gather one file over; start one, or give the "
            "writer the pipe without shard and the batches of all ranks"
        )


def write_on_first_rank(program: Program, path: str, document: Any, overwrites: bool) -> None:
    """As JSON. Every rank calls it, and hears of a failure."""
    failure = None
    if group_place(program).rank == 0:
        try:
            write_whole(path, msgspec.json.encode(document), overwrites)
        except Exception as error:  # the other ranks wait to hear of it
            failure = error
    if (first := gathered(program, failure and f"{failure}")[0]) is not None:
        raise failure or OSError(f"rank 0 could not write {path}: {first}")

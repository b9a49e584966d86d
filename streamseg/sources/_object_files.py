"""What the sources share that pair each image with a file of objects, whose classes are named."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

from streamseg._errors import DataError, some_of, without_fix
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.witness import read_each, refuse
from streamseg._listings.files import FileListing
from streamseg._listings.pairing import Folders, fold, pair_files
from streamseg._storage import is_url, isdir
from streamseg._storage.globs import folder_or_glob
from streamseg._typing import PathLike

T = TypeVar("T")


def subfolder(root: str, given: PathLike | None, usual: Sequence[str]) -> str:
    if given is not None:
        return folder_or_glob(given if is_url(os.fspath(given)) else os.path.join(root, given))
    return next(filter(isdir, (os.path.join(root, name) for name in usual)), root)


def paired(images: str, annotations: str, suffix: str, listed: str | None) -> FileListing:
    try:
        folders = Folders(images, annotations, IMAGE_SUFFIXES, [suffix], has_options=False)
        return pair_files(folders, None, listed, "warn")
    except DataError as error:
        if error.kind not in ("invalid", "ambiguous_name") or error.path == listed:
            raise
        fix = "keep one file of each name, and give the two folders as images= and annotations="
        raise DataError(error.path, without_fix(error.problem, error.fix), kind=error.kind, fix=fix) from None


def annotations_of(files: FileListing, read: Callable[[str], T], folder: str) -> Iterator[tuple[int, str, T]]:
    """Each image's index, and its annotation's path and contents. A check passes over the bad ones."""
    paths = [str(files.record(owner)[2]) for owner in range(len(files))]
    return ((owner, paths[owner], file) for owner, file in read_each(read, paths, folder))


def labels_by_name(names: Sequence[str]) -> dict[str, int]:
    """By folded name."""
    labels = {fold(" ".join(name.split())): label for label, name in enumerate(names)}
    if len(labels) < len(names):
        raise ValueError("class_names must differ by more than letter case")
    return labels


def refuse_unknown(unknown: Mapping[str, Collection[str]], names: Sequence[str]) -> None:
    """`unknown` has, by path, the classes that are not among `names`."""
    every = some_of(list(map(repr, sorted({name for strange in unknown.values() for name in strange}))), 100)
    for path, strange in unknown.items():
        problem = f"the class {some_of(sorted(strange))} is not one of {some_of(names)}"
        fix = f"correct the name, or give class_names= with {every} among them"
        refuse(DataError(path, problem, kind="label_range", fix=fix))

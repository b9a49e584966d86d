"""Images with one class each."""

import os
import re
from collections.abc import Sequence

from streamseg._errors import DataError, some_of, warn
from streamseg._formats.images import IMAGE_SUFFIXES, image_names
from streamseg._formats.text import read_lines
from streamseg._formats.witness import refuse
from streamseg._listings.locating import FileFinder
from streamseg._listings.table import FileColumns, TableListing
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, is_junk, isdir, isfile, listdir, walk
from streamseg._storage.folders import Matched
from streamseg._storage.globs import folder_or_glob, matched_folders
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._class_labels import Origin, class_ids
from streamseg.sources._coding import checked_classes
from streamseg.sources._splits import numbered_names
from streamseg.sources._targets import checked_separator, class_sets

_ENDINGS = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LINE = re.compile(rf"""["']?(.+?(?:{_ENDINGS}))["']?(?:[\s,;]+["']?(.*?)["']?[\s,;]*)?""", re.IGNORECASE)
_LONGEST_LINE = 4096


def classification(
    root: PathLike,
    labels: PathLike | None = None,
    *,
    class_names: Sequence[str] | None = None,
    multi_label: bool | str = False,
) -> Pipe[Sample]:
    """Images with a class each, in `sample.label`. The key is the path from `root`.

    Args:
        root: Without `labels`, each folder in it is a class, and is searched at any depth.
        labels: A text file with an image's path from `root` and its class on each line, as ImageNet's lists have
            them. The class is a number or a name. Only those images are used, in that order.
        class_names: By class id. By default names are numbered in sorted order, as torchvision does. A split such
            as `val` or `test.txt` takes the names of the `train` beside it.
        multi_label: A line of `labels` holds any number of classes, as in `table`.
    """
    checked_separator(multi_label)
    folder, ids, extras = folder_or_glob(root), None, None
    if labels is None:
        if multi_label:
            raise ValueError("a folder is one class, so multi_label= needs labels=")
        keys, ids, classes = _by_folder(folder, class_names)
    else:
        keys, cells, origin = _by_list(folder, absolute(labels), bool(multi_label))
        if multi_label:
            sets, classes = class_sets(cells, multi_label, None, class_names, origin)
            extras = {"targets": sets}
        else:
            ids, classes = class_ids(cells, None, class_names, origin)
    listing = TableListing(folder, keys, [keys], FileColumns(), ids, extras)
    return listed_pipe(listing, f"classification({folder!r})", classes)


def _by_folder(folder: str, names: Sequence[str] | None) -> tuple[list[str], list[int], Classes]:
    images = sorted(image_names(walk(folder)), key=lambda n: n.split("/"))
    roots = matched_folders(folder)
    inside = {name: folder.parted(name)[1][1:] if isinstance(folder, Matched) else name for name in images}
    keys, loose = [name for name in images if "/" in inside[name]], [name for name in images if "/" not in inside[name]]
    if not keys:
        found = f"only {some_of(loose)} in the folder itself" if loose else "no images"
        problem = f"expected a folder of images for each class, found {found}"
        raise DataError(folder, problem, kind="invalid", fix="or give labels=")
    if loose:
        problem = f"{folder}: {len(loose)} image(s) lie in no class's folder and are left out: {some_of(loose)}"
        warn(problem, kind="notice")
    used = {inside[key].partition("/")[0] for key in keys}
    if names is None:
        own = {name for root in roots for name in _class_folders(root, used)}
        names = numbered_names(
            folder,
            own,
            lambda other: [n for at in matched_folders(folder_or_glob(other)) for n in _class_folders(at, used)],
        )
    classes = checked_classes(None, names, None, None)
    numbers = {name: number for number, name in enumerate(names)}
    if unknown := sorted(used - numbers.keys()):
        problem = f"class_names lacks the folder(s) {some_of(unknown)}"
        raise DataError(folder, problem, kind="invalid", fix="add them, or move them away")
    return keys, [numbers[inside[key].partition("/")[0]] for key in keys], classes


def _class_folders(folder: str, known: set[str]) -> list[str]:
    """An empty folder keeps its number, so that the later classes keep theirs. `known` ones need no look."""

    def is_class(name: str) -> bool:
        path = os.path.join(folder, name)
        if is_junk(name) or name.lower().endswith(IMAGE_SUFFIXES) or isfile(path) or not isdir(path):
            return False
        return "." not in name or any(file.lower().endswith(IMAGE_SUFFIXES) for file in walk(path))

    return [name for name in listdir(folder) if name in known or is_class(name)]


def _listed_classes(path: str) -> list[str]:
    lines = (line for _, line in read_lines(path) if len(line) <= _LONGEST_LINE and not line.startswith("#"))
    return [parts[2] for parts in map(_LINE.fullmatch, lines) if parts and parts[2]]


def _by_list(folder: str, path: str, takes_several: bool) -> tuple[list[str], Sequence[str], Origin]:
    finder, entries, repeated = FileFinder(folder), dict[str, tuple[int, str]](), []
    for place, (number, line) in enumerate(read_lines(path)):
        parts = _LINE.fullmatch(line) if len(line) <= _LONGEST_LINE else None
        key = parts and finder.find(parts[1])
        if (key is None and line.startswith("#")) or (
            parts is None and place == 0 and not re.search(r"\d|\w\.\w", line)
        ):
            continue  # a comment, or a header
        if parts is None or not (parts[2] or takes_several):
            problem = f"line {number} is {line!r:.200}; expected an image's path and then its class"
            refuse(DataError(path, problem, kind="annotation", fix="correct it"))
            continue
        if key is None:
            problem = f"line {number} names {parts[1]!r}, which is not in {folder}"
            refuse(DataError(path, problem, kind="annotation", fix="check the folder"))
            continue
        first, written = entries.setdefault(key, (number, parts[2] or ""))
        if written != (parts[2] or ""):
            problem = f"lines {first} and {number} give {key} different classes"
            refuse(DataError(path, problem, kind="invalid", fix="keep one"))
            continue
        repeated += [f"{key} (line {number})"] * (first != number)
    if not entries:
        problem = "expected an image's path and its class on each line, found none"
        raise DataError(path, problem, kind="unreadable", fix="add the lines")
    if repeated:
        warn(f"{path}: names listed more than once are used once: {some_of(repeated)}", kind="notice")
    lines, cells = zip(*entries.values(), strict=True)
    for line_number, cell in entries.values():
        if not takes_several and re.fullmatch(r"\d+([\s,;]+\d+)+", cell):
            problem = f"line {line_number} has several classes, {cell!r:.60}; expected one"
            raise DataError(path, problem, kind="annotation", fix="keep one, or give multi_label=True")

    def error(row: int, problem: str, fix: str) -> DataError:
        return DataError(path, f"line {lines[row]} {problem}", kind="annotation", fix=fix)

    return list(entries), cells, Origin(path, error, _listed_classes)

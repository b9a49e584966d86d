"""Images with one class each."""

import os
import re
from collections.abc import Sequence

from streamseg._errors import DataError, some_of, warn
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.text import read_lines
from streamseg._formats.witness import refuse
from streamseg._listings.locating import FileFinder
from streamseg._listings.table import Fields, TableListing
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, existing_folder, is_junk, isdir, listdir, walk
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._class_labels import class_ids
from streamseg.sources._coding import checked_classes

_ENDINGS = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LINE = re.compile(rf"""["']?(.+?(?:{_ENDINGS}))["']?(?:[\s,;]+["']?(.*?)["']?[\s,;]*)?""", re.IGNORECASE)
_LONGEST_LINE = 4096


def classification(
    root: PathLike, labels: PathLike | None = None, *, class_names: Sequence[str] | None = None
) -> Pipe[Sample]:
    """Images with a class each, in `sample.label`. The key is the path from `root`.

    Args:
        root: Without `labels`, each folder in it is a class, and is searched at any depth.
        labels: A text file with an image's path from `root` and its class on each line, as ImageNet's lists have
            them. The class is a number or a name. Only those images are used, in that order.
        class_names: By class id. By default names are numbered in sorted order, as torchvision does, so give the
            training set's to a set that lacks some class.
    """
    folder = existing_folder(root)
    if labels is None:
        keys, ids, classes = _by_folder(folder, class_names)
    else:
        keys, ids, classes = _by_list(folder, absolute(labels), class_names)
    return listed_pipe(TableListing(folder, keys, [keys], Fields(), ids), f"classification({folder!r})", classes)


def _by_folder(folder: str, names: Sequence[str] | None) -> tuple[list[str], list[int], Classes]:
    images = sorted(
        (name for name in walk(folder) if name.lower().endswith(IMAGE_SUFFIXES)), key=lambda n: n.split("/")
    )
    keys, loose = [name for name in images if "/" in name], [name for name in images if "/" not in name]
    if not keys:
        found = f"only {some_of(loose)} in the folder itself" if loose else "no images"
        raise DataError(folder, f"expected a folder of images for each class, found {found}; or give labels=")
    if loose:
        warn(f"{folder}: {len(loose)} image(s) lie in no class's folder and are left out: {some_of(loose)}")
    used = {key.partition("/")[0] for key in keys}
    if names is None:  # an empty folder keeps its number, so that the later classes keep theirs
        others = (name for name in listdir(folder) if name not in used and name not in loose and not is_junk(name))
        names = sorted([*used, *(name for name in others if "." not in name and isdir(os.path.join(folder, name)))])
    classes = checked_classes(None, names, None, None)
    numbers = {name: number for number, name in enumerate(names)}
    if unknown := sorted(used - numbers.keys()):
        raise DataError(folder, f"class_names lacks the folder(s) {some_of(unknown)}; add them, or move them away")
    return keys, [numbers[key.partition("/")[0]] for key in keys], classes


def _by_list(folder: str, path: str, names: Sequence[str] | None) -> tuple[list[str], list[int], Classes]:
    finder, entries, repeated = FileFinder(folder), dict[str, tuple[int, str]](), []
    for place, (number, line) in enumerate(read_lines(path)):
        parts = _LINE.fullmatch(line) if len(line) <= _LONGEST_LINE else None
        key = parts and finder.find(parts[1])
        if (key is None and line.startswith("#")) or (
            parts is None and place == 0 and not re.search(r"\d|\w\.\w", line)
        ):
            continue  # a comment, or a header
        if parts is None or not parts[2]:
            refuse(DataError(path, f"line {number} is {line!r:.200}; expected an image's path and then its class"))
            continue
        if key is None:
            refuse(DataError(path, f"line {number} names {parts[1]!r}, which is not in {folder}; check the folder"))
            continue
        first, written = entries.setdefault(key, (number, parts[2]))
        if written != parts[2]:
            refuse(DataError(path, f"lines {first} and {number} give {key} different classes; keep one"))
            continue
        repeated += [f"{key} (line {number})"] * (first != number)
    if not entries:
        raise DataError(path, "expected an image's path and its class on each line, found none")
    if repeated:
        warn(f"{path}: names listed more than once are used once: {some_of(repeated)}")
    lines, cells = zip(*entries.values(), strict=True)
    for line_number, cell in entries.values():
        if re.fullmatch(r"\d+([\s,;]+\d+)+", cell):
            raise DataError(path, f"line {line_number} has several classes, {cell!r:.60}; expected one")
    ids, classes = class_ids(cells, None, names, lambda row, problem: DataError(path, f"line {lines[row]} {problem}"))
    return list(entries), ids, classes

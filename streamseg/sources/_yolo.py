"""Data sets in YOLO's layout."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np

from streamseg._arguments import flag, integer, ordered_names
from streamseg._decoders.objects import ObjectRules
from streamseg._errors import DataError, some_of, warn
from streamseg._formats.class_list import read_class_list
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES
from streamseg._formats.text import read_lines
from streamseg._formats.witness import refuse
from streamseg._formats.yolo import Settings, read_labels, read_settings
from streamseg._listings.annotated import AnnotatedListing, check_outlines
from streamseg._listings.files import FileListing
from streamseg._listings.locating import LoosePaths
from streamseg._listings.pairing import fold
from streamseg._listings.strings import Strings
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import (
    Reads,
    absolute,
    existing_folder,
    exists,
    is_url,
    isdir,
    isfile,
    listdir,
    normpath,
    overlapped,
    read_bytes,
    walk,
)
from streamseg._structures.classes import numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._several import for_each_match
from streamseg.sources._splits import training_twins

_SPLIT_NAMES = ({"train", "training"}, {"val", "valid", "validation"}, {"test", "testing"})
_CLASS_LISTS = ("classes.txt", "_darknet.labels", "obj.names", "classes.names")
_NOT_LABELS = ("classes.txt", "labels.txt")


@for_each_match
def yolo(
    path: PathLike,
    split: str = "train",
    *,
    masks: bool = False,
    class_names: Sequence[str] | None = None,
    rotated: bool | None = None,
    max_annotation_bytes: int = MAX_IMAGE_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """Images with a text file of boxes or polygons each. An image without one has no objects.

    A label file has its image's path with `labels` for the last `images`, or lies beside it.
    A YAML with `kpt_shape` also gives keypoints. A row that a file repeats is one object.
    A sample's key is its path below the images' common folder.

    Args:
        path: The data set's YAML, or its folder. Without a YAML, the folder holds `images/<split>`,
            `<split>/images`, `<split>`, `images` or the images themselves, and perhaps a `classes.txt`,
            `obj.names` or `_darknet.labels`.
        split: "train", "val" or "test".
        masks: Fill the polygons. Otherwise they only give boxes.
        class_names: By class id, in place of the data set's own.
        rotated: Whether to give `rotated_boxes`, the least rectangles around rows of four corners. By default it
            does if every row has four and `masks` is off. With True, the rows of upright boxes may be among them.
        max_annotation_bytes: A larger label or YAML file is refused unread.
    """
    flag("masks", masks)
    flag("rotated", rotated is None or rotated)
    integer("max_annotation_bytes", max_annotation_bytes, 1)
    if not isinstance(split, str):
        raise TypeError(f"split must be a name such as 'train', got {split!r}")
    splits = [split, *sorted(name for names in _SPLIT_NAMES if split in names for name in names)]
    path = absolute(path)
    if (config := _find_yaml(path)) is None:
        places = [_split_folder(path, splits)]
        settings, doubted = _listed_classes(path, places[0])
    else:
        settings, doubted = read_settings(config, max_annotation_bytes), None
        places = _split_places(config, settings, splits)
    if class_names is not None:
        settings = settings._replace(names=dict(enumerate(ordered_names("class_names", class_names))))
    paths = sorted({image for place in places for image in _images(place)})
    if not paths:
        raise DataError(places[0], "expected image files, found none", kind="invalid", fix="check the path")
    root = os.path.commonpath([os.path.dirname(image) for image in paths])
    root = root.replace(":/", "://", 1) if is_url(paths[0]) else root
    labels, unused = _label_files(paths, places, "test" in splits)
    far = [label for label in labels if label and is_url(label)]
    fetched = Reads(dict(zip(far, overlapped(read_bytes, far, root), strict=True)))
    objects = read_labels(labels, settings, masks, max_annotation_bytes, fetched, rotated)
    check_outlines(objects, path)
    classes = numbered_classes(settings.names or {})
    # Labels that reach the last line have counted the first.
    if doubted and class_names is None and objects.fields["labels"].max(initial=0) + 1 != classes.number:
        refuse(doubted)
    rules = ObjectRules(is_relative=True, mirror_order=settings.mirror_order)
    files = FileListing.of_names(root, [image[len(root) :].lstrip(os.sep).replace(os.sep, "/") for image in paths])
    files.orphans = {"image": Strings(unused)}
    listing = AnnotatedListing(files, objects, path, classes, rules, np.zeros((len(paths), 2), np.int32))
    return listed_pipe(listing, f"yolo({path!r}, {split!r})", classes)


def _find_yaml(path: str) -> str | None:
    if not isdir(path) and isfile(path):
        return path
    names = listdir(existing_folder(path))
    found = sorted(name for name in names if name.lower().endswith((".yaml", ".yml")) and not name.startswith("."))
    if len(found) > 1:
        problem = f"expected one YAML file, found {some_of(found)}"
        raise DataError(path, problem, kind="invalid", fix="give the one that you mean")
    return os.path.join(path, found[0]) if found else None


def _split_folder(folder: str, splits: list[str]) -> str:
    """Of a set without a YAML file."""

    def places_of(split: str) -> list[str]:
        layouts = (("images", split), (split, "images"), (split,), (f"obj_{split}_data",))
        return [os.path.join(folder, *parts) for parts in layouts]

    places = [places_of(split)[layout] for layout in range(4) for split in splits]
    images = os.path.join(folder, "images")
    if "train" in splits:  # else validation would read the training images
        if not any(isdir(os.path.join(images, name)) for names in _SPLIT_NAMES for name in names):
            places.insert(2 * len(splits), images)
        has_splits = any(isdir(place) for names in _SPLIT_NAMES for name in names for place in places_of(name))
        if not has_splits and any(name.lower().endswith(IMAGE_SUFFIXES) for name in listdir(folder)):
            places.append(folder)
    if (place := next(filter(isdir, places), None)) is None:
        problem = f"expected a YAML file, images/{splits[0]} or {splits[0]}/images, found none of them"
        raise DataError(folder, problem, kind="invalid", fix="check the path and the split")
    return place


def _listed_classes(folder: str, place: str) -> tuple[Settings, DataError | None]:
    """From a text file. With it comes the error for a first line that could be a title."""
    homes = filter(isdir, (folder, os.path.join(folder, "labels"), _label_folder(place), place))
    listed = next((os.path.join(at, name) for at in homes for name in listdir(at) if name.lower() in _CLASS_LISTS), "")
    names, may_have_title = read_class_list(listed) if listed else ([], False)
    home, name = os.path.split(listed)
    twins = (os.path.join(twin, name) for twin in training_twins(home)) if home == _label_folder(place) else ()
    for twin in filter(isfile, twins):  # labelImg lists each folder's classes as it meets them
        if any(own != other for own, other in zip(names, read_class_list(twin).names, strict=False)):
            problem = f"it numbers the classes otherwise than {twin}, so one id would mean two things"
            raise DataError(listed, problem, kind="label_range", fix="renumber this split's labels by that list")
    doubt = None
    if may_have_title:
        problem = f"its first line, {names[0]!r:.60}, could be a title or class 0"
        doubt = DataError(listed, problem, kind="label_range", fix="put '# ' before a title, or give class_names=")
    return Settings({}, dict(enumerate(names)) or None), doubt


def _split_places(config: str, settings: Settings, splits: list[str]) -> list[str]:
    """The folders and list files of a split."""
    written = next(filter(None, map(settings.paths.get, splits)), None)
    entries = [written] if isinstance(written, str) else written
    base = settings.paths.get("path", "")
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in (base, *entries)):
        problem = f"expected a folder, a list file or several under {splits[0]!r}, found {written!r:.60}"
        raise DataError(config, problem, kind="invalid", fix="correct it")
    home, places = os.path.dirname(config), []
    for entry in (entry.replace("\\", "/") for entry in entries):
        # `path` often names its author's machine, and Roboflow writes "../train/images" for "train/images".
        stated = os.path.join(home, base.replace("\\", "/"), entry)
        if (place := _locate(stated, home, entry, exists, LoosePaths())) is None:
            problem = f"{splits[0]} names {normpath(stated)}, which does not exist"
            raise DataError(config, problem, kind="missing", fix="correct the path, or add the files")
        places.append(normpath(place))
    return places


def _images(place: str) -> Iterator[str]:
    if isdir(place):
        yield from (os.path.join(place, *n.split("/")) for n in walk(place) if n.lower().endswith(IMAGE_SUFFIXES))
        return
    home, lines, loose = os.path.dirname(place), read_lines(place), LoosePaths()

    def find(written: str) -> str | None:
        return _locate(os.path.join(home, written), home, written, isfile, loose)

    found = overlapped(find, (line.strip("\"'").replace("\\", "/") for _, line in lines), place)
    for (number, line), image in zip(lines, found, strict=True):
        if image is None:
            problem = f"line {number} names {line[:200]}, which does not exist"
            refuse(DataError(place, problem, kind="missing", fix="correct or remove it"))
        else:
            yield normpath(image)


def _locate(stated: str, home: str, written: str, is_there: Callable[[str], bool], loose: LoosePaths) -> str | None:
    """`stated`, or else a path from another machine, below `home`, without ever more of its first folders.

    Two parts always stay, or "val/images" could turn into the `images` of another split.
    """
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    endings = [parts[first:] for first in range(max(len(parts) - 1, 1))] if parts else []
    exact = (os.path.join(home, *ending) for ending in endings)
    similar = filter(None, (loose.find(home, ending) for ending in endings))
    return next(filter(is_there, chain([stated], exact, similar)), None)


def _label_folder(folder: str) -> str:
    parts = folder.split(os.sep)
    for at in reversed(range(len(parts))):
        if parts[at].lower() == "images":
            names = (os.sep.join([*parts[:at], name, *parts[at + 1 :]]) for name in ("labels", "Labels"))
            return next(filter(isdir, names), folder)
    return folder


def _texts_in(folder: str) -> dict[str, str]:
    names = (name for name in listdir(folder) if name.lower().endswith(".txt") and not name.startswith("."))
    return {name[:-4]: os.path.join(folder, name) for name in names if name.lower() not in _NOT_LABELS}


def _label_files(images: list[str], places: list[str], may_lack_all: bool) -> tuple[list[str | None], list[str]]:
    """Each image's label file, and the label files without an image."""
    texts: dict[str, dict[str, str]] = {}
    stems = [(os.path.dirname(image), os.path.splitext(os.path.basename(image))[0]) for image in images]
    beside: dict[str, dict[str, str]] = {}
    for folder in {folder for folder, _ in stems}:
        texts[folder] = _texts_in(labels := _label_folder(folder))
        beside[folder] = {} if labels == folder else _texts_in(folder)
    folded = {folder: {fold(stem): path for stem, path in paths.items()} for folder, paths in texts.items()}
    found = [texts[at].get(stem) or folded[at].get(fold(stem)) or beside[at].get(stem) for at, stem in stems]
    owners: dict[str, str] = {}
    for image, label in zip(images, found, strict=True):
        if label is not None and owners.setdefault(label, image) != image:
            problem = f"it could belong to both {owners[label]} and {image}"
            refuse(DataError(label, problem, kind="ambiguous_name", fix="rename or remove one"))
    if not owners and not may_lack_all:
        problem = "no image has a label file; expected .txt files beside them, or in the matching `labels` folder"
        raise DataError(places[0], problem, kind="invalid", fix="check the folders")
    unused = sorted(path for paths in texts.values() for path in paths.values() if path not in owners)
    if unused := unused if all(map(isdir, places)) else []:  # a list file leaves some out on purpose
        problem = f"{len(unused)} label file(s) have no image of the same name and are left out: {some_of(unused)}"
        warn(problem, kind="orphan")
    return found, unused

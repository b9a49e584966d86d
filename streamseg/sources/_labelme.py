"""Folders of labelme's JSON files."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import msgspec

from streamseg._arguments import flag, integer, option, ordered_names
from streamseg._decoders.labelme import DrawingRules
from streamseg._errors import DataError, some_of, warn
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.labelme import BACKGROUND, IGNORED, Drawing, parse_drawing
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES, read_annotation
from streamseg._formats.witness import attempted, refuse
from streamseg._listings.labelme import LabelmeListing
from streamseg._listings.locating import FileFinder
from streamseg._listings.pairing import fold
from streamseg._listings.strings import Strings
from streamseg._listings.twins import Twins
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import isfile, normpath, overlapped, walk
from streamseg._storage.globs import folder_or_glob
from streamseg._structures.classes import numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._class_labels import spelt_twice
from streamseg.sources._splits import numbered_names


def labelme(
    root: PathLike,
    *,
    images: PathLike | None = None,
    masks: bool = False,
    semantic: bool = False,
    class_names: Sequence[str] | None = None,
    other_shapes: Literal["error", "drop"] = "error",
    max_annotation_bytes: int = MAX_IMAGE_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """One sample for each labelme file below `root`, sorted by key: its relative path without ".json".

    Polygons, rectangles, circles and masks become instances. Shapes with one label and one `group_id` are one object.

    Args:
        images: The folder of images. By default an image has its JSON file's name and folder, or lies where
            `imagePath` says. If there is no such file, the embedded `imageData` is read.
        masks: Give each instance its mask.
        semantic: Also give a label map. A later shape covers an earlier one, pixels without a shape are class 0,
            and those labelled "__ignore__" are ignored.
        class_names: By class id. The default is "_background_" and then the sorted labels; a validation or test
            folder takes those of the training folder beside it.
        other_shapes: Lines and points have no area, and are an error. "drop" leaves them out and counts them.
        max_annotation_bytes: A larger JSON file is refused unread.
    """
    option("other_shapes", other_shapes, ("error", "drop"))
    integer("max_annotation_bytes", max_annotation_bytes, 1)
    folder = folder_or_glob(root)
    pictures = _Pictures(folder, None if images is None else folder_or_glob(images))
    keys, paths, drawings, others = [], [], [], []
    first_seen: dict[str, str] = {}
    for name, drawing in _drawings(folder, max_annotation_bytes):
        path = os.path.join(folder, name)
        try:
            if isinstance(drawing, DataError):
                raise drawing
            if drawing.shapes is None:
                others.append(name)
                continue
            if other_shapes == "error":
                _require_areas(drawing, path)
            paths.append(pictures.claim(name, drawing))
        except DataError as error:
            refuse(error)
            continue
        keys.append(name[: -len(".json")])
        drawings.append(msgspec.json.encode(msgspec.structs.replace(drawing, image_data=None)).decode())
        first_seen |= {label: path for label in _labels(drawing) if label not in first_seen}
    if not keys:
        problem = "expected labelme's JSON files, found none that can be used"
        raise DataError(folder, problem, kind="invalid", fix="check the path")
    if others:
        warn(
            f"{folder}: {len(others)} JSON file(s) have no `shapes` and are left out: {some_of(others)}", kind="notice"
        )
    if unlabelled := pictures.unclaimed():
        problem = f"{len(unlabelled)} image file(s) have no labelme file and are left out: {some_of(unlabelled)}"
        warn(problem, kind="orphan")

    if class_names is None:
        names = [BACKGROUND, *_found_names(folder, first_seen, max_annotation_bytes)]
    else:
        names = [name for name in ordered_names("class_names", class_names) if name != IGNORED]
    rules = DrawingRules(_class_ids(names, first_seen, semantic), flag("masks", masks), flag("semantic", semantic))
    classes = numbered_classes(dict(enumerate(names)))
    listing = LabelmeListing(keys, paths, drawings, rules, classes.ignore_index)
    listing.orphans = {"label": Strings(unlabelled)}
    return listed_pipe(listing, f"labelme({folder!r})", classes)


def _drawings(folder: str, max_bytes: int) -> Iterator[tuple[str, Drawing | DataError]]:
    def read(name: str) -> Drawing:
        drawing = parse_drawing(read_annotation(path := os.path.join(folder, name), max_bytes), path)
        drawing.image_data = drawing.image_data and "…"  # only `decode` needs more than that it is there
        return drawing

    names = sorted((name for name in walk(folder) if name.lower().endswith(".json")), key=lambda name: name[:-5])
    return zip(names, overlapped(partial(attempted, read), names, folder), strict=True)


def _labels(drawing: Drawing) -> set[str]:
    return {figure.name for figure in drawing.shapes or () if figure.has_area} - {IGNORED, BACKGROUND}


def _require_areas(drawing: Drawing, path: str) -> None:
    for number, figure in enumerate(drawing.shapes or ()):
        if not figure.has_area:
            problem = f"shapes[{number}] is a {figure.kind!r:.40}, and no polygon, rectangle, circle or mask"
            raise DataError(path, problem, kind="annotation", fix="pass other_shapes='drop' to leave such shapes out")


def _found_names(folder: str, first_seen: dict[str, str], max_bytes: int) -> list[str]:
    if twice := spelt_twice(first_seen):
        problem = f"it has the label {twice[0]!r}, and {first_seen[twice[1]]} has {twice[1]!r}"
        raise DataError(first_seen[twice[0]], problem, kind="label_range", fix="correct one, or give class_names=")

    def labels_in(twin: str) -> set[str]:
        found = (drawing for _, drawing in _drawings(folder_or_glob(twin), max_bytes) if isinstance(drawing, Drawing))
        return {label for drawing in found for label in _labels(drawing)}

    return numbered_names(folder, first_seen, labels_in)


def _class_ids(names: list[str], first_seen: dict[str, str], semantic: bool) -> dict[str, int]:
    ids = {" ".join(name.split()): number for number, name in enumerate(names)}
    for name, path in first_seen.items():
        if name not in ids:
            problem = f"the label {name!r} is not one of {some_of(names, 8)}"
            raise DataError(path, problem, kind="label_range", fix="correct it, or add it to class_names=")
    if semantic and names and "background" not in names[0].lower():
        raise ValueError(f"pixels without a shape are class 0, so put {BACKGROUND!r} first in class_names")
    return {BACKGROUND: 0} | ids


class _Pictures:
    """Which image belongs to each JSON file."""

    def __init__(self, folder: str, images: str | None) -> None:
        self._folder, self._finder = folder, None if images is None else FileFinder(images)
        self._twins = None if images is None else Twins.of(images, folder)
        self._by_stem: dict[str, list[str]] = {}
        self._owners: dict[str, str] = {}
        for name in walk(home := images or folder):
            if name.lower().endswith(IMAGE_SUFFIXES):
                self._by_stem.setdefault(fold(os.path.splitext(name)[0]), []).append(os.path.join(home, name))

    def claim(self, name: str, drawing: Drawing) -> str:
        """The JSON file's own path stands for its embedded image."""
        path, written = os.path.join(self._folder, name), (drawing.image_path or "").replace("\\", "/")
        above, rest = self._twins.placed(name) if self._twins else ("", name)
        beside = self._by_stem.get(fold((above + rest)[: -len(".json")]), [])
        if self._twins:  # `imagePath` may not lead into another pair's folder
            written = above + written.rpartition("/")[2] if above.endswith("/") else ""
        named = self._named(path, written) if written.lower().endswith(IMAGE_SUFFIXES) else None
        fits = [named] if named in beside else [*beside, *filter(None, [named])]
        if len(fits) != 1 and drawing.image_data and drawing.stated_shape[0]:
            self._owners |= dict.fromkeys(beside, path)
            return path
        if not fits:
            problem = f"its image {written!r:.200} does not exist"
            raise DataError(path, problem, kind="missing", fix="add it, or give the images' folder as images=")
        if len(fits) > 1:  # as after files were renamed
            problem = f"its image could be any of {some_of(fits)}"
            raise DataError(path, problem, kind="ambiguous_name", fix="correct its imagePath")
        if (owner := self._owners.setdefault(image := str(fits[0]), path)) != path:
            raise DataError(path, f"{owner} also labels {image}", kind="ambiguous_name", fix="keep one")
        return image

    def unclaimed(self) -> list[str]:
        return sorted(path for paths in self._by_stem.values() for path in paths if path not in self._owners)

    def _named(self, path: str, written: str) -> str | None:
        if self._finder is not None:
            found = self._finder.find(written)
            found = found if self._twins is None or found == written else None
            return found and os.path.join(self._finder.folder, found)
        if "://" in written or os.path.isabs(written) or not written.isprintable():  # another machine's
            return None
        stated = normpath(os.path.join(os.path.dirname(path), written))
        return stated if isfile(stated) else None

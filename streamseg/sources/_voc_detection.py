"""Boxes in PASCAL VOC's layout."""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamseg._arguments import integer, option, ordered_names
from streamseg._decoders.objects import ObjectRules
from streamseg._errors import DataError, some_of, warn, without_fix
from streamseg._formats.annotations import Annotations
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES
from streamseg._formats.voc import VocFile, read_voc_xml
from streamseg._formats.witness import refuse
from streamseg._listings.annotated import AnnotatedListing
from streamseg._listings.pairing import Folders, fold, pair_files
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import existing_folder, is_url, isdir, isfile, overlapped
from streamseg._structures.classes import numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import Array, PathLike
from streamseg.sources._named import find_split, named_classes


def voc_detection(
    root: PathLike,
    split: str | None = "train",
    *,
    images: PathLike | None = None,
    annotations: PathLike | None = None,
    class_names: Sequence[str] | None = None,
    difficult: Literal["keep", "drop"] = "keep",
    max_annotation_bytes: int = MAX_IMAGE_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """Images with the boxes of VOC's XML files, which are paired with them by name.

    VOC counts pixels from 1 and includes both ends, so a box's left and top are its `xmin` and `ymin` less one.
    A rotated box becomes the upright one around it.

    Args:
        root: The data set's folder, as in `voc`.
        split: A list in `ImageSets/Main`, or None for every pair.
        images: The images' folder, from `root`. By default it is `JPEGImages`, `images`, or else `root` itself.
        annotations: The XML files' folder, from `root`. By default it is `Annotations`, `annotations`, or `root`.
        class_names: By class id, in any letter case. The default is VOC's 20, without a background class.
        difficult: "keep" flags such objects in `is_difficult`; "drop" leaves them out and counts them.
        max_annotation_bytes: A larger XML file is refused unread.
    """
    integer("max_annotation_bytes", max_annotation_bytes, 1)
    option("difficult", difficult, ("keep", "drop"))
    names = (named_classes("voc").names or ())[1:] if class_names is None else ordered_names("class_names", class_names)
    labels = {fold(" ".join(name.split())): label for label, name in enumerate(names)}
    if len(labels) < len(names):
        raise ValueError("class_names must differ by more than letter case")
    folder, listed = existing_folder(root), None
    homes = (os.path.join(folder, *home) for home in ((), ("VOC2012",), ("VOCdevkit", "VOC2012")))
    folder = next((home for home in homes if isdir(os.path.join(home, "JPEGImages"))), folder)
    if split is not None:
        lists = existing_folder(os.path.join(folder, "ImageSets", "Main"), "split=None reads every file")
        listed = os.path.join(
            lists, find_split(lists, split, {"training": "train", "validation": "val"}, ".txt") + ".txt"
        )
    pictures = _subfolder(folder, images, ("JPEGImages", "images"))
    texts = _subfolder(folder, annotations, ("Annotations", "annotations"))
    try:
        files = pair_files(Folders(pictures, texts, IMAGE_SUFFIXES, [".xml"], has_options=False), None, listed, "warn")
    except DataError as error:
        if error.kind not in ("invalid", "ambiguous_name") or error.path == listed:
            raise
        fix = "keep one file of each name, and give the two folders as images= and annotations="
        raise DataError(error.path, without_fix(error.problem, error.fix), kind=error.kind, fix=fix) from None

    def read(path: str) -> VocFile | DataError:
        try:
            return read_voc_xml(path, max_annotation_bytes)
        except DataError as error:
            return error

    shapes, rows, masked = np.zeros((len(files), 2), np.int64), [], []
    unknown: dict[str, list[str]] = {}
    is_from_cvat = isfile(os.path.join(folder, "labelmap.txt"))
    paths = [str(files.record(owner)[2]) for owner in range(len(files))]
    for owner, (path, file) in enumerate(zip(paths, overlapped(read, paths, folder), strict=True)):
        if isinstance(file, DataError):
            refuse(file)  # in this thread, where a check looks on
        elif strange := sorted({found.name for found in file.objects if fold(found.name) not in labels}):
            unknown[path] = strange
        else:
            shapes[owner] = file.shape
            rows += [(owner, labels[fold(found.name)], found.is_difficult, *found.box) for found in file.objects]
            masked += [path] * (is_from_cvat and file.is_segmented)
    all_unknown = sorted({name for strange in unknown.values() for name in strange})
    for path, strange in unknown.items():
        problem = f"the class {some_of(strange)} is not one of {some_of(names)}"
        fix = f"correct the name, or give class_names= with {some_of(list(map(repr, all_unknown)), 100)} among them"
        refuse(DataError(path, problem, kind="label_range", fix=fix))
    if masked:
        problem = f"CVAT gives polygons and brush masks no box, and {len(masked)} file(s) have some: {some_of(masked)}"
        warn(problem, kind="notice", fix="export the set as COCO, or read its label maps with sources.segmentation")
    table = np.array(rows, np.float64).reshape(-1, 7)
    fields: dict[str, Array] = {
        "boxes": table[:, 3:].astype(np.float32),
        "labels": table[:, 1].astype(np.int64),
        "is_difficult": table[:, 2] > 0,
    }
    classes = numbered_classes(dict(enumerate(names)))
    rules = ObjectRules({"is_difficult": "difficult"} if difficult == "drop" else {})
    objects = Annotations(len(files), table[:, 0].astype(np.int64), fields, None)
    return listed_pipe(
        AnnotatedListing(files, objects, "its XML file", classes, rules, shapes),
        f"voc_detection({folder!r}, {split!r})",
        classes,
    )


def _subfolder(root: str, given: PathLike | None, usual: Sequence[str]) -> str:
    if given is not None:
        return existing_folder(given if is_url(os.fspath(given)) else os.path.join(root, given))
    return next(filter(isdir, (os.path.join(root, name) for name in usual)), root)

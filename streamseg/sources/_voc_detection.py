"""Boxes in PASCAL VOC's layout."""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamseg._arguments import integer, option, ordered_names
from streamseg._decoders.objects import ObjectRules
from streamseg._errors import DataError, some_of
from streamseg._formats.annotations import Annotations
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES
from streamseg._formats.voc import VocObject, read_voc_xml
from streamseg._formats.witness import refuse
from streamseg._listings.annotated import AnnotatedListing
from streamseg._listings.pairing import Folders, fold, pair_files
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import existing_folder, overlapped
from streamseg._structures.classes import numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import Array, PathLike, Shape
from streamseg.sources._named import find_root, find_split, named_classes


def voc_detection(
    root: PathLike,
    split: str | None = "train",
    *,
    class_names: Sequence[str] | None = None,
    difficult: Literal["keep", "drop"] = "keep",
    max_annotation_bytes: int = MAX_IMAGE_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """Images with the boxes of VOC's XML files, which are paired with them by name.

    VOC counts pixels from 1 and includes both ends, so a box's left and top are its `xmin` and `ymin` less one.

    Args:
        root: As in `voc`. It holds `JPEGImages` and `Annotations`.
        split: A list in `ImageSets/Main`, or None for every pair.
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
    folder, listed = find_root(root, "JPEGImages", ("VOC2012", "VOCdevkit/VOC2012")), None
    if split is not None:
        lists = existing_folder(os.path.join(folder, "ImageSets", "Main"), "split=None reads every file")
        listed = os.path.join(
            lists, find_split(lists, split, {"training": "train", "validation": "val"}, ".txt") + ".txt"
        )
    folders = Folders(
        os.path.join(folder, "JPEGImages"),
        existing_folder(os.path.join(folder, "Annotations")),
        IMAGE_SUFFIXES,
        [".xml"],
    )
    files = pair_files(folders, None, listed, "warn")

    def read(path: str) -> tuple[Shape, list[VocObject]] | DataError:
        try:
            shape, objects = read_voc_xml(path, max_annotation_bytes)
        except DataError as error:
            return error
        if unknown := sorted({found.name for found in objects if fold(found.name) not in labels}):
            problem = f"the class {some_of(unknown)} is not one of {some_of(names)}"
            return DataError(path, problem, kind="label_range", fix="correct the name, or give class_names=")
        return shape, objects

    shapes, rows = np.zeros((len(files), 2), np.int64), []
    paths = (str(files.record(owner)[2]) for owner in range(len(files)))
    for owner, result in enumerate(overlapped(read, paths, folder)):
        if isinstance(result, DataError):
            refuse(result)  # in this thread, where a check looks on
            continue
        shapes[owner], objects = result
        rows += [(owner, labels[fold(found.name)], found.is_difficult, *found.box) for found in objects]
    table = np.array(rows, np.float64).reshape(-1, 7)
    fields: dict[str, Array] = {
        "boxes": table[:, 3:].astype(np.float32),
        "labels": table[:, 1].astype(np.int64),
        "is_difficult": table[:, 2] > 0,
    }
    classes = numbered_classes(dict(enumerate(names)))
    rules = ObjectRules({"is_difficult": "difficult"} if difficult == "drop" else {})
    annotations = Annotations(len(files), table[:, 0].astype(np.int64), fields, None)
    return listed_pipe(
        AnnotatedListing(files, annotations, "its XML file", classes, rules, shapes),
        f"voc_detection({folder!r}, {split!r})",
        classes,
    )

"""Rotated boxes in DOTA's layout."""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamseg._arguments import integer, option, ordered_names
from streamseg._decoders.objects import ObjectRules
from streamseg._errors import DataError
from streamseg._formats.annotations import Annotations
from streamseg._formats.dota import LABEL_FOLDERS, VERSIONS, hyphenated, read_dota
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES
from streamseg._listings.annotated import AnnotatedListing
from streamseg._listings.pairing import fold, list_unlabelled
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import existing_folder, isdir
from streamseg._structures.classes import numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._object_files import annotations_of, labels_by_name, paired, refuse_unknown, subfolder
from streamseg.sources._several import for_each_match


@for_each_match
def dota(
    root: PathLike,
    split: str | None = None,
    *,
    images: PathLike | None = None,
    annotations: PathLike | None = None,
    class_names: Sequence[str] | None = None,
    difficult: Literal["keep", "drop"] = "keep",
    max_annotation_bytes: int = MAX_IMAGE_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """Images with the rotated boxes of DOTA's text files, which are paired with them by name.

    Each of `rotated_boxes` is the least rectangle around an object's four corners. A sample's key is its image's path
    without the suffix. The split "test" needs no labels, and then has no objects.

    Args:
        root: The data set's folder.
        split: A folder in `root`. By default it is `root` itself if that holds the images' folder, or else `train`.
        images: The images' folder, from the split's. By default it is `images`, or else the split's own.
        annotations: The text files' folder, from the split's. By default it is `labelTxt`, `annfiles` or the split's.
        class_names: By class id, in any letter case. The default is DOTA's 15 in the order of its development kit;
            or the 16 or 18 of its later versions, which only add to those, if the labels use them.
        difficult: "keep" flags such objects in `is_difficult`; "drop" leaves them out and counts them.
        max_annotation_bytes: A larger text file is refused unread.
    """
    integer("max_annotation_bytes", max_annotation_bytes, 1)
    option("difficult", difficult, ("keep", "drop"))
    names = VERSIONS[-1] if class_names is None else ordered_names("class_names", class_names)
    known, root = labels_by_name(names), existing_folder(root)
    folder = _split_folder(root, split, images)
    pictures, texts = subfolder(folder, images, ["images"]), subfolder(folder, annotations, LABEL_FOLDERS)
    is_unlabelled = (split or "").startswith("test") and annotations is None and texts == folder != pictures
    files = list_unlabelled(pictures, IMAGE_SUFFIXES) if is_unlabelled else paired(pictures, texts, ".txt", None)

    corners, rows, unknown = [np.empty((0, 4, 2))], [np.empty((3, 0), np.int64)], {}
    each = () if is_unlabelled else annotations_of(files, lambda path: read_dota(path, max_annotation_bytes), texts)
    for owner, path, file in each:
        found = {name: known.get(fold(name), known.get(hyphenated(fold(name)))) for name in set(file.names)}
        if strange := {name for name, label in found.items() if label is None}:
            unknown[path] = strange
        else:
            own = [found[name] for name in file.names]
            corners.append(file.corners)
            rows.append(np.array([[owner] * len(own), own, file.is_difficult], np.int64))
    refuse_unknown(unknown, names)
    (owners, labels, is_difficult), points = np.hstack(rows), np.concatenate(corners)
    if class_names is None:
        names = next(version for version in VERSIONS if len(version) > labels.max(initial=0))
    fields = {"boxes": np.hstack([points.min(1), points.max(1)]), "labels": labels, "is_difficult": is_difficult > 0}
    classes = numbered_classes(dict(enumerate(names)))
    rules = ObjectRules({"is_difficult": "difficult"} if difficult == "drop" else {})
    objects = Annotations(len(files), owners, fields | {"corners": points}, None)
    listing = AnnotatedListing(files, objects, texts, classes, rules, np.zeros((len(files), 2), np.int32))
    return listed_pipe(listing, f"dota({root!r}, {split!r})", classes)


def _split_folder(root: str, split: str | None, images: PathLike | None) -> str:
    if not isinstance(split, str | None):
        raise TypeError(f"split must be a name such as 'train', got {split!r}; folders go in images=, annotations=")
    folder = os.path.join(root, split or "train")
    if split is None:
        return folder if isdir(folder) and not isdir(os.path.join(root, images or "images")) else root
    if not isdir(folder):
        raise DataError(root, f"it has no folder {split!r}", kind="invalid", fix="check the split, or leave it out")
    return folder

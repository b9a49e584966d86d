"""Boxes in PASCAL VOC's layout."""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamseg._arguments import flag, integer, option, ordered_names
from streamseg._decoders.objects import ObjectRules
from streamseg._errors import some_of, warn
from streamseg._formats.annotations import Annotations, all_corners
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES
from streamseg._formats.voc import read_voc_xml
from streamseg._listings.annotated import AnnotatedListing
from streamseg._listings.pairing import fold
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import existing_folder, isdir, isfile
from streamseg._structures.classes import numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import Array, PathLike
from streamseg.sources._named import find_split, named_classes
from streamseg.sources._object_files import annotations_of, labels_by_name, paired, refuse_unknown, subfolder
from streamseg.sources._several import for_each_match


@for_each_match
def voc_detection(
    root: PathLike,
    split: str | None = "train",
    *,
    images: PathLike | None = None,
    annotations: PathLike | None = None,
    class_names: Sequence[str] | None = None,
    difficult: Literal["keep", "drop"] = "keep",
    rotated: bool | None = None,
    max_annotation_bytes: int = MAX_IMAGE_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """Images with the boxes of VOC's XML files, which are paired with them by name.

    VOC counts pixels from 1 and includes both ends, so a box's left and top are its `xmin` and `ymin` less one.

    Args:
        root: The data set's folder, as in `voc`.
        split: A list in `ImageSets/Main`, or None for every pair.
        images: The images' folder, from `root`. By default it is `JPEGImages`, `images`, or else `root` itself.
        annotations: The XML files' folder, from `root`. By default it is `Annotations`, `annotations`, or `root`.
        class_names: By class id, in any letter case. The default is VOC's 20, without a background class.
        difficult: "keep" flags such objects in `is_difficult`; "drop" leaves them out and counts them.
        rotated: Whether to give `rotated_boxes`. By default it does if CVAT or roLabelImg has turned any box.
        max_annotation_bytes: A larger XML file is refused unread.
    """
    integer("max_annotation_bytes", max_annotation_bytes, 1)
    flag("rotated", rotated is None or rotated)
    option("difficult", difficult, ("keep", "drop"))
    names = (named_classes("voc").names or ())[1:] if class_names is None else ordered_names("class_names", class_names)
    labels = labels_by_name(names)
    folder, listed = existing_folder(root), None
    homes = (os.path.join(folder, *home) for home in ((), ("VOC2012",), ("VOCdevkit", "VOC2012")))
    folder = next((home for home in homes if isdir(os.path.join(home, "JPEGImages"))), folder)
    if split is not None:
        lists = existing_folder(os.path.join(folder, "ImageSets", "Main"), "split=None reads every file")
        listed = os.path.join(
            lists, find_split(lists, split, {"training": "train", "validation": "val"}, ".txt") + ".txt"
        )
    pictures = subfolder(folder, images, ("JPEGImages", "images"))
    files = paired(pictures, subfolder(folder, annotations, ("Annotations", "annotations")), ".xml", listed)

    shapes, masked, unknown = np.zeros((len(files), 2), np.int64), [], {}
    rows, turned = list[tuple[float, ...]](), dict[int, Array]()
    is_from_cvat = isfile(os.path.join(folder, "labelmap.txt"))
    for owner, path, file in annotations_of(files, lambda path: read_voc_xml(path, max_annotation_bytes), folder):
        if strange := {found.name for found in file.objects if fold(found.name) not in labels}:
            unknown[path] = strange
        else:
            shapes[owner] = file.shape
            turned |= {at: one.corners for at, one in enumerate(file.objects, len(rows)) if one.corners is not None}
            rows += [(owner, labels[fold(found.name)], found.is_difficult, *found.box) for found in file.objects]
            masked += [path] * (is_from_cvat and file.is_segmented)
    refuse_unknown(unknown, names)
    if masked:
        problem = f"CVAT gives polygons and brush masks no box, and {len(masked)} file(s) have some: {some_of(masked)}"
        warn(problem, kind="notice", fix="export the set as COCO, or read its label maps with sources.segmentation")
    table = np.array(rows, np.float64).reshape(-1, 7)
    fields: dict[str, Array] = {
        "boxes": table[:, 3:].astype(np.float32),
        "labels": table[:, 1].astype(np.int64),
        "is_difficult": table[:, 2] > 0,
    }
    if rotated or (rotated is None and turned):
        fields["corners"] = all_corners(fields["boxes"], turned)
    classes = numbered_classes(dict(enumerate(names)))
    rules = ObjectRules({"is_difficult": "difficult"} if difficult == "drop" else {})
    objects = Annotations(len(files), table[:, 0].astype(np.int64), fields, None)
    return listed_pipe(
        AnnotatedListing(files, objects, "its XML file", classes, rules, shapes),
        f"voc_detection({folder!r}, {split!r})",
        classes,
    )

"""COCO's formats, from COCO itself or from a labelling tool."""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamseg._arguments import flag, integer, option
from streamseg._decoders.objects import ObjectRules
from streamseg._errors import DataError, some_of
from streamseg._formats.annotations import Annotations
from streamseg._formats.coco import CocoFile
from streamseg._formats.coco import mirror_order as order_by_names
from streamseg._formats.limits import MAX_SET_ANNOTATION_BYTES
from streamseg._formats.witness import current_witness, refuse
from streamseg._listings.annotated import AnnotatedListing, check_outlines
from streamseg._listings.files import FileListing
from streamseg._listings.locating import FileFinder
from streamseg._listings.strings import Strings
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, existing_folder
from streamseg._storage.globs import folder_or_glob
from streamseg._structures.classes import Classes, numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike

Crowd = Literal["drop", "keep"]


def coco(
    images: PathLike,
    annotations: PathLike,
    *,
    masks: bool = False,
    keypoints: bool = False,
    mirror_order: Sequence[int] | None = None,
    crowd: Crowd = "drop",
    contiguous_ids: bool = False,
    boxes: Literal["checked", "stored"] = "checked",
    rotated: bool | None = None,
    max_annotation_bytes: int = MAX_SET_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """Images with objects, sorted by image id. A sample's key is its file's path below `images`.

    Instances have `boxes`, `labels`, `is_crowd`, `areas` and `ids`. Images without objects are kept.

    Args:
        images: The folder. Each `file_name` finds the one file there whose path ends most like it.
        annotations: The JSON file.
        masks: Read polygons and both forms of RLE.
        keypoints: Read keypoints. Those named for left and right swap in a flip.
        mirror_order: Instead, for each keypoint the one that takes its place in a flip. A flip needs it if no
            keypoints are named for left and right.
        crowd: "drop" leaves crowd regions out and counts them; "keep" flags them in `is_crowd`. Records with
            `ignore` are such regions too. CVAT's brush masks are not, although it sets `iscrowd` on them.
        contiguous_ids: Number the categories from 0, in the order of their ids, which `pipe.category_ids`
            gives back. Otherwise labels are the file's own ids.
        boxes: "checked" replaces a box that does not enclose its polygon by the polygon's, with a warning;
            if over a fifth fail so, it replaces all.
        rotated: Whether to give `rotated_boxes`. By default it does if CVAT has turned any box. The mask of such a
            box is the turned rectangle.
        max_annotation_bytes: A larger JSON file is refused unread.
    """
    flag("rotated", rotated is None or rotated)
    option("boxes", boxes, ("checked", "stored"))
    folder, file = _open(images, annotations, crowd, contiguous_ids, max_annotation_bytes)
    objects = file.objects(flag("masks", masks), flag("keypoints", keypoints), boxes == "checked", rotated)
    check_outlines(objects, file.path)
    order = _checked_order(file, mirror_order) if keypoints else None
    return _pipe("coco", folder, file, objects, crowd, contiguous_ids, order, None)


def coco_panoptic(
    images: PathLike,
    annotations: PathLike,
    segments: PathLike | None = None,
    *,
    crowd: Crowd = "drop",
    contiguous_ids: bool = False,
    max_annotation_bytes: int = MAX_SET_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """Images whose pixels are split into segments, of things and of stuff.

    Each segment is an instance with a mask and `is_thing`. `semantic` holds every segment's class, crowds
    included, and ignores void. `extras["segment_ids"]` is the map of the instances' `ids`, with 0 for void.

    Args:
        segments: The folder of PNGs. By default it is named like `annotations`, without ".json".
        images, annotations, crowd, contiguous_ids, max_annotation_bytes: As in `coco`.
    """
    folder, file = _open(images, annotations, crowd, contiguous_ids, max_annotation_bytes)
    names, objects = file.segments()
    pngs = existing_folder(segments or os.path.splitext(file.path)[0], "give the folder of panoptic PNGs as segments=")
    paths = [name and os.path.join(pngs, name) for name in _find_all(pngs, names, file)]
    return _pipe("coco_panoptic", folder, file, objects, crowd, contiguous_ids, None, paths)


def _checked_order(file: CocoFile, given: Sequence[int] | None) -> tuple[int, ...] | None:
    """None if the names do not tell left from right."""
    names = file.keypoint_names()
    order = order_by_names(names) if given is None else tuple(given)
    if sorted(order) != list(range(len(names))):
        raise ValueError(f"mirror_order must reorder the {len(names)} keypoints, got {given!r}")
    return None if given is None and len(order) > 1 and list(order) == sorted(order) else order


def _open(
    images: PathLike, annotations: PathLike, crowd: Crowd, contiguous_ids: bool, max_bytes: int
) -> tuple[str, CocoFile]:
    option("crowd", crowd, ("drop", "keep"))
    flag("contiguous_ids", contiguous_ids)
    return folder_or_glob(images), CocoFile(absolute(annotations), integer("max_annotation_bytes", max_bytes, 1))


def _pipe(
    name: str,
    folder: str,
    file: CocoFile,
    objects: Annotations,
    crowd: Crowd,
    contiguous_ids: bool,
    order: tuple[int, ...] | None,
    panoptic_paths: list[str] | None,
) -> Pipe[Sample]:
    classes = _classes(file, contiguous_ids)
    if crowd == "drop" and len(objects.fields["is_crowd"]) > 1 and objects.fields["is_crowd"].all():
        problem = "all its objects are marked as crowds, as some tools mark every RLE, so none is left"
        raise DataError(file.path, problem, kind="annotation", fix="pass crowd='keep'")
    if not contiguous_ids:
        objects.fields["labels"] = np.array([c.id for c in file.categories], np.int64)[objects.fields["labels"]]
    names = _find_all(folder, [image.file_name for image in file.images], file)
    kept = [at for at, found in enumerate(names) if found and (panoptic_paths is None or panoptic_paths[at])]
    if not kept:
        raise DataError(file.path, "no image has all its files", kind="invalid", fix="check the folders")
    if len(kept) < len(names):
        objects.keep_images(np.isin(np.arange(len(names)), kept))
    files = FileListing.of_names(folder, [names[at] for at in kept])
    pngs = None if panoptic_paths is None else Strings(panoptic_paths[at] for at in kept)
    for_results = classes if contiguous_ids else classes._replace(category_ids=_text_ids(file, classes))
    rules = ObjectRules({"is_crowd": "crowds"} if crowd == "drop" else {}, mirror_order=order)
    listing = AnnotatedListing(
        files, objects, file.path, for_results, rules, file.shapes[kept], [file.images[at].id for at in kept], pngs
    )
    return listed_pipe(listing, f"{name}({folder!r}, {file.path!r})", classes)


def _classes(file: CocoFile, contiguous_ids: bool) -> Classes:
    if not contiguous_ids and (largest := max(file.written_ids, default=0)) >= 2**31 - 1:
        problem = f"its category ids reach {largest:,}, which is too large for a label"
        raise DataError(file.path, problem, kind="label_range", fix="pass contiguous_ids=True")
    names = {index if contiguous_ids else c.id: str(c.name) for index, c in enumerate(file.categories)}
    classes = numbered_classes(names)
    written = tuple(file.written_ids[category.id] for category in file.categories)
    return classes._replace(category_ids=written) if contiguous_ids else classes


def _text_ids(file: CocoFile, classes: Classes) -> tuple[int | str, ...] | None:
    """By label, where labels are the file's ids: how results must spell each, if the file has any as text."""
    if not any(isinstance(written, str) for written in file.written_ids.values()):
        return None
    if classes.names is None:
        problem = f"its category ids are text, and reach {max(file.written_ids):,}"
        raise DataError(file.path, problem, kind="invalid", fix="pass contiguous_ids=True")
    return tuple(file.written_ids.get(label, label) for label in range(len(classes.names)))


def _find_all(folder: str, written: Sequence[str], file: CocoFile) -> list[str]:
    """The file for each of `file.images`. Under a check, "" for one that was refused."""
    finder = FileFinder(folder)
    found = [finder.find(name) or "" for name in written]
    missing = [f"{written[at]!r} (image {file.images[at].id!r})" for at, name in enumerate(found) if not name]
    if missing and (current_witness() is None or len(missing) == len(found)):
        problem = f"{len(missing)} of its {len(found)} files are not in {folder}: {some_of(missing)}"
        raise DataError(file.path, problem, kind="missing", fix="check the folder, or remove their records")
    for name in missing:
        problem = f"{name} does not exist in {folder}"
        refuse(DataError(file.path, problem, kind="missing", fix="add the file, or remove its records"))
    owners: dict[str, int | str] = {}
    for at, (image, name) in enumerate(zip(file.images, found, strict=True)):
        if name and owners.setdefault(name, image.id) != image.id:
            problem = f"images {owners[name]!r} and {image.id!r} both name the file {name}"
            refuse(DataError(file.path, problem, kind="ambiguous_name", fix="keep one"))
            found[at] = ""
    return found

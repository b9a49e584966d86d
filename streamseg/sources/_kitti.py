"""KITTI's object and SemanticKITTI data sets."""

import os
from collections.abc import Sequence
from functools import partial

from streamseg._arguments import flag, ordered_names
from streamseg._decoders.cloud import CloudDecoder
from streamseg._decoders.kitti import KittiRules
from streamseg._errors import DataError, some_of, warn
from streamseg._formats.labels import LabelCoding
from streamseg._formats.points import PointOptions
from streamseg._listings.files import Column, FileListing, LabelFiles
from streamseg._listings.kitti import KittiListing
from streamseg._listings.pairing import list_unlabelled
from streamseg._listings.strings import Strings
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, existing_folder, is_url, isdir, isfile, listdir, walk
from streamseg._structures.classes import Classes, numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._named import find_root
from streamseg.sources._several import for_each_match

SEQUENCES = {"train": (*range(8), 9, 10), "val": (8,), "trainval": tuple(range(11)), "test": tuple(range(11, 22))}
# Each training class, in order, with the stored ids that it takes in. The first is the way back.
_LEARNING_CLASSES = {
    "unlabeled": (0, 1, 52, 99),
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}


@for_each_match
def kitti(
    root: PathLike,
    split: PathLike = "training",
    *,
    class_names: Sequence[str] = ("Pedestrian", "Cyclist", "Car"),
    image: bool = False,
) -> Pipe[Sample]:
    """KITTI's LiDAR scans with `lidar_to_image`, and `instances3d` with `difficulty`, `truncation` and `occlusion`.

    Args:
        root: The folder that holds `training`, and perhaps `testing` and `ImageSets`.
        split: "training" or "testing" for a whole folder; a list in `ImageSets`, such as "train", "val" or
            "test"; or the path of your own list of training frames.
        class_names: By label. Objects of other classes are left out and counted.
        image: Also decode the left colour image, with the 2D boxes as `instances`.
    """
    class_names, split = ordered_names("class_names", class_names), os.fspath(split)
    part = "testing" if split in ("test", "testing") else "training"
    folder = find_root(root, part, ("object", "kitti"))
    listed = None
    if split not in ("training", "testing"):
        own = absolute(split)
        split = own if is_url(split) else split  # without its credentials
        listed = next(filter(isfile, (os.path.join(folder, "ImageSets", f"{split}.txt"), own)), None)
        if listed is None and split != "test":
            problem = "there is no such list"
            fix = "'training' takes all"
            raise DataError(os.path.join(folder, "ImageSets", f"{split}.txt"), problem, kind="invalid", fix=fix)
    base = os.path.join(folder, part)
    for kind in ("calib", *["label_2"] * (part == "training")):
        existing_folder(os.path.join(base, kind), "unpack that download beside velodyne")
    listing = list_unlabelled(existing_folder(os.path.join(base, "velodyne")), [".bin"], listed)
    reading = KittiRules(class_names, flag("image", image))
    classes = numbered_classes(dict(enumerate(class_names)))
    frames = KittiListing(listing, base, reading, has_labels=part == "training")
    return listed_pipe(frames, f"kitti({folder!r}, {split!r})", classes)


@for_each_match
def semantic_kitti(root: PathLike, split: str | Sequence[int] = "train", *, learning_map: bool = True) -> Pipe[Sample]:
    """SemanticKITTI's scans with `point_labels` and `point_instance_ids`. Label 0 is unlabelled, and is ignored.

    Args:
        root: The folder that holds `sequences`.
        split: "train", "val", "trainval", "test", or sequence numbers. Those from 11 on have no labels.
        learning_map: Merge the stored ids into the official classes 0 to 19. `pipe.category_ids` is the way back.
    """
    folder = os.path.join(find_root(root, "sequences", ("dataset",)), "sequences")
    numbers = (
        SEQUENCES.get({"valid": "val", "validation": "val"}.get(split, split)) if isinstance(split, str) else split
    )
    if not numbers or isinstance(numbers, int):
        raise ValueError(f"split must be one of {', '.join(SEQUENCES)}, or sequence numbers, got {split!r}")
    wanted = [f"{int(number):02}" for number in numbers]
    present = [name for name in dict.fromkeys(wanted) if isdir(os.path.join(folder, name, "velodyne"))]
    keys = [
        f"{name}/velodyne/{file[:-4]}"
        for name in present
        for file in sorted(walk(os.path.join(folder, name, "velodyne")))
        if file.endswith(".bin")
    ]
    if not keys:
        problem = f"expected scans in {some_of(wanted)}, found {some_of(sorted(listdir(folder)), 6)}"
        raise DataError(folder, problem, kind="invalid", fix="check the split")
    if missing := sorted(set(wanted) - set(present)):
        problem = f"lacks the sequences {some_of(missing, 11)}"
        if not isinstance(split, str):
            raise DataError(folder, f"it {problem}", kind="missing", fix="add them, or leave them out of split=")
        warn(f"{folder} {problem}", kind="notice", fix="give split= the numbers of those that you have")
    stored = list(_LEARNING_CLASSES.values())
    ids = {old: new for new, olds in enumerate(stored) for old in olds}
    if flag("learning_map", learning_map):
        coding = LabelCoding(len(stored), 0, label_map=ids, stored_values=sorted(ids))
        classes = Classes(len(stored), tuple(_LEARNING_CLASSES), None, 0, tuple(olds[0] for olds in stored))
    else:
        coding, classes = LabelCoding(None, 0), Classes(max(ids) + 1, ignore_index=0)
    labels = None
    if all(int(name) in SEQUENCES["trainval"] or isdir(os.path.join(folder, name, "labels")) for name in present):
        stems = {index: key.replace("/velodyne/", "/labels/") for index, key in enumerate(keys)}
        labels = LabelFiles(Column(folder, (".label" for _ in keys)), coding, stems)
    listing = FileListing(Strings(keys), Column(folder, (".bin" for _ in keys)), labels)
    decode = partial(CloudDecoder, PointOptions(origin=(0.0, 0.0, 0.0)))
    return listed_pipe(listing.decoded_by(decode, coding), f"semantic_kitti({folder!r}, {split!r})", classes)

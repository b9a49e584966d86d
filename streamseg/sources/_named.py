"""Public segmentation data sets, in the layouts that they are downloaded in."""

import csv
import os
from collections.abc import Iterable
from functools import cache
from importlib import resources

from streamseg._errors import DataError, some_of
from streamseg._formats.agreement import Agreement
from streamseg._formats.labels import LabelCoding
from streamseg._listings.files import FileListing
from streamseg._listings.pairing import Folders, list_unlabelled, pair_files
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import existing_folder, isdir, listdir, walk
from streamseg._structures.classes import Classes, Recoding
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._several import for_each_match

_IGNORE = 255
CITYSCAPES_LABEL_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)


@for_each_match
def ade20k(root: PathLike, split: str = "training") -> Pipe[Sample]:
    """ADE20K's scene parsing set: 150 classes, with the stored 0 ignored.

    Args:
        root: `ADEChallengeData2016`, which holds `images` and `annotations`, or the folder above it.
        split: "training" or "validation".
    """
    folder = find_root(root, "images", ("ADEChallengeData2016",))
    split = find_split(os.path.join(folder, "images"), split, {"train": "training", "val": "validation"})
    images, labels = (existing_folder(os.path.join(folder, part, split)) for part in ("images", "annotations"))
    listing = _paired(images, labels, None, 150, reduce_zero_label=True)
    classes = named_classes("ade20k")._replace(recoding=Recoding(reduce_zero_label=True))
    return listed_pipe(listing, f"ade20k({folder!r}, {split!r})", classes)


@for_each_match
def cityscapes(root: PathLike, split: str = "train") -> Pipe[Sample]:
    """Cityscapes with its 19 training classes. Label ids become train ids as they load.

    Args:
        root: The folder that holds `leftImg8bit` and `gtFine`. If that has `*_labelTrainIds.png` files
            but no `*_labelIds.png`, they are read instead.
        split: "train", "val", "train_extra" (from `gtCoarse`), or "test" (images alone).
    """
    folder = find_root(root, "leftImg8bit", ("cityscapes",))
    split = find_split(os.path.join(folder, "leftImg8bit"), split, {"training": "train", "validation": "val"})
    images, image_suffixes = os.path.join(folder, "leftImg8bit", split), ["_leftImg8bit.png"]
    train_ids = dict.fromkeys(range(34), _IGNORE) | {old: new for new, old in enumerate(CITYSCAPES_LABEL_IDS)}
    recoding = Recoding(label_map=tuple(train_ids.items()))  # its server takes label ids, whichever files are read
    call, classes = f"cityscapes({folder!r}, {split!r})", named_classes("cityscapes")._replace(recoding=recoding)
    if split == "test":  # its label files are placeholders
        return listed_pipe(list_unlabelled(images, image_suffixes), call, classes)
    quality = "gtCoarse" if split == "train_extra" else "gtFine"
    labels = existing_folder(os.path.join(folder, quality, split), f"unpack the {quality} download beside leftImg8bit")
    kinds = {name.lower().rpartition("_")[2] for name in walk(labels)}
    if "labeltrainids.png" in kinds and "labelids.png" not in kinds:
        suffix, coding = f"_{quality}_labelTrainIds.png", LabelCoding(19, _IGNORE, is_fixed=True)
    else:
        suffix, coding = (
            f"_{quality}_labelIds.png",
            LabelCoding(19, _IGNORE, label_map=train_ids, stored_values=range(34), is_fixed=True),
        )
    return listed_pipe(
        pair_files(Folders(images, labels, image_suffixes, [suffix], has_options=False), coding, None, "warn"),
        call,
        classes,
    )


@for_each_match
def voc(root: PathLike, split: str = "train") -> Pipe[Sample]:
    """PASCAL VOC's segmentation set: 21 classes, with borders ignored.

    Args:
        root: `VOC2012`, which holds `JPEGImages`, or `VOCdevkit`, or the folder above that.
        split: A list in `ImageSets/Segmentation`, such as "train", "val" or "trainval". "test" has images
            alone. One with "aug" in its name reads `SegmentationClassAug`.
    """
    folder = find_root(root, "JPEGImages", ("VOC2012", "VOCdevkit/VOC2012"))
    lists = existing_folder(
        os.path.join(folder, "ImageSets", "Segmentation"), "without lists, use sources.segmentation"
    )
    split = find_split(lists, split, {"training": "train", "validation": "val"}, ".txt")
    images, names = os.path.join(folder, "JPEGImages"), os.path.join(lists, f"{split}.txt")
    call, classes = f"voc({folder!r}, {split!r})", named_classes("voc")
    if split == "test":
        return listed_pipe(list_unlabelled(images, [".jpg"], names), call, classes)
    labels = existing_folder(os.path.join(folder, "SegmentationClassAug" if "aug" in split else "SegmentationClass"))
    listing = _paired(images, labels, names, 21)
    return listed_pipe(listing, call, classes)


def _paired(images: str, labels: str, names: str | None, count: int, reduce_zero_label: bool = False) -> FileListing:
    """People put their own sets in these layouts, so the labels are not taken on trust."""
    coding = LabelCoding(count, _IGNORE, reduce_zero_label, agreement=Agreement(doubts_masks=True), is_fixed=True)
    folders = Folders(images, labels, [".jpg"], [".png"], holds_label_maps=True, has_options=False)
    return pair_files(folders, coding, names, "warn")


@cache
def named_classes(name: str) -> Classes:
    text = resources.files(__package__).joinpath("_classes", f"{name}.csv").read_text("utf-8")
    rows = list(csv.DictReader(text.splitlines()))
    palette = tuple((int(row["red"]), int(row["green"]), int(row["blue"])) for row in rows)
    return Classes(len(rows), tuple(row["name"] for row in rows), palette, _IGNORE)


def find_root(root: PathLike, landmark: str, subfolders: Iterable[str]) -> str:
    """`root`, or the usual folder below it, whichever holds `landmark`."""
    folder = existing_folder(root)
    for candidate in (folder, *(os.path.join(folder, name) for name in subfolders)):
        if isdir(os.path.join(candidate, landmark)):
            return candidate
    found = some_of(sorted(listdir(folder)), 6) or "nothing"
    problem = f"expected a folder named {landmark} in it, found {found}"
    raise DataError(folder, problem, kind="invalid", fix="give the data set's own folder")


def find_split(folder: str, split: str, aliases: dict[str, str], suffix: str = "") -> str:
    if not isinstance(split, str):
        raise TypeError(f"split must be a name such as {next(iter(aliases.values()))!r}, got {split!r}")
    names = (name for name in listdir(folder) if name.endswith(suffix) and not name.startswith("."))
    present = sorted(name.removesuffix(suffix) for name in names)
    for name in (split, aliases.get(split)):
        if name in present:
            return name
    problem = f"there is no such split; found {some_of(present, 6) or 'none'}"
    raise DataError(os.path.join(folder, split + suffix), problem, kind="invalid", fix="name one of them")

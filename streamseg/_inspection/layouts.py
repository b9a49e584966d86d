"""Recognising how a folder of segmentation data is laid out."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from streamseg import sources
from streamseg._errors import DataError, some_of
from streamseg._formats.storage import existing_folder
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample
from streamseg.sources._named import find_root

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages", "train")
_LABEL_FOLDERS = (
    *("labels", "label", "masks", "mask", "segmentationclass"),
    *("annotations", "ann_dir", "gt", "trainannot"),
)


def recognise(path: str, labels: str | None, **label_options: Any) -> Pipe[Sample]:
    """A source for the training part of `path`. `label_options` are those of `sources.segmentation`."""
    folder = existing_folder(path)
    if labels is not None:
        return sources.segmentation(folder, labels, **label_options)
    if not label_options and (named := _named(folder)) is not None:
        return named
    present = {name.lower(): os.path.join(folder, name) for name in sorted(os.listdir(folder))}
    images, masks = (
        next((present[n] for n in names if n in present), None) for names in (_IMAGE_FOLDERS, _LABEL_FOLDERS)
    )
    if images is None or masks is None:
        raise DataError(
            folder,
            "expected ADE20K, Cityscapes, VOC, or folders such as images and labels; "
            f"found {some_of(list(present), 6) or 'nothing'}; give the image folder, and the other as --labels",
        )
    return sources.segmentation(images, masks, **label_options)


def _named(folder: str) -> Pipe[Sample] | None:
    if root := _root(folder, "leftImg8bit", ["cityscapes"]):
        return sources.cityscapes(root, _training_split(os.listdir(os.path.join(root, "leftImg8bit"))))
    if root := _root(folder, "ImageSets/Segmentation", ["VOC2012", "VOCdevkit/VOC2012"]):
        lists = os.listdir(os.path.join(root, "ImageSets", "Segmentation"))
        return sources.voc(root, _training_split(name.removesuffix(".txt") for name in lists))
    # Other sets borrow ADE20K's folder names, but not its classes.
    root = _root(folder, "annotations/training", ["ADEChallengeData2016"])
    if root and any(name.startswith("ADE_") for name in os.listdir(os.path.join(root, "annotations", "training"))):
        return sources.ade20k(root, "training")
    return None


def _root(folder: str, landmark: str, subfolders: list[str]) -> str | None:
    with suppress(DataError):
        return find_root(folder, landmark, subfolders)
    return None


def _training_split(names: Iterable[str]) -> str:
    present = set(names)
    return next((name for name in ("train", "trainval", "val") if name in present), "train")

"""NIfTI volumes, and .npy files that are volumes or images."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from streamseg._errors import DataError
from streamseg._formats.images import LABEL_SUFFIXES
from streamseg._formats.npy import MOST_BANDS
from streamseg._formats.volumes import NIFTI_SUFFIXES, VOLUME_SUFFIXES, Header, read_header
from streamseg._inspection.layouts.layout import Folder, Layout
from streamseg._inspection.layouts.pairs import IMAGE_FOLDERS, LABEL_FOLDERS
from streamseg._inspection.layouts.twins import is_named_as_labels, some

_SHORT_SPLITS = {"tr": "train", "val": "val", "ts": "test"}
_CHANNEL = re.compile(r"(.*)(_\d{4}\.nii(?:\.gz)?)")
"""nnU-Net's names."""
_SEPARATORS = "._-/"
_LABELS_LOOKED_AT = 50


def find_volumes(root: Folder) -> Iterator[Layout]:
    found = False
    for images, labels, split in _folder_pairs(root):
        splits: dict[str, tuple[Folder, Folder | None]] = {**images.splits_with(labels)} if labels else {}
        for name, (own, its) in (splits or {split: (images, labels)}).items():
            if layout := in_folders(own, its, root, name):
                found = True
                yield layout
    if not found and not root.splits:
        yield from _side_by_side(root)


def _folder_pairs(root: Folder) -> Iterator[tuple[Folder, Folder | None, str]]:
    """The usual names, and those of the Medical Segmentation Decathlon, whose test split has no labels."""
    images = root.first(IMAGE_FOLDERS, VOLUME_SUFFIXES) or root.first(("volumes", "scans"), NIFTI_SUFFIXES)
    if images and (labels := root.first((*LABEL_FOLDERS, "segmentations"), (*NIFTI_SUFFIXES, *LABEL_SUFFIXES))):
        yield images, labels, ""
    for short, split in _SHORT_SPLITS.items():
        if images := root.first([f"images{short}"], VOLUME_SUFFIXES):
            yield images, root.first([f"labels{short}"], VOLUME_SUFFIXES), split


def in_folders(images: Folder, labels: Folder | None, root: Folder, split: str) -> Layout | None:
    """None unless most of the files in `images` are NIfTI, or it has only .npy files for images."""
    if labels is None:
        return unlabelled(images, root, split)
    names, maps = list(images.below(NIFTI_SUFFIXES)), list(labels.below(VOLUME_SUFFIXES))
    if len(names) <= len(images.pictures) and (images.pictures or not (names := list(images.below((".npy",))))):
        return None
    label = _first_header(labels, maps)
    if names[0].lower().endswith(".npy") and not (label and label.shape[2] > 1):
        return Layout("segmentation", root.path, split, images.path, labels.path).with_classes_from(labels, [])
    options = _endings(names, maps) or _numbered_channels(names)
    layout = Layout("slices", root.path, split, images.path, labels.path, **_axis(images, names), **options)
    return _with_classes(layout, labels)


def unlabelled(folder: Folder, root: Folder, split: str) -> Layout | None:
    """None unless most of its files are NIfTI, or it has no pictures and its .npy files are no tables of points."""
    if len(names := list(folder.below(NIFTI_SUFFIXES))) <= len(folder.pictures):
        names = [] if folder.pictures else list(folder.below((".npy",)))
        if (header := _first_header(folder, names)) is None:
            return None
        if header.shape[2] <= MOST_BANDS and header.channels == 1:
            return Layout("images", root.path, split, folder.path)
    return Layout("slices", root.path, split, folder.path, **_axis(folder, names), **_numbered_channels(names))


def volume_file(path: str, labels: str | None) -> Layout:
    axis = _axis(Folder(os.path.dirname(path), ""), [os.path.basename(path)])
    return Layout("slices", path, "", *filter(None, (path, labels)), **axis)


def _side_by_side(root: Folder) -> Iterator[Layout]:
    """Such as a.nii.gz and a_seg.nii.gz, or a folder for each case."""
    names = list(root.below(NIFTI_SUFFIXES))
    maps = [name for name in names if is_named_as_labels(os.path.basename(name))]
    images = sorted(set(names) - set(maps))
    options = _endings(images, maps) if len(names) > len(root.pictures) else {}
    if "label_suffix" in options:
        yield _with_classes(
            Layout("slices", root.path, "", root.path, root.path, **_axis(root, images), **options), root
        )
    elif len(images) == len(maps) == 1 == len({os.path.dirname(name) for name in names}) and not root.folders:
        yield _with_classes(volume_file(root.join(images[0]), root.join(maps[0])), root)


def _stems(name: str) -> Iterator[str]:
    """Its beginnings up to a separator or to its extension, the longest first."""
    bare = re.sub(r"(?i)\.(nii(\.gz)?|npy)$", "", name)
    yield bare
    yield from (bare[:cut] for cut in range(len(bare) - 1, 0, -1) if bare[cut] in _SEPARATORS)


def _endings(images: Sequence[str], labels: Sequence[str]) -> dict[str, Any]:
    """The arguments that pair most labels with the images whose names begin like theirs. Empty if none are needed."""
    by_stem = defaultdict(list)
    for name in images:
        for stem in _stems(name):
            by_stem[stem].append(name)
    found = Counter[tuple[tuple[str, ...], str]]()
    for label in (chosen := some(labels, _LABELS_LOOKED_AT)):
        if stem := next(filter(by_stem.__contains__, _stems(label)), ""):
            own = [name[len(stem) :] for name in by_stem[stem]]
            plain = [ending for ending in own if ending.lower() in VOLUME_SUFFIXES]
            found[tuple(sorted(plain or own)), label[len(stem) :]] += 1
    ((own_endings, ending), count), *_ = found.most_common(1) or [(((), ""), 0)]
    if 2 * count <= len(chosen) or any("/" in one[1:] for one in (*own_endings, ending)):
        return {}
    options: dict[str, Any] = {} if ending.lower() in VOLUME_SUFFIXES else {"label_suffix": ending}
    if own_endings[0].lower() in VOLUME_SUFFIXES:
        return options
    return ({"channels": list(own_endings)} if own_endings[1:] else {"image_suffix": own_endings[0]}) | options


def _numbered_channels(names: Sequence[str]) -> dict[str, Any]:
    parts = [found for name in names if (found := _CHANNEL.fullmatch(name))]
    endings, cases = sorted({found[2] for found in parts}), {found[1] for found in parts}
    is_regular = len(cases) > 1 and len(names) == len(cases) * len(endings) and endings[0].startswith("_0000")
    return {"channels": endings} if is_regular else {}


def _first_header(folder: Folder, names: Sequence[str]) -> Header | None:
    for name in some(names, 3):
        with suppress(DataError, ImportError):  # the source names both
            return read_header(folder.join(name))
    return None


def _axis(folder: Folder, names: Sequence[str]) -> dict[str, int]:
    """A stored one, for files that do not say how they lie."""
    header = _first_header(folder, names)
    return {} if header is None or header.orientation else {"axis": 2 if header.is_nifti else 0}


def _with_classes(layout: Layout, labels: Folder) -> Layout:
    return layout.with_classes_from(labels, []).given(palette=None)

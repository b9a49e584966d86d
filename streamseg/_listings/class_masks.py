"""Samples that are an image with one mask file for each class."""

import os
from collections.abc import Sequence
from functools import partial

from streamseg._decoders.class_masks import ClassMasksDecoder, MaskRules
from streamseg._errors import DataError, some_of
from streamseg._formats.images import LABEL_SUFFIXES, read_shape
from streamseg._listings.files import Column
from streamseg._listings.listing import Listing
from streamseg._listings.pairing import Folders, Orphans, Side, fold, report_orphans, split_stems, suffixes_among
from streamseg._listings.strings import Strings
from streamseg._listings.twins import Twins
from streamseg._storage import is_url, realpath, walk
from streamseg._storage.folders import Matched
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Shape

_Record = tuple[str, str, tuple[str | None, ...]]


class ClassMaskListing(Listing):
    """In `patterns`, which are paths below the label folder, * stands for a key."""

    def __init__(
        self, folders: Folders, patterns: Sequence[str], rules: MaskRules, split: str | None, orphans: Orphans
    ) -> None:
        twins = Twins.of(folders.images, folders.labels)
        image_names, label_names = twins.names() if twins else (walk(folders.images), walk(folders.labels))
        names = sorted(name for name in label_names if name.lower().endswith(LABEL_SUFFIXES))
        masks = _by_key(names, patterns, folders.labels, twins)
        matched = {name for own in masks.values() for name in own if name}
        image_root, label_root = (os.path.join(realpath(folder), "") for folder in (folders.images, folders.labels))
        taken = {label_root + name for name in (names if len(label_root) > len(image_root) else matched)}
        pictures = [name for name in image_names if image_root + name not in taken]
        suffixes = suffixes_among(pictures, folders.image_suffixes, folders.spare_image_suffixes)
        images = Side("image", folders.images, suffixes, pictures)
        listed = sorted(images.endings) if split is None else split_stems(split, images, None)
        keys = [key for key in listed if fold(key) in masks]
        unlabelled = [images.path(key) for key in listed if fold(key) not in masks]
        used = {label_root + name for key in images.endings for name in masks.get(fold(key), ())}
        used |= {image_root + key + ending for key, ending in images.endings.items()}
        unused = [os.path.join(folders.labels, name) for name in names if label_root + name not in used]
        report_orphans(unlabelled, unused, len(listed), orphans)
        self.orphans = {"label": Strings(unlabelled), "image": Strings(unused)} if orphans == "warn" else {}
        self._keys, self._images = Strings(keys), Column(images.folder, map(images.ending, keys))
        self._masks = [Strings(masks[fold(key)][number] for key in keys) for number in range(len(patterns))]
        self._prefix = os.path.join(folders.labels, "")
        self.is_remote = self._images.is_remote or is_url(folders.labels)
        self.reader = partial(_listed, rules)

    def __len__(self) -> int:
        return len(self._keys)

    def record(self, index: int) -> _Record:
        key, names = self._keys[index], (column[index] for column in self._masks)
        return key, self._images.path(index, key), tuple(self._prefix + name if name else None for name in names)

    def shape(self, index: int) -> Shape:
        return read_shape(self.record(index)[1])

    def _digest(self) -> str:
        return self._keys.digest()


def _by_key(names: list[str], patterns: Sequence[str], folder: str, twins: Twins | None) -> dict[str, list[str]]:
    """For each folded key, its file for each pattern, or "". A file belongs to the longest pattern that fits."""
    ends = sorted(enumerate(fold(pattern).split("*") for pattern in patterns), key=lambda own: -len("".join(own[1])))
    masks: dict[str, list[str]] = {}
    for name in names:
        match, rest = folder.parted(name) if isinstance(folder, Matched) else ("", "")
        above, inside = twins.placed(name) if twins else (f"{match}/", rest[1:]) if rest else ("", name)
        folded = fold(inside)
        for number, (start, end) in ends:
            if folded.startswith(start) and folded.endswith(end) and len(folded) > len(start + end):
                own = masks.setdefault(fold(above) + folded[len(start) : len(folded) - len(end)], [""] * len(patterns))
                if own[number]:
                    problem = f"{own[number]} has the same name but for letter case, so either could be the mask"
                    raise DataError(os.path.join(folder, name), problem, kind="ambiguous_name", fix="rename one")
                own[number] = name
                break
    for number, pattern in enumerate(patterns):
        if not any(own[number] for own in masks.values()):
            problem = f"no file fits {pattern!r}; found {some_of(names) or 'no masks'}"
            raise DataError(folder, problem, kind="invalid", fix="correct class_masks, or leave that class out of it")
    return masks


def _listed(rules: MaskRules, record: _Record) -> Sample:
    key, path, masks = record
    return Sample.listed(Identity(key, path, rules.void), ClassMasksDecoder(rules, masks))

"""Telling from their names which folders are the splits of a set."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

SPLITS = ("train", "training", "trainval", "val", "valid", "validation", "test", "testing")
_WORDS = (*SPLITS, "eval", "dev")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def split_names(names: Iterable[str]) -> list[str]:
    """Those that are a split's usual name, or that differ from another only in such a word.

    So train2017 and val2017 are splits, while the classes bullet_train and test_tube are not.
    """
    alike: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if word := next((word for word in _WORD.finditer(name) if word[0].lower() in _WORDS), None):
            alike[f"{name[: word.start()]}/{name[word.end() :]}".lower()].append(name)
    return sorted(name for own in alike.values() for name in own if own[1:] or name.lower() in SPLITS)


def without_union(splits: Collection[str]) -> list[str]:
    """Without "trainval" if both its parts are there."""
    return [split for split in splits if split != "trainval" or not {"train", "val"} <= set(splits)]


def splits_among(paths: Iterable[str]) -> list[str]:
    """The names of two or more folders, side by side, that are splits and hold some of `paths`; or none."""
    inner: dict[str, set[str]] = defaultdict(set)
    for folder in {path.replace("\\", "/").rpartition("/")[0] for path in paths}:
        while folder:
            folder, _, name = folder.rpartition("/")
            inner[folder].add(name)
    return next((found for above in sorted(inner) if len(found := split_names(inner[above])) > 1), [])

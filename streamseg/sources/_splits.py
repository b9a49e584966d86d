"""Numbering class names alike in all splits of a set."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress

from streamseg._errors import DataError, some_of
from streamseg._storage.folders import Matched

_OTHER_SPLIT = re.compile(r"(?<![a-z])(val|valid|validation|eval|dev|test|testing)(?=(set)?(?![a-z]))", re.IGNORECASE)
_TRAINING = ("train", "training", "Train", "Training", "TRAIN")


def training_twins(path: str) -> list[str]:
    """Where the training split may be, if either of the last two parts of `path` names another split."""
    if isinstance(path, Matched):  # any part of a glob may name it
        glob = path.pattern[len(path) :]
        inner = (path + _OTHER_SPLIT.sub(word, glob) for word in _TRAINING)
        outer = (twin + glob for twin in training_twins(str(path)))
        return [other for other in dict.fromkeys([*inner, *outer]) if other != path.pattern]
    above, last = os.path.split(path)
    top, parent = os.path.split(above)
    beside = [os.path.join(above, _OTHER_SPLIT.sub(word, last)) for word in _TRAINING]
    others = [os.path.join(top, *(_OTHER_SPLIT.sub(word, name) for name in (parent, last))) for word in _TRAINING]
    return [other for other in dict.fromkeys(beside + others) if other != path]


def numbered_names(path: str, own: Collection[str], read_names: Callable[[str], Collection[str]]) -> list[str]:
    """By class id: the sorted names of the training split beside `path`, or else its `own`.

    `read_names` gives those of a split that is stored like this one, and raises DataError if there is none.
    """
    for other in training_twins(path):
        names: set[str] = set()
        with suppress(DataError):
            names = set(read_names(other))
        if names.isdisjoint(own):  # another set's classes, or a folder such as test/unknown
            continue
        if unknown := sorted(set(own) - names):
            problem = f"it has the class {some_of(unknown)}, which {other} lacks, so their ids would differ"
            raise DataError(path, problem, kind="label_range", fix="give all splits the same class_names=")
        return sorted(names)
    return sorted(own)

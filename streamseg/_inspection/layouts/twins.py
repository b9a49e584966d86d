"""Telling which pictures are the labels of which, from their names and a look into a few."""

import os
import random
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.images import read_picture
from streamseg._formats.labels import packed_colors
from streamseg._formats.picture import Picture

T = TypeVar("T")
Twins = dict[tuple[str, str], list[tuple[str, str]]]

_SEPARATORS = "._-"
_MOST_TWINS = 16
_MOST_PIXELS = 1 << 26
_FLAT_SHARE = 0.8
_MOST_VALUES = 256
_FEWEST_PIXELS_OF_A_VALUE = 8


def some(items: Sequence[T], count: int) -> list[T]:
    """From all over `items`, and the same in each run."""
    return [items[at] for at in sorted(random.Random(0).sample(range(len(items)), min(count, len(items))))]


def mostly(test: Callable[[T], object], items: Sequence[T]) -> bool:
    """Judged by three of them."""
    return 2 * sum(bool(test(item)) for item in some(items, 3)) > min(len(items), 3)


def twins(images: Sequence[str], labels: Sequence[str]) -> Twins:
    """The (image, label) pairs whose names differ only in how they end, by those endings, the likeliest first.

    An image's ending is "" if it is just an extension. `images` is sorted. If it is `labels` itself, both
    lie in one folder.
    """
    found: Twins = defaultdict(list)
    for label in some(labels, 200):
        for cut in range(len(label) - 1, label.rfind("/") + 1, -1):
            near = list(_beginning_with(images, label[:cut])) if label[cut] in _SEPARATORS else []
            if near := [image for image in near if image != label or images is not labels]:
                for image in near if len(near) <= _MOST_TWINS else ():
                    ending = "" if os.path.splitext(image)[0] == label[:cut] else image[cut:].lower()
                    if not (ending[1:2].isdigit() and label[cut + 1].isdigit()):  # a_1 is not a_2
                        found[ending, label[cut:].lower()].append((image, label))
                break
    return dict(sorted(found.items(), key=lambda item: (bool(item[0][0]), -len(item[1]), len(item[0][1]))))


def _beginning_with(names: Sequence[str], stem: str) -> Iterator[str]:
    for head in (stem + separator for separator in _SEPARATORS):
        near = names[(first := bisect_left(names, head)) : first + _MOST_TWINS + 2]
        yield from (name for name in near if name.startswith(head) and "/" not in name[len(stem) :])


def is_named_as_labels(name: str) -> bool:
    return bool(re.search(r"(?i)label|mask|annot|truth|(?<![a-z])(gt|ann|seg(s|m\w*)?|targets?)(?![a-z])", name))


def peek(path: str) -> Picture | None:
    """None for a file that is bad, as the check will say, or too large for a quick look."""
    try:
        return read_picture(path, _MOST_PIXELS)
    except (DataError, ImportError):
        return None


def looks_like_labels(path: str) -> bool:
    """Whether it has few values, in large even areas. A drawing's soft edges have many rare values."""
    if (picture := peek(path)) is None or (pixels := picture.pixels).shape[1] < 2 or not pixels.size:
        return False
    plane = packed_colors(pixels) if pixels.shape[2] == 3 and pixels.dtype == np.uint8 else pixels[..., 0]
    if (plane[:, 1:] == plane[:, :-1]).mean() < _FLAT_SHARE:
        return False
    counts = np.unique(plane, return_counts=True)[1]
    return len(counts) <= _MOST_VALUES and bool(np.median(counts) >= _FEWEST_PIXELS_OF_A_VALUE)


def is_binary(path: str) -> bool:
    return (picture := peek(path)) is not None and len(np.unique(picture.pixels)) <= 2


def are_labelled(images: str, labels: str, pairs: Sequence[tuple[str, str]]) -> bool:
    """Whether in these pairs, from these folders, the second looks like a label map and the first does not."""
    return mostly(
        lambda pair: (
            looks_like_labels(os.path.join(labels, pair[1])) and not looks_like_labels(os.path.join(images, pair[0]))
        ),
        pairs,
    )

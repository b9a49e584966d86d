"""DOTA's label text: on each line four corners in pixels, a class name and perhaps a difficulty."""

import re
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES
from streamseg._formats.text import read_lines
from streamseg._typing import Array

LABEL_FOLDERS = ("labelTxt", "labeltxt", "annfiles", "labelTxt-v1.0/labelTxt")
_FIRST_NAMES = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship"),
    *("tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor"),
    *("swimming-pool", "helicopter"),
)
VERSIONS = _FIRST_NAMES, (*_FIRST_NAMES, "container-crane"), (*_FIRST_NAMES, "container-crane", "airport", "helipad")
"""The classes of DOTA 1.0, 1.5 and 2.0, in the order of its development kit."""
_NO_OBJECT = re.compile(r"""#|['"]?[a-zA-Z][a-zA-Z_ '"]{0,40}:""")  # a comment, or a header such as gsd:0.26
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_FARTHEST = 1e7


class DotaFile(NamedTuple):
    """`corners` is (N, 4, 2) float64 of x and y."""

    corners: Array
    names: list[str]
    is_difficult: list[bool]


def hyphenated(name: str) -> str:
    """DOTA's own pages write "small vehicle" for the files' "small-vehicle"."""
    return re.sub("[ _]", "-", name)


def read_dota(path: str, max_bytes: int = MAX_IMAGE_ANNOTATION_BYTES) -> DotaFile:
    corners, names, is_difficult = [], [], []
    for number, line in read_lines(path, max_bytes):
        if _NO_OBJECT.match(line):
            continue
        words = [word.removesuffix(",") for word in line.split()]
        try:
            corners.append(_corners(words))
            difficulty = float(words.pop()) if len(words) > 9 and _NUMBER.fullmatch(words[-1]) else 0
            if difficulty not in (0, 1, 2):  # the development kit gives a 2 to an object that its tiling has cut
                raise ValueError("expected a difficulty of 0, 1 or 2 after the class name")
        except ValueError as error:
            problem = f"line {number} ({line[:60]!r}): {error}"
            raise DataError(path, problem, kind="annotation", fix="correct or remove it") from None
        names.append(" ".join(words[8:]))
        is_difficult.append(difficulty > 0)
    return DotaFile(np.array(corners, np.float64).reshape(-1, 4, 2), names, is_difficult)


def _corners(words: list[str]) -> list[float]:
    try:
        values = list(map(float, words[:8]))
    except ValueError:
        values = []
    if len(words) < 9 or not values or not all(abs(value) < _FARTHEST for value in values):
        raise ValueError("expected x and y of four corners in pixels and then a class name, apart by spaces")
    return values

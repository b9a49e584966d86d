"""A rectangle of pixels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamseg._typing import Array


class Box(NamedTuple):
    """Rows top..bottom − 1 and columns left..right − 1."""

    top: int
    left: int
    bottom: int
    right: int


NOTHING = Box(0, 0, 0, 0)
box_of: Callable[[tuple[int, ...]], Box] = partial(tuple.__new__, Box)
"""Unlike the constructor, it runs no Python. Every move needs one."""


def box_around(is_inside: Array) -> Box:
    """The smallest that holds all true pixels of an (H, W) bool array."""
    rows, columns = np.flatnonzero(is_inside.any(1)).tolist(), np.flatnonzero(is_inside.any(0)).tolist()
    return Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1) if rows else NOTHING


def overlap(a: Box, b: Box) -> Box | None:
    box = Box(max(a.top, b.top), max(a.left, b.left), min(a.bottom, b.bottom), min(a.right, b.right))
    return box if box.top < box.bottom and box.left < box.right else None


def slices(box: Box, top: int = 0, left: int = 0) -> tuple[slice, slice]:
    """Into an array that begins at `top` and `left`."""
    return slice(box.top - top, box.bottom - top), slice(box.left - left, box.right - left)

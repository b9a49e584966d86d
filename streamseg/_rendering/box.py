"""A rectangle of pixels."""

from typing import NamedTuple

import numpy as np

from streamseg._typing import Array, Shape


class Box(NamedTuple):
    """Rows top..bottom − 1 and columns left..right − 1."""

    top: int
    left: int
    bottom: int
    right: int


NOTHING = Box(0, 0, 0, 0)


def box_around(is_inside: Array) -> Box:
    """The smallest that holds all true pixels of an (H, W) bool array."""
    rows, columns = np.flatnonzero(is_inside.any(1)).tolist(), np.flatnonzero(is_inside.any(0)).tolist()
    return Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1) if rows else NOTHING


def covering_box(matrix: Array, box: Box, margin: int, shape: Shape) -> Box:
    """Where an affine matrix takes `box`, widened by `margin`, and within `shape`. It is never empty."""
    corners = np.array([(x, y, 1) for x in (box.left, box.right) for y in (box.top, box.bottom)]) @ matrix[:2].T
    left, top = np.clip(np.floor(corners.min(0)) - margin, 0, np.subtract(shape[::-1], 1)).astype(int).tolist()
    right, bottom = np.clip(np.ceil(corners.max(0)) + margin, (left + 1, top + 1), shape[::-1]).astype(int).tolist()
    return Box(top, left, bottom, right)

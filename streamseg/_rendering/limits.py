"""How large a canvas may be. One that is cropped before it is rendered takes no memory, so only its sides count."""

import math

from streamseg._formats.limits import MAX_PIXELS
from streamseg._typing import Shape

_LONGEST_SIDE, _MOST_VALUES = 1 << 24, 1 << 32
_MOST_GROWTH = 16
"""So that a scene near `max_pixels`, or past its default, can still be scaled and turned."""


class TooLarge(ValueError):
    """Raised where the sample is not known. A chain or a job turns it into that sample's `DataError`."""

    fix = "crop or shrink it first, bound a resize with long=, or filter it out"


def require_renderable(shape: Shape, original: tuple[int, ...]) -> None:
    if (pixels := shape[0] * shape[1]) > MAX_PIXELS and pixels > _MOST_GROWTH * original[0] * original[1]:
        raise TooLarge(f"{_canvas(shape)} is past the limit of {MAX_PIXELS:,} pixels")


def require_sides(shape: Shape, before: Shape) -> None:
    if max(shape) > _LONGEST_SIDE and max(shape) > max(before):
        raise TooLarge(f"{_canvas(shape)} has a side past the limit of {_LONGEST_SIDE:,}")


def require_few_values(name: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MOST_VALUES:
        raise TooLarge(f"{name} would have the shape {shape}, which is past the limit of {_MOST_VALUES:,} values")


def _canvas(shape: Shape) -> str:
    return f"a canvas of height {shape[0]:,} × width {shape[1]:,}"

"""How large a canvas may be. One that is cropped before it is rendered takes no memory, so only its sides count."""

from streamseg._formats.limits import MAX_PIXELS
from streamseg._typing import Shape

LONGEST_SIDE = 1 << 24
MOST_BATCH_PIXELS = 1_000_000_000
SMALLER = "crop it first, bound the resize with long=, or filter it out"


class TooLarge(ValueError):
    """Raised where the sample is not known. A chain turns it into that sample's `DataError`."""


def require_renderable(shape: Shape, original: tuple[int, ...]) -> None:
    """An image that was allowed to be larger may stay so."""
    if shape[0] * shape[1] > MAX_PIXELS and shape[0] * shape[1] > original[0] * original[1]:
        raise TooLarge(
            f"a canvas of height {shape[0]:,} × width {shape[1]:,} is past the limit of {MAX_PIXELS:,} pixels"
        )


def require_sides(shape: Shape, before: Shape) -> None:
    if max(shape) > LONGEST_SIDE and max(shape) > max(before):
        raise TooLarge(
            f"a canvas of height {shape[0]:,} × width {shape[1]:,} has a side past the limit of {LONGEST_SIDE:,}"
        )

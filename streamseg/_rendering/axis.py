"""Any chain of crops, flips, pads and at most one resize, folded into eight numbers per axis."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple


class Axis(NamedTuple):
    """Source pixels `start`..`start + size − 1` are resized to `scaled` pixels. Of those, `visible` are shown,
    from number `first` in steps of `step` (±1), beginning at `offset` on a canvas of `length`.
    """

    start: int
    size: int
    scaled: int
    first: int
    step: int
    visible: int
    offset: int
    length: int

    @staticmethod
    def whole(length: int) -> "Axis":
        return _axis((0, length, length, 0, 1, length, 0, length))

    @property
    def is_resized(self) -> bool:
        return self.size != self.scaled

    @property
    def is_padded(self) -> bool:
        return self.visible != self.length

    def resized(self, length: int) -> "Axis":
        """For an axis that is not resized yet; it loses any padding. The filter is symmetric, so a flip can wait."""
        lowest = self.first if self.step > 0 else self.first - self.visible + 1
        first = 0 if self.step > 0 else length - 1
        return _axis((self.start + lowest, self.visible, length, first, self.step, length, 0, length))

    def trimmed(self) -> tuple[int, "Axis"]:
        """Where the source pixels that it reads begin, and the same axis on those pixels alone."""
        if self.is_resized or not self.visible:
            return self.start, self._replace(start=0)
        tight = self.resized(self.visible)
        return tight.start, tight._replace(start=0, offset=self.offset, length=self.length)

    def localized(self, extent: int) -> tuple[int, int, "Axis"]:
        """The range of source pixels that it reads, at least one of all `extent`, and itself on that range."""
        ends, ratio = (self.first, self.first + self.step * (self.visible - 1)), self.size / self.scaled
        reach = math.ceil(4 * max(ratio, 1)) + 2 if self.is_resized else 0
        begin = min(max(self.start + math.floor(min(ends) * ratio) - reach, 0), max(extent - 1, 0))
        end = max(min(self.start + math.ceil((max(ends) + 1) * ratio) + reach, extent), min(begin + 1, extent))
        return begin, end, self._replace(start=self.start - begin)

    def windowed(self, begin: int, length: int) -> "Axis":
        start, size, scaled, first, step, visible, offset, _ = self
        low = offset if offset > begin else begin  # `max` and `min` take longer than all the rest
        high = offset + visible if offset + visible < begin + length else begin + length
        if low >= high:
            return _axis((start, size, scaled, 0, step, 0, 0, length))
        return _axis((start, size, scaled, first + step * (low - offset), step, high - low, low - begin, length))

    def mirrored(self) -> "Axis":
        start, size, scaled, first, step, visible, offset, length = self
        last = first + step * (visible - 1)
        return _axis((start, size, scaled, last, -step, visible, length - offset - visible, length))


_axis: Callable[[tuple[int, ...]], Axis] = partial(tuple.__new__, Axis)
"""Unlike the constructor, it runs no Python."""

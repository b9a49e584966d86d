"""Stitching that hands each part of an image on as soon as no further tile can change it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from streamseg._structures.meta import History
from streamseg._structures.stitching import DenseStitching, Stitched
from streamseg._typing import Array

Take: TypeAlias = Callable[[Stitched, Array | None, int, int], None]
"""Gets a piece as the image's prediction, which of its pixels are void, its top and its left. It keeps none of them."""


class PiecewiseStitching(DenseStitching):
    """The pieces cover the image once, with the values of `DenseStitching`. Only the overlaps are held meanwhile.

    If a step moved the image before it was cut, that can only be undone on the whole, which is then the one piece.
    A tile's last plane is no prediction: it is 1 where the image has data, and 0 elsewhere.
    """

    def __init__(self, history: History, label: ArrayLike | None, take: Take) -> None:
        super().__init__(history, label, False)
        self._take = take
        self._kind: object = None
        self._edges = [
            sorted({*own, *(at + side for at in own)}) for own, side in zip(self._starts, self._size, strict=True)
        ]
        self._counts = [self._coverage(axis) for axis in (0, 1)]
        self._sums: dict[tuple[int, int], tuple[Tensor, int]] = {}
        self._spare = defaultdict[torch.Size, list[Tensor]](list)
        """Sums are used again, since new ones that outlive their tiles would splinter the heap."""

    def add(self, number: int, values: Tensor) -> None:
        if self._geometry.moves:
            return super().add(number, values)
        kind = values.shape[:-2], values.is_floating_point()
        if self._kind not in (None, kind):
            raise ValueError(f"the predictions for the tiles of {self._tile.whole_key!r} differ in classes or type")
        self._kind, (row, column) = kind, divmod(number, len(self._starts[1]))
        top, left = self._starts[0][row], self._starts[1][column]
        if not values.is_floating_point():
            rows, columns = self._own_span(0, row), self._own_span(1, column)
            if (piece := values[..., rows, columns]).numel():
                self._hand_on(piece[:-1], piece[-1], top + rows.start, left + columns.start)
            return None
        for y, bottom in self._spans(0, top):
            for x, right in self._spans(1, left):
                self._add_to_cell(y, x, values[..., y - top : bottom - top, x - left : right - left])
        return None

    def _spans(self, axis: int, start: int) -> list[tuple[int, int]]:
        """A tile's parts along an axis, in each of which the same tiles overlap."""
        edges = self._edges[axis]
        return list(pairwise(edges[bisect_left(edges, start) : bisect_left(edges, start + self._size[axis]) + 1]))

    def _add_to_cell(self, top: int, left: int, marked: Tensor) -> None:
        part, (total, seen) = marked[:-1], self._sums.pop((top, left), (None, 0))
        spare, exact = self._spare[part.shape], torch.promote_types(part.dtype, torch.float32)
        if total is None:
            total = (spare.pop() if spare else part.new_empty(part.shape, dtype=exact)).copy_(part)
        else:
            total += part
        if seen + 1 < (count := int(self._counts[0][top] * self._counts[1][left])):
            self._sums[top, left] = total, seen + 1
        else:
            self._hand_on(total.div_(count), marked[-1], top, left)
            spare.append(total)

    def _hand_on(self, planes: Tensor, has_data: Tensor, top: int, left: int) -> None:
        self._take(self._stitched(planes), (has_data < 0.5).numpy(force=True), top, left)

    def finished(self) -> Stitched:
        """Without a prediction."""
        if self._geometry.moves:
            whole = super().finished().prediction
            self._hand_on(whole[:-1], whole[-1], 0, 0)
        return self._stitched(None)

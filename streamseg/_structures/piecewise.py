"""Stitching that hands each part of an image on as soon as no further tile can change it."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from streamseg._structures.meta import History
from streamseg._structures.stitching import DenseStitching, Stitched


class PiecewiseStitching(DenseStitching):
    """The pieces cover the image once, with the values of `DenseStitching`. Only the overlaps are held meanwhile.

    If a step moved the image before it was cut, that can only be undone on the whole, which is then the one piece.
    """

    def __init__(self, history: History, label: ArrayLike | None, take: Callable[[Stitched, int, int], None]) -> None:
        """`take` gets each piece as the image's prediction, with its top and its left."""
        super().__init__(history, label, False)
        self._take = take
        self._kind: object = None
        self._edges = [
            sorted({*own, *(at + side for at in own)}) for own, side in zip(self._starts, self._size, strict=True)
        ]
        self._counts = [self._coverage(axis) for axis in (0, 1)]
        self._sums: dict[tuple[int, int], tuple[Tensor, int]] = {}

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
                self._take(self._stitched(piece), top + rows.start, left + columns.start)
            return None
        for y, bottom in self._spans(0, top):
            for x, right in self._spans(1, left):
                self._add_to_cell(y, x, values[..., y - top : bottom - top, x - left : right - left])
        return None

    def _spans(self, axis: int, start: int) -> list[tuple[int, int]]:
        """A tile's parts along an axis, in each of which the same tiles overlap."""
        edges = self._edges[axis]
        return list(pairwise(edges[bisect_left(edges, start) : bisect_left(edges, start + self._size[axis]) + 1]))

    def _add_to_cell(self, top: int, left: int, part: Tensor) -> None:
        total, seen = self._sums.pop((top, left), (None, 0))
        exact = torch.promote_types(part.dtype, torch.float32)
        total = part.to(exact, copy=True) if total is None else total.add_(part)
        if seen + 1 < (count := int(self._counts[0][top] * self._counts[1][left])):
            self._sums[top, left] = total, seen + 1
        else:
            self._take(self._stitched(total.div_(count)), top, left)

    def finished(self) -> Stitched:
        """Without a prediction."""
        if self._geometry.moves:
            self._take(super().finished(), 0, 0)
        return self._stitched(None)

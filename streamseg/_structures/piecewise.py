"""Stitching that hands each part of an image on as soon as no further tile can change it."""

import os
import tempfile
import weakref
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import IO, TypeAlias

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from streamseg._structures.meta import History
from streamseg._structures.stitching import DenseStitching, Stitched
from streamseg._typing import Array, Shape

Take: TypeAlias = Callable[[Stitched, Array | None, int, int], None]
"""Gets a piece as the image's prediction, which of its pixels are void, its top and its left. It keeps none of them."""
_MOST_HELD_BYTES = 2 << 20


class _Sums:
    """Sums that wait for further tiles. Past a few megabytes of the CPU's memory, they wait in a temporary file."""

    def __init__(self) -> None:
        self._held, self._held_bytes = dict[Shape, Tensor](), 0
        self._spare = defaultdict[torch.Size, list[Tensor]](list)
        """Sums are used again, since new ones that outlive their tiles would splinter the heap."""
        self._offsets, self._spare_offsets = dict[Shape, int](), defaultdict[torch.Size, list[int]](list)

    @cached_property
    def _file(self) -> IO[bytes]:
        weakref.finalize(self, (file := tempfile.TemporaryFile(prefix="streamseg-")).close)  # noqa: SIM115
        return file

    def plus(self, corner: Shape, part: Tensor) -> Tensor:
        """What waits at `corner`, if anything, and `part`. Give it to `keep` or to `release`."""
        if (total := self._held.pop(corner, None)) is not None:
            self._held_bytes -= total.nbytes
            return total.add_(part)
        spare, exact = self._spare[part.shape], torch.promote_types(part.dtype, torch.float32)
        total = spare.pop() if spare else part.new_empty(part.shape, dtype=exact)
        if (offset := self._offsets.pop(corner, None)) is None:
            return total.copy_(part)
        self._file.seek(offset)
        self._file.readinto(total.numpy().data)  # type: ignore[attr-defined]
        self._spare_offsets[part.shape].append(offset)
        return total.add_(part)

    def keep(self, corner: Shape, total: Tensor) -> None:
        if not total.is_cpu or self._held_bytes + total.nbytes <= _MOST_HELD_BYTES:
            self._held[corner] = total
            self._held_bytes += total.nbytes
            return
        spare = self._spare_offsets[total.shape]
        self._offsets[corner] = self._file.seek(spare.pop()) if spare else self._file.seek(0, os.SEEK_END)
        self._file.write(total.numpy().data)
        self.release(total)

    def release(self, total: Tensor) -> None:
        self._spare[total.shape].append(total)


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
        self._sums, self._seen = _Sums(), dict[Shape, int]()

    def add(self, number: int, values: Tensor) -> None:
        if self._geometry.moves:
            return super().add(number, values)
        kind = values.shape[:-2], values.is_floating_point(), values.dtype == torch.float64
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
        total, seen = self._sums.plus((top, left), marked[:-1]), self._seen.pop((top, left), 0) + 1
        if seen < self._counts[0][top] * self._counts[1][left]:
            self._seen[top, left] = seen
            self._sums.keep((top, left), total)
        else:
            self._hand_on(total.div_(seen), marked[-1], top, left)
            self._sums.release(total)

    def _hand_on(self, planes: Tensor, has_data: Tensor, top: int, left: int) -> None:
        self._take(self._stitched(planes), (has_data < 0.5).numpy(force=True), top, left)

    def finished(self) -> Stitched:
        """Without a prediction."""
        if self._geometry.moves:
            whole = super().finished().prediction
            self._hand_on(whole[:-1], whole[-1], 0, 0)
        return self._stitched(None)

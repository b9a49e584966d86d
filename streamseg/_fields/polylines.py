"""Lines through points, such as lanes or outlines."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch

from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import read_only, to_numpy
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Refusal
from streamseg._rendering.moves import Move
from streamseg._typing import Array, Shape

_BEND, _MOST_PIECES = 4, 4096
"""The pixels between the points of a bent segment, and a limit for one that runs far off the canvas."""


class Polylines(Field):
    """Lines, such as lanes, that follow the image's geometry. A crop or a warp clips them to the canvas.

    A line that leaves the canvas and comes back becomes several, with one id. One that is lost altogether is counted
    in `dropped` as `lines_cut_off`. In a batch they are a list with one `Polylines` of tensors for each sample.

    Args:
        lines: For each line, (K, 2) of x and y in pixels, with K at least 2. Repeat the first point to close it.
        labels: (N,) classes; by default 0.
        ids: (N,) integers that tell which line each piece came from; by default 0 to N − 1.
    """

    stored_as = "polylines"

    def __init__(self, lines: Iterable[Any], labels: Any = None, *, ids: Any = None) -> None:
        self._lines: list[Any] = [read_only(np.array(to_numpy(line), np.float32)) for line in lines]
        for number, line in enumerate(self._lines):
            if line.ndim != 2 or line.shape[1] != 2 or len(line) < 2 or not np.isfinite(line).all():
                raise ValueError(f"line {number} must be two or more finite (x, y) points, got shape {line.shape}")
        self._labels: Any = _numbers("labels", np.zeros(len(self), int) if labels is None else labels, len(self))
        self._ids: Any = _numbers("ids", np.arange(len(self)) if ids is None else ids, len(self))

    @property
    def lines(self) -> list[Any]:
        """For each line, (K, 2) float32."""
        return list(self._lines)

    @property
    def labels(self) -> Any:
        """(N,) int64."""
        return self._labels

    @property
    def ids(self) -> Any:
        """(N,) int64."""
        return self._ids

    def __len__(self) -> int:
        return len(self._lines)

    def __repr__(self) -> str:
        return f"Polylines({len(self)})"

    def _cut(self, pieces_of: Callable[[Array], Iterable[Array]]) -> "Polylines":
        pieces = [(row, piece) for row, line in enumerate(self._lines) for piece in pieces_of(to_numpy(line))]
        rows = [row for row, _ in pieces]
        return Polylines([piece for _, piece in pieces], to_numpy(self._labels)[rows], ids=to_numpy(self._ids)[rows])

    def moved(self, move: Move) -> "Polylines":
        def pieces_of(line: Array) -> Iterable[Array]:
            points = move.points(line if move.affine() else _subdivided(line))
            return _clipped(points, move.after) if move.can_cut else [points]

        return self._cut(pieces_of)

    def lost(self, before: Self) -> Mapping[str, int]:
        return {"lines_cut_off": len(set(before.ids.tolist()) - set(self._ids.tolist()))}

    def joined(self, other: Self, where: Array | None) -> "Polylines":
        if where is None:
            raise Refusal("needs where=, to tell whose lines are hidden")
        own, its = self._cut(lambda line: _visible(line, ~where)), other._cut(lambda line: _visible(line, where))
        return self._followed(own, its, other)

    def blended(self, other: Self, share: float) -> "Polylines":
        return self._followed(self, other, other)

    def _followed(self, own: "Polylines", its: "Polylines", other: "Polylines") -> "Polylines":
        """`own` and `its` are what is left of this one and of `other`."""
        ids = np.concatenate([own.ids, its.ids - other.ids.min(initial=0) + self._ids.max(initial=-1) + 1])
        return Polylines(own.lines + its.lines, np.concatenate([own.labels, its.labels]), ids=ids)

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> list["Polylines"]:
        return [field.map_tensors(torch.tensor) for field in fields]

    def map_tensors(self, convert: Callable[[Any], Any], also: str | None = None) -> "Polylines":
        """For a batch. A sample's arrays are no tensors, and only `collate` converts them."""
        if convert is not torch.tensor and not isinstance(self._ids, torch.Tensor):
            return self
        return _unchecked([*map(convert, self._lines)], convert(self._labels), convert(self._ids))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if isinstance(self._ids, torch.Tensor):
            return _unchecked, (self._lines, self._labels, self._ids)
        return super().__reduce_ex__(protocol)

    def to_arrays(self) -> dict[str, Any]:
        points = np.concatenate([np.empty((0, 2), np.float32), *self._lines])
        return {"points": points, "lengths": list(map(len, self._lines)), "labels": self._labels, "ids": self._ids}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        ends = np.cumsum([0, *arrays["lengths"]]).tolist()
        return cls([arrays["points"][a:b] for a, b in pairwise(ends)], arrays["labels"], ids=arrays["ids"])

    def draw(self, canvas: Canvas) -> None:
        for line, label in zip(self._lines, self._labels.tolist(), strict=True):
            canvas.line(to_numpy(line), label)


def _unchecked(lines: list[Any], labels: Any, ids: Any) -> Polylines:
    polylines = Polylines.__new__(Polylines)
    vars(polylines).update(_lines=lines, _labels=labels, _ids=ids)
    return polylines


def _numbers(name: str, value: Any, count: int) -> Array:
    array = to_numpy(value)
    if array.shape != (count,) or (count and array.dtype.kind not in "bui"):
        raise ValueError(f"{name} must be ({count},) integers, got {array.shape} {array.dtype}")
    return read_only(array.astype(np.int64))


def _subdivided(line: Array) -> Array:
    """With further points between its own, for a move that may bend it."""
    counts = np.ceil(np.linalg.norm(np.diff(line, axis=0), axis=1) / _BEND).clip(1, _MOST_PIECES).astype(int)
    places = np.concatenate([*(at + np.arange(count) / count for at, count in enumerate(counts)), [len(counts)]])
    return np.column_stack([np.interp(places, np.arange(len(line)), axis) for axis in line.T])


def _clipped(line: Array, shape: Shape) -> Iterator[Array]:
    """Each segment is cut to the fractions of it that lie between the canvas's edges on both axes."""
    size, starts, steps = np.array(shape[::-1]), line[:-1], np.diff(line, axis=0)
    if ((line >= 0) & (line <= size)).all():
        yield line
        return
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.stack([-starts / steps, (size - starts) / steps])
    is_level, is_between = steps == 0, (starts >= 0) & (starts <= size)
    enters = np.where(is_level, np.where(is_between, 0, 1), crossings.min(0)).max(1).clip(0)
    leaves = np.where(is_level, 1, crossings.max(0)).min(1).clip(max=1)
    kept = np.flatnonzero(enters < leaves)
    for run in np.split(kept, np.flatnonzero((np.diff(kept) > 1) | (leaves[kept[:-1]] < 1)) + 1) if kept.size else ():
        first = starts[run[0]] + enters[run[0]] * steps[run[0]]
        yield np.vstack([first, starts[run] + leaves[run, None] * steps[run]]).clip(0, size)


def _visible(line: Array, is_shown: Array) -> Iterator[Array]:
    """The pieces over true pixels of (H, W), found by walking the line a pixel at a time."""
    for piece in _clipped(line.astype(np.float64), (is_shown.shape[0], is_shown.shape[1])):
        corners = np.concatenate([[0], np.linalg.norm(np.diff(piece, axis=0), axis=1).cumsum()])
        walked = np.union1d(corners, np.arange(0, corners[-1]))
        points = np.column_stack([np.interp(walked, corners, axis) for axis in piece.T])
        xs, ys = np.minimum(points.astype(int), np.array(is_shown.shape[::-1]) - 1).T
        edges = np.flatnonzero(np.diff(is_shown[ys, xs], prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            is_kept = np.isin(walked[start:stop], corners)
            is_kept[[0, -1]] = True
            if stop - start > 1:
                yield points[start:stop][is_kept]

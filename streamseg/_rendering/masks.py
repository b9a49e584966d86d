"""Instance masks that stay compact until someone needs their pixels."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamseg._formats.rle import parse_rle, polygon_runs, value_runs
from streamseg._kernels.masks import is_visible, paint, paint_mapped
from streamseg._kernels.runs import mark_runs, measure_runs, moved_runs, runs_where
from streamseg._rendering.box import Box, box_around
from streamseg._rendering.coordinates import bounds_of
from streamseg._rendering.moves import Move, Window, matrix_of, moves_from_plain, moves_to_plain, trace
from streamseg._rendering.moves.move import points_after
from streamseg._typing import Array, Shape


class Outline:
    """One mask: polygon rings, COCO's compressed RLE, or runs. It is filled on first use, at the source's size."""

    __slots__ = ("form",)

    def __init__(self, form: list[Array] | bytes | Array) -> None:
        self.form = form

    def runs(self, shape: Shape) -> Array:
        form = self.form
        if not isinstance(form, np.ndarray):
            form = self.form = parse_rle(form)[0] if isinstance(form, bytes) else polygon_runs(form, shape)
        return form


def _by_column(runs: Array, height: int) -> tuple[Array, Array, Array]:
    """Runs cut at the ends of columns: each piece's column, its first row, and the row after its last."""
    starts, stops = runs.T
    spans = (stops - 1) // height - starts // height + 1
    xs = np.repeat(starts // height - spans.cumsum() + spans, spans) + np.arange(spans.sum())
    return (
        xs,
        np.maximum(np.repeat(starts, spans) - xs * height, 0),
        np.minimum(np.repeat(stops, spans) - xs * height, height),
    )


def box_runs(box: Box, height: int) -> Array:
    """The runs that fill `box` on a canvas of this height."""
    runs: Array = np.arange(box.left, box.right)[:, None] * height + np.array([box.top, box.bottom])
    return runs


class Masks(NamedTuple):
    """Masks on a canvas of shape `source`, and the moves not yet made on them. They move exactly as a label map."""

    outlines: tuple[Outline, ...]
    source: Shape
    moves: tuple[Move, ...] = ()

    @staticmethod
    def of_bitmaps(bitmaps: Array) -> "Masks":
        outlines = tuple(Outline(runs[values]) for runs, values in map(value_runs, bitmaps))
        return Masks(outlines, (bitmaps.shape[1], bitmaps.shape[2]))

    def to_arrays(self) -> dict[str, Any]:
        """The moves stay pending, since a later warp fits boxes to the masks as they were given."""
        runs = [outline.runs(self.source) for outline in self.outlines]
        arrays = {"mask_runs": np.concatenate([np.empty((0, 2), np.int64), *runs]), "mask_lengths": [*map(len, runs)]}
        return arrays | {"mask_shape": list(self.source), "mask_moves": moves_to_plain(self.moves)}

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any]) -> "Masks":
        """They may come from a file, and the kernels trust runs."""
        runs, shape = (
            np.array(arrays["mask_runs"], np.int64).reshape(-1, 2),
            msgspec.convert(arrays["mask_shape"], Shape),
        )
        moves, ends = moves_from_plain(arrays["mask_moves"]), np.cumsum([0, *arrays["mask_lengths"]]).tolist()
        each = [runs[start:stop] for start, stop in pairwise(ends)]
        is_ordered = all((np.diff(own.ravel(), prepend=0, append=shape[0] * shape[1]) >= 0).all() for own in each)
        if not is_ordered or min(shape) < 1 or (moves and moves[0].before != shape):
            raise ValueError("its masks do not fit their canvas")
        return Masks(tuple(map(Outline, each)), shape, moves)

    @property
    def shape(self) -> Shape:
        return self.moves[-1].after if self.moves else self.source

    def moved(self, move: Move) -> "Masks":
        return Masks(self.outlines, self.source, (*self.moves, move))

    def picked(self, rows: Iterable[int]) -> "Masks":
        return Masks(tuple(self.outlines[row] for row in rows), self.source, self.moves)

    def within(self, box: Box | None = None) -> tuple[Outline, ...]:
        """Each mask, or its part in `box`, as runs on the present canvas."""
        if not self.outlines or not (self.moves or box):
            return self.outlines
        moves = self.moves
        if box is not None:
            cut = Window(self.shape, (box.bottom - box.top, box.right - box.left), box.top, box.left)
            moves = (*moves, cut, cut.inverse())
        rows, columns = trace(moves, self.shape)

        def moved(runs: Array) -> Array:
            if rows.ndim == 1:
                return moved_runs(runs, *self.source, rows, columns)
            paint_mapped(runs, self.source[0], rows, columns, bitmap := np.empty(self.shape, np.bool_))
            return runs_where(box_runs(box_around(bitmap), self.shape[0]), bitmap, True)

        return tuple(Outline(moved(outline.runs(self.source))) for outline in self.outlines)

    def measures(self) -> tuple[Array, Array]:
        """(N, 4) int64 xyxy around each mask's pixels on the present canvas, and (N,) their numbers."""
        found = [measure_runs(outline.runs(self.shape), self.shape[0]) for outline in self.within()]
        table = np.array(found, np.int64).reshape(-1, 5)
        return table[:, :4], table[:, 4]

    def union(self) -> Array:
        """(H, W) bool, true on all the masks."""
        out = np.zeros(self.shape, np.bool_)
        for outline in self.within():
            mark_runs(outline.runs(self.shape), out)
        return out

    def render_into(self, out: Array) -> None:
        """Write all of `out`, (N, H, W) bool, with False past the canvas."""
        if self.outlines:
            rows, columns = trace(self.moves, self.shape)
            for outline, target in zip(self.outlines, out, strict=True):
                (paint if rows.ndim == 1 else paint_mapped)(
                    outline.runs(self.source), self.source[0], rows, columns, target
                )

    def are_emptied(self) -> list[bool]:
        """For each mask, whether it had pixels and the moves leave it none."""
        rows, columns = trace(self.moves, self.shape)

        def is_shown(runs: Array) -> bool:
            if rows.ndim == 1:
                return is_visible(runs, *self.source, rows, columns)
            scratch = np.empty(self.shape, np.bool_)
            paint_mapped(runs, self.source[0], rows, columns, scratch)
            return bool(scratch.any())

        return [len(runs := outline.runs(self.source)) > 0 and not is_shown(runs) for outline in self.outlines]

    def extents(self) -> Array:
        """(N, 4) xyxy around each moved mask, had the last move cut nothing off. Infinite for an empty mask."""
        matrix, height = matrix_of(self.moves), self.source[0]
        extents = np.tile([-np.inf, -np.inf, np.inf, np.inf], (len(self.outlines), 1))
        seen = [
            indices[indices >= 0]
            for indices in trace(self.moves[:-1], self.moves[-1].before if self.moves else self.source)
        ]
        if not all(indices.size for indices in seen):
            return extents
        (top, bottom), (left, right) = ((indices.min(), indices.max()) for indices in seen)
        for outline, extent in zip(self.outlines, extents, strict=True):
            xs, firsts, stops = _by_column(outline.runs(self.source), height)
            firsts, lasts = np.maximum(firsts, top), np.minimum(stops - 1, bottom)  # what earlier moves have left
            if (is_left := (firsts <= lasts) & (xs >= left) & (xs <= right)).any():
                xs, firsts, lasts = xs[is_left], firsts[is_left], lasts[is_left]
                if matrix is None:
                    extent[:] = bounds_of(points_after(self.moves, _rim(xs, firsts, lasts))[None], self.shape)[0]
                    continue
                xs, ys = np.tile(xs, 2), np.concatenate([firsts, lasts])
                centres = matrix[:2] @ np.stack([xs + 0.5, ys + 0.5, np.ones(len(xs))])
                reach = np.abs(matrix[:2, :2]).sum(1) / 2
                extent[:] = *(centres.min(1) - reach), *(centres.max(1) + reach)
        return extents


def _rim(xs: Array, firsts: Array, lasts: Array) -> Array:
    """(M, 2): the middle of each pixel edge around a mask, given as runs down its columns."""
    left, top = xs.min() - 1, firsts.min() - 1
    changes = np.zeros((xs.max() - left + 2, lasts.max() - top + 2), np.int8)
    changes[xs - left, firsts - top] = 1
    changes[xs - left, lasts + 1 - top] -= 1
    upright = np.argwhere(np.diff(changes.cumsum(1, np.int8), axis=0)) + np.array([left + 1, top + 0.5])
    return np.vstack([upright, np.column_stack([np.tile(xs, 2) + 0.5, np.concatenate([firsts, lasts + 1])])])

"""One image's prediction, put together from its tiles'."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, cast

import msgspec
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from streamseg._fields.arrays import to_numpy
from streamseg._fields.instances import Instances, objects_of, viewed
from streamseg._fields.objects import Objects
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.masks import Masks
from streamseg._rendering.moves import Window
from streamseg._structures import restore
from streamseg._structures.identity import Identity
from streamseg._structures.merging import Found, merged
from streamseg._structures.meta import History
from streamseg._structures.tile import Tile, TileGrid
from streamseg._typing import Array, Shape


@dataclass(frozen=True, eq=False)
class Stitched:
    """A whole image's prediction, as `Stitcher.add` returns it.

    Attributes:
        key, path: The image's.
        shape: The (height, width) that it was decoded at.
        prediction: A tensor (K, H, W) or (H, W) of that size; or `Instances` in its pixels, with `scores`.
    """

    identity: Identity = field(repr=False)
    shape: Shape
    prediction: Any = field(repr=False)
    _label: ArrayLike | None = field(repr=False)
    key: str = field(init=False)
    path: str | None = field(init=False)

    def __post_init__(self) -> None:
        vars(self).update(key=self.identity.key, path=self.identity.path)

    @property
    def semantic(self) -> Tensor:
        """(H, W) int64: the true class ids, on the prediction's device. Each use makes the tensor anew."""
        if self._label is None:
            raise AttributeError(f"{self.key!r} has no label map, or a map replaced it after a geometric step")
        return torch.from_numpy(np.array(self._label, np.int64)).to(getattr(self.prediction, "device", "cpu"))


def _since_cut(history: History) -> Geometry:
    """From a sample's tile as that was cut, or from its original if it is no tile, to its canvas."""
    tile, geometry = history.identity.tile, cast(Geometry, history.geometry)
    if tile is None:
        return geometry
    later = geometry.moves[tile.depth + 1 :]
    if not all(move.keeps_all_pixels for move in later):
        raise ValueError(
            f"cannot stitch {history.identity.key!r}: a crop or a warp after tiles has lost some of its pixels"
        )
    return Geometry(tile.grid.tile_shape(tile.whole_shape), geometry.shape, None, later)


def dense_on_tile(prediction: Tensor, history: History, align_corners: bool) -> Tensor:
    """A prediction that spans a sample's canvas, on the pixels of its tile, or of its original if it is no tile."""
    since, identity = _since_cut(history), history.identity
    if prediction.is_floating_point() and not all(move.keeps_all_pixels for move in since.moves):
        raise ValueError(
            f"a crop or a warp has lost some pixels of {identity.key!r}, so they have no scores; use tiles, or give "
            "class ids, which leave those pixels ignored"
        )
    return restore.restore_dense(prediction, since, None, 0 if identity.tile else identity.ignore_index, align_corners)


def objects_on_tile(prediction: Instances, history: History, mirror_order: tuple[int, ...] | None) -> Objects:
    """As `dense_on_tile`. They get scores of 1 if they have none, and lose `areas`, which merging would make untrue."""
    given = {name: getattr(prediction, name) for name in prediction.fields if name not in ("areas", "masks")}
    own = objects_of(prediction)
    given["mirror_order"] = own.mirror_order or mirror_order
    given |= {} if own.masks else {"masks": own.bitmaps}  # else they stay compact
    given["scores"] = scores = to_numpy(given.get("scores", np.ones(len(prediction)))).astype(np.float32)
    if scores.ndim != 1 or not np.isfinite(scores).all():
        raise ValueError(f"the scores for {history.identity.key!r} must be one finite number for each object")
    return restore.restore_objects(Objects({}, own.masks).replaced(given), _since_cut(history))


class Assembly(ABC):
    """One image that is being put together."""

    def __init__(self, history: History, label: ArrayLike | None) -> None:
        identity, geometry = history.identity, cast(Geometry, history.geometry)
        self._tile = tile = identity.tile or Tile(
            identity.key, geometry.original, TileGrid(geometry.original, geometry.original), 0
        )
        self._identity, self._label = msgspec.structs.replace(identity, key=tile.whole_key, tile=None), label
        self._geometry = Geometry(geometry.original, tile.whole_shape, None, geometry.moves[: tile.depth])
        self._size = tile.grid.tile_shape(tile.whole_shape)

    @abstractmethod
    def add(self, number: int, prediction: Any, /) -> None: ...

    @abstractmethod
    def finished(self) -> Stitched: ...

    def _stitched(self, prediction: Any) -> Stitched:
        return Stitched(self._identity, self._geometry.original, prediction, self._label)


class ObjectStitching(Assembly):
    def __init__(self, history: History, label: ArrayLike | None, min_iou: float) -> None:
        super().__init__(history, label)
        self._min_iou, self._found = min_iou, list[Found]()

    def add(self, number: int, views: list[Objects]) -> None:
        (top, left), shape = self._tile.grid.corner(self._tile.whole_shape, number), self._tile.whole_shape
        window, back = (left, top, left + self._size[1], top + self._size[0]), Window(self._size, shape, -top, -left)
        for objects in views:
            moved = objects.moved(back)
            masks = moved.masks and Masks(moved.masks.within(), shape)
            self._found.append(Found(window, Objects(moved.columns, masks, moved.mirror_order)))

    def finished(self) -> Stitched:
        objects = merged(sorted(self._found, key=lambda found: found.window), self._tile.whole_shape, self._min_iou)
        return self._stitched(viewed(Instances, restore.restore_objects(objects, self._geometry)))


class DenseStitching(Assembly):
    """Floats are averaged where tiles overlap. Whole numbers come from the tile in which a pixel lies deepest."""

    def __init__(self, history: History, label: ArrayLike | None, align_corners: bool) -> None:
        super().__init__(history, label)
        self._align_corners, self._whole = align_corners, torch.empty(0)
        self._starts = [self._tile.grid.starts(self._tile.whole_shape, axis) for axis in (0, 1)]

    def add(self, number: int, values: Tensor) -> None:
        dtype = torch.promote_types(values.dtype, torch.float32) if values.is_floating_point() else values.dtype
        if not self._whole.numel():
            self._whole = values.new_zeros((*values.shape[:-2], *self._tile.whole_shape), dtype=dtype)
        if (values.shape[:-2], dtype) != (self._whole.shape[:-2], self._whole.dtype):
            raise ValueError(f"the predictions for the tiles of {self._tile.whole_key!r} differ in classes or type")
        row, column = divmod(number, len(self._starts[1]))
        top, left = self._starts[0][row], self._starts[1][column]
        window = self._whole[..., top : top + self._size[0], left : left + self._size[1]]
        if values.is_floating_point():
            window += values
        else:
            own = ..., self._own_span(0, row), self._own_span(1, column)
            window[own] = values[own]

    def _own_span(self, axis: int, place: int) -> slice:
        """Within the tile: from the middle of its overlap with the one before, to that with the next."""
        starts, size = self._starts[axis], self._size[axis]
        begin = (starts[place - 1] + size + starts[place]) // 2 - starts[place] if place else 0
        end = (starts[place] + size + starts[place + 1]) // 2 - starts[place] if place + 1 < len(starts) else size
        return slice(begin, end)

    def finished(self) -> Stitched:
        whole = self._whole
        if whole.is_floating_point():
            down, across = (self._coverage(axis) for axis in (0, 1))
            columns = torch.from_numpy(across).to(whole)
            for top, bottom in pairwise([0, *(np.flatnonzero(np.diff(down)) + 1).tolist(), len(down)]):
                whole[..., top:bottom, :] /= columns * int(down[top])
        ignored = self._identity.ignore_index
        return self._stitched(restore.restore_dense(whole, self._geometry, None, ignored, self._align_corners))

    def _coverage(self, axis: int) -> Array:
        counts = np.zeros(self._tile.whole_shape[axis], np.int64)
        for start in self._starts[axis]:
            counts[start : start + self._size[axis]] += 1
        return counts

"""One image's prediction, put together from its tiles'."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from streamseg._rendering.geometry import Geometry
from streamseg._structures import restore
from streamseg._structures.meta import History
from streamseg._structures.tile import Tile
from streamseg._typing import Array


@dataclass(frozen=True, eq=False)
class Stitched:
    """A whole image's prediction, as `Stitcher.add` returns it.

    Attributes:
        key, path: The image's.
        prediction: (K, H, W) or (H, W), at the size that the image was decoded at.
    """

    key: str
    path: str | None
    prediction: Tensor = field(repr=False)
    _label: ArrayLike | None = field(repr=False)

    @property
    def semantic(self) -> Tensor:
        """(H, W) int64: the true class ids, on the prediction's device. Each use makes the tensor anew."""
        if self._label is None:
            raise AttributeError(f"{self.key!r} has no label map, or a map replaced it after a geometric step")
        return torch.from_numpy(np.array(self._label, np.int64)).to(self.prediction.device)


def on_tile(prediction: Tensor, history: History, align_corners: bool) -> tuple[Tile, Tensor]:
    """A prediction that spans a sample's canvas, on the pixels of its tile as that was cut."""
    tile, geometry = history.identity.tile, history.geometry
    if tile is None or geometry is None:
        raise ValueError(f"{history.identity.key!r} is no tile; give the stitcher batches of a pipe with tiles(...)")
    later = geometry.moves[tile.depth + 1 :]
    if not all(move.keeps_all_pixels for move in later):
        raise ValueError(
            f"cannot stitch {history.identity.key!r}: a crop or a warp after tiles has lost some of its pixels"
        )
    since = Geometry(tile.grid.tile_shape(tile.whole_shape), geometry.shape, None, later)
    return tile, restore.restore_dense(prediction, since, None, 0, align_corners)


class Stitching:
    """Floats are averaged where tiles overlap. Whole numbers come from the tile in which a pixel lies deepest."""

    def __init__(self, tile: Tile, history: History, label: ArrayLike | None, ignore_index: int) -> None:
        self._tile, self._path, self._label, self._ignore_index = tile, history.identity.path, label, ignore_index
        geometry = history.geometry or Geometry.of(tile.whole_shape)
        self._geometry = Geometry(geometry.original, tile.whole_shape, None, geometry.moves[: tile.depth])
        self._starts = [tile.grid.starts(tile.whole_shape, axis) for axis in (0, 1)]
        self._size = tile.grid.tile_shape(tile.whole_shape)
        self._whole = torch.empty(0)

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

    def finished(self, align_corners: bool) -> Stitched:
        whole = self._whole
        if whole.is_floating_point():
            down, across = (self._coverage(axis) for axis in (0, 1))
            columns = torch.from_numpy(across).to(whole)
            for top, bottom in pairwise([0, *(np.flatnonzero(np.diff(down)) + 1).tolist(), len(down)]):
                whole[..., top:bottom, :] /= columns * int(down[top])
        whole = restore.restore_dense(whole, self._geometry, None, self._ignore_index, align_corners)
        return Stitched(self._tile.whole_key, self._path, whole, self._label)

    def _coverage(self, axis: int) -> Array:
        counts = np.zeros(self._tile.whole_shape[axis], np.int64)
        for start in self._starts[axis]:
            counts[start : start + self._size[axis]] += 1
        return counts

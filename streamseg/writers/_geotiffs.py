"""Predictions as tiled GeoTIFFs that lie on their sources."""

import ctypes
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from streamseg._arguments import option
from streamseg._errors import warn
from streamseg._formats import gdal
from streamseg._formats.geotiff_draft import GeoTiffDraft
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.stitcher import Stitcher
from streamseg._storage import is_url, remote
from streamseg._storage.urls import HTTP
from streamseg._structures.batch import Batch
from streamseg._structures.meta import History
from streamseg._structures.piecewise import PiecewiseStitching, Take
from streamseg._structures.stitching import Assembly, Stitched, dense_on_tile
from streamseg._typing import Array, PathLike
from streamseg.writers._files import FileWriter, require_free
from streamseg.writers._stored_ids import StoredIds, class_ids

_NO_OBJECTS = "a GeoTIFF is written from a tensor of scores or class ids, and not from objects"
_STEPS_BETWEEN_TRIMS = 4


class GeoTiffs(FileWriter):
    """Writes each image's prediction as a tiled GeoTIFF on that image's own grid. It needs the extra `geo`.

    Predictions are as for `LabelMaps`. Each part of a scene is written once its `tiles` have come, so the scene need
    not fit in memory, and the images that `add` returns have None as their `prediction`. Ignored pixels, and those
    that `decode(nodata="mask")` made padding, get the file's nodata value.

    Args:
        pipe: The one that makes the batches.
        folder: A sample's file there is its key, with `.tif` in place of an image's suffix.
        stored_ids, overwrite: As in `LabelMaps`.
        dtype: "uint8" or "uint16" for classes; by default the first that holds the source's. "float32" writes the
            scores themselves, a band for each, with NaN as nodata.
    """

    _suffix = ".tif"

    def __init__(
        self,
        pipe: Pipe[Any],
        folder: PathLike,
        *,
        stored_ids: bool | None = None,
        dtype: Literal["uint8", "uint16", "float32"] | None = None,
        overwrite: bool = False,
    ) -> None:
        gdal.library()
        super().__init__(pipe, folder, overwrite)
        if self._folder.startswith(HTTP):
            raise ValueError(f"{self._folder} cannot be written over HTTP; give a folder or an object store's URL")
        self._stitcher = _PiecewiseStitcher(pipe, self._put)
        self._stored = StoredIds(self._program, False if dtype == "float32" else stored_ids)
        is_wide = self._stored.largest > 255 or self._stored.spare_value(255) is None
        option("dtype", dtype, (None, "uint8", "uint16", "float32"))
        self._dtype = np.dtype(dtype or ("uint16" if is_wide else "uint8"))
        nodata = np.nan if dtype == "float32" else self._stored.spare_value(np.iinfo(self._dtype).max)
        if nodata is None:
            raise ValueError(f"{self._dtype} cannot hold the source's classes and a nodata value")
        self._nodata = nodata
        self._drafts: dict[str, tuple[GeoTiffDraft, str]] = {}

    def finish(self) -> None:
        try:
            super().finish()
        finally:
            self._discard()

    def __exit__(self, kind: object, *_: object) -> None:
        self._discard() if kind else self.finish()

    def _discard(self) -> None:
        while self._drafts:
            self._drafts.popitem()[1][0].discard()

    def _write(self, whole: Stitched) -> None:
        if whole.prediction is not None or whole.key not in self._drafts:  # from a user's own stitcher
            self._put(whole, None, 0, 0)
        draft, path = self._drafts.pop(whole.key)
        try:
            draft.close()
            require_free(path, self._overwrites)
            remote.write(path, "put_file", draft.path, path) if is_url(path) else os.replace(draft.path, path)
        finally:
            draft.discard()

    def _put(self, piece: Stitched, is_void: Array | None, top: int, left: int) -> None:
        self._require_unfinished()
        if not isinstance(piece.prediction, Tensor):
            raise TypeError(_NO_OBJECTS)
        values = self._scores(piece) if self._dtype.kind == "f" else self._ids(piece)
        if is_void is not None:
            values[:, is_void] = self._nodata
        if piece.key not in self._drafts:
            self._drafts[piece.key] = self._begun(piece, len(values))
        self._drafts[piece.key][0].put(top, left, values)

    def _scores(self, piece: Stitched) -> Array:
        if not piece.prediction.is_floating_point():
            raise TypeError(f"dtype='float32' writes scores, but the prediction for {piece.key!r} holds class ids")
        planes: Array = np.array(piece.prediction.float().numpy(force=True), ndmin=3)
        return planes

    def _ids(self, piece: Stitched) -> Array:
        ids = class_ids(piece)
        values = np.full(ids.shape, self._nodata, self._dtype)
        if (is_known := ids != piece.identity.ignore_index).any():
            stored = self._stored.values(ids[is_known], piece.key)
            if stored.min() < 0 or stored.max() > np.iinfo(self._dtype).max or (stored == self._nodata).any():
                raise ValueError(
                    f"the prediction for {piece.key!r} has values from {stored.min()} to {stored.max()}, which "
                    f"{self._dtype} with the nodata value {self._nodata} cannot hold; give dtype='uint16'"
                )
            values[is_known] = stored
        return values[None]

    def _begun(self, piece: Stitched, bands: int) -> tuple[GeoTiffDraft, str]:
        path = self._claimed_path(piece.key, self._suffix)
        if piece.path and os.path.realpath(path) == os.path.realpath(piece.path):
            raise ValueError(f"the prediction would replace its own image {path}; write to another folder")
        require_free(path, self._overwrites)
        if piece.identity.ground is None:
            warn(f"{piece.path or piece.key} has no GeoTIFF tags that place it on a map, so {path} gets none")
        os.makedirs(folder := tempfile.gettempdir() if is_url(path) else os.path.dirname(path), exist_ok=True)
        most = -1 if self._dtype.kind == "f" else np.iinfo(self._dtype).max
        colors = {value: color for value, color in self._stored.colors.items() if 0 <= value <= most}
        shape = bands, *piece.shape
        return GeoTiffDraft(folder, shape, self._dtype, piece.identity.ground, self._nodata, colors), path


def _trim_heap() -> None:
    """glibc keeps the holes that torch's aligned blocks leave, which over a large scene grow past 100 MB."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class _PiecewiseStitcher(Stitcher):
    """Each prediction gets a last plane, which is 0 where the image has no data. So that reaches the writing rank."""

    def __init__(self, pipe: Pipe[Any], take: Take) -> None:
        super().__init__(pipe)
        self._take, self._scratches = take, dict[int, Tensor]()
        self._steps = itertools.count(1)

    def _assembly(self, history: History, label: ArrayLike | None, are_objects: bool) -> Assembly:
        if are_objects:
            raise TypeError(_NO_OBJECTS)
        return PiecewiseStitching(history, label, self._take)

    def _dense(self, views: list[Batch], predictions: Any, slots: list[int]) -> Iterator[Tensor]:
        if next(self._steps) % _STEPS_BETWEEN_TRIMS == 0:
            _trim_heap()

        def marked(slot: int, values: Tensor) -> Tensor:
            planes, history = values.reshape(-1, *values.shape[-2:]), views[0].histories[slot]
            both = self._scratch(0 if self._is_alone else slot, planes)
            both[:-1], both[-1] = planes, 1
            if history.geometry and history.geometry.voids and history.geometry.voids.are_padding:
                both[-1] = dense_on_tile(torch.from_numpy(~history.geometry.padding()), history, False)
            return both

        return map(marked, slots, super()._dense(views, predictions, slots))

    def _scratch(self, slot: int, planes: Tensor) -> Tensor:
        """With room for one more plane. It is used again at the next step, which keeps the heap small."""
        shape, dtype = (len(planes) + 1, *planes.shape[1:]), planes.dtype if planes.is_floating_point() else torch.long
        kept = self._scratches.get(slot)
        if kept is None or (kept.shape, kept.dtype, kept.device) != (shape, dtype, planes.device):
            kept = self._scratches[slot] = planes.new_empty(shape, dtype=dtype)
        return kept

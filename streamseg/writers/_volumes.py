"""Predicted slices, put back into their volumes."""

import os
import zlib
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from streamseg._decoders.slices import Volume
from streamseg._errors import some_of
from streamseg._fields.arrays import can_hold
from streamseg._formats.volumes import VOLUME_SUFFIXES, Header, encode_like
from streamseg._listings.joined import traced
from streamseg._listings.slices import SliceListing
from streamseg._loading.streams import Planned
from streamseg._pipe.gathering import gathered, group_place
from streamseg._pipe.pipe import Pipe
from streamseg._structures.batch import Batch
from streamseg._structures.stitching import Stitched
from streamseg._typing import PathLike
from streamseg.writers._files import FileWriter
from streamseg.writers._stored_ids import StoredIds, class_ids

_MOST_VOXELS_APART = 0.5


class _Slice(NamedTuple):
    """`values` are deflated, so that a shuffled pass can hold all its volumes open."""

    index_in_pipe: int
    low: int
    high: int
    values: bytes


class Volumes(FileWriter):
    """Writes the predicted slices of `sources.slices` as volumes, each as soon as all its slices have come.

    A volume has its label's header, or without one its image's, so it lies exactly on its source. Predictions are as
    for `LabelMaps`, and slices may come in any order and from any rank.

    Args:
        pipe: The one that makes the batches.
        folder: A volume's file there is its key, with the extension of the file whose header it has.
        stored_ids, overwrite: As in `LabelMaps`.
    """

    _suffix, _source_suffixes = "", ()

    def __init__(
        self, pipe: Pipe[Any], folder: PathLike, *, stored_ids: bool | None = None, overwrite: bool = False
    ) -> None:
        super().__init__(pipe, folder, overwrite)
        if not isinstance(source := self._program.source, Planned):
            raise ValueError("Volumes needs every slice of sources.slices, so its pipe must keep its length")
        self._listing, self._place = source.listing, group_place(self._program)
        self._stored = StoredIds(self._program, stored_ids)
        self._unsent: list[_Slice] = []
        self._open: dict[str, tuple[Volume, dict[int, _Slice | None]]] = {}
        """By key, on every rank. Only the rank that will write a volume keeps its slices' values."""
        self._done: set[str] = set()
        self._located(0)

    def add(self, batch: Batch, prediction: Any) -> list[Stitched]:
        """Take the slices that this batch completes, and return them. The arguments are those of `Stitcher.add`."""
        wholes = super().add(batch, prediction)
        self._exchange()
        return wholes

    def _located(self, index: int) -> tuple[Volume, int]:
        _, source, own = traced(self._listing, index)
        if not isinstance(source, SliceListing):
            raise ValueError(f"{self._listing.key(index)!r} does not come from sources.slices; use LabelMaps for it")
        return source.record(own)

    def _write(self, whole: Stitched) -> None:
        index = whole.identity.index
        is_listed = index is not None and 0 <= index < len(self._listing)
        if index is None or not is_listed or (volume := self._located(index)[0]).images[0].path != whole.path:
            raise ValueError(f"{whole.key!r} is no slice of this pipe; a map must keep a sample's path and index")
        if whole.shape != volume.shape[1:]:
            raise ValueError(f"{whole.key!r} no longer has the size of its volume's slices; resize it with our steps")
        values = self._stored.values(class_ids(whole), whole.key)
        low, high = int(values.min()), int(values.max())
        self._unsent.append(_Slice(index, low, high, isal_zlib.compress(values.astype(_type_for(low, high)).tobytes())))
        if self._place.world_size == 1:
            self._exchange()

    def _exchange(self) -> None:
        """Every rank calls it together."""
        everyones, self._unsent = gathered(self._program, self._unsent), []
        for one in (one for listed in everyones for one in listed):
            key, (volume, number) = self._listing.group(one.index_in_pipe), self._located(one.index_in_pipe)
            if key in self._done or number in (known := self._open.setdefault(key, (volume, {}))[1]):
                raise ValueError(f"slice {number} of {key!r} came twice; add each batch of one pass once")
            is_own = zlib.crc32(key.encode(errors="surrogatepass")) % self._place.world_size == self._place.rank
            known[number] = one if is_own else None
            if len(known) == volume.shape[0]:
                self._done.add(key)
                del self._open[key]
                if is_own:
                    self._write_volume(key, volume, {number: own for number, own in known.items() if own})

    def _write_volume(self, key: str, volume: Volume, slices: dict[int, _Slice]) -> None:
        like = _template(volume)
        low, high = min(one.low for one in slices.values()), max(one.high for one in slices.values())
        keeps_type = like is volume.label and not like.is_scaled and _holds(like.dtype, low, high)
        values = np.empty(like.shape, like.dtype if keeps_type else _type_for(low, high), like.order)
        planes = volume.cut.view(values)
        for number, one in slices.items():
            flat = np.frombuffer(isal_zlib.decompress(one.values), _type_for(one.low, one.high))
            planes[number] = flat.reshape(planes.shape[1:])
        name = os.path.basename(like.path).lower()
        suffix = next(filter(name.endswith, VOLUME_SUFFIXES), ".nii.gz") if like.is_nifti else ".npy"
        self._store(key, suffix, encode_like(like, values, suffix.endswith(".gz")))

    def _finish(self) -> None:
        self._exchange()
        super()._finish()
        if lacking := [f"{key!r} lacks {own.shape[0] - len(known)}" for key, (own, known) in self._open.items()]:
            raise ValueError(
                f"some slices never came, so their volumes are not written: {some_of(lacking)}; add every batch of "
                "every rank, take and filter whole volumes, and look in Loader.errors for slices that were replaced"
            )


def _template(volume: Volume) -> Header:
    """A label that was let in with another affine would put the prediction beside its image."""
    image, label = volume.images[0], volume.label
    return label if label is not None and image.voxels_from(label) < _MOST_VOXELS_APART else image


def _holds(dtype: np.dtype[Any], low: int, high: int) -> bool:
    if dtype.kind == "f":
        return max(-low, high) <= 2 << int(np.finfo(dtype).nmant)
    return can_hold(dtype, low) and can_hold(dtype, high)


def _type_for(low: int, high: int) -> np.dtype[Any]:
    """Of those that every reader of NIfTI knows."""
    return next(dtype for dtype in map(np.dtype, ("u1", "i2", "i4", "i8")) if _holds(dtype, low, high))

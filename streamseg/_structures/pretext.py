"""The parts of a Sample and of a Batch that self-supervised training needs."""

from collections.abc import Mapping
from numbers import Integral
from types import MappingProxyType
from typing import Any

import numpy as np
from torch import Tensor

from streamseg._rendering.moves import Mirror, Move, Scale
from streamseg._structures.arrays import as_array
from streamseg._typing import Array


class SamplePretext:
    _index: int | None = None
    _patch_mask: Array | None = None
    _pseudo_labels: Mapping[str, Array] = MappingProxyType({})

    @property
    def index(self) -> int | None:
        """Its place in the source's listing, whatever the order and the filters, as memory banks need."""
        return self._index

    @property
    def patch_mask(self) -> Array | Any:
        """(rows, columns) bool, true on hidden patches; or None. The grid spans the image."""
        return self._patch_mask

    @property
    def pseudo_labels(self) -> Mapping[str, Array]:
        """The targets of pretext tasks, by name. They do not follow the geometry."""
        return MappingProxyType(self._pseudo_labels)


class BatchPretext:
    def _field(self, name: str) -> Any:
        raise NotImplementedError

    @property
    def indices(self) -> Tensor:
        """(B,) int64: each sample's place in the source's listing."""
        indices: Tensor = self._field("indices")
        return indices

    @property
    def patch_mask(self) -> Tensor:
        """(B, rows, columns) bool, true on hidden patches. The grid spans the images."""
        patch_mask: Tensor = self._field("patch_mask")
        return patch_mask

    @property
    def pseudo_labels(self) -> dict[str, Tensor]:
        """The samples' pseudo-labels by name, each stacked to (B, ...)."""
        pseudo_labels: dict[str, Tensor] = self._field("pseudo_labels")
        return pseudo_labels


def pretext_state(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a Sample's `fields` that belong here, checked, by their private names."""
    state: dict[str, Any] = {}
    if "index" in fields:
        index = fields["index"]
        if isinstance(index, bool) or not isinstance(index, Integral | None):
            raise TypeError(f"index must be an integer, got {index!r:.60}")
        state["_index"] = None if index is None else int(index)
    if "patch_mask" in fields:
        state["_patch_mask"] = None if fields["patch_mask"] is None else _as_patch_mask(fields["patch_mask"])
    if "pseudo_labels" in fields:
        labels = fields["pseudo_labels"]
        if not isinstance(labels, Mapping) or not all(isinstance(name, str) for name in labels):
            raise TypeError(f"pseudo_labels must map names to numbers or arrays, got {labels!r:.60}")
        state["_pseudo_labels"] = {
            name: read_only(as_array(f"pseudo_labels[{name!r}]", value)) for name, value in labels.items()
        }
    return state


def moved_patch_mask(mask: Array, move: Move) -> Array:
    if isinstance(move, Mirror):
        return mask[:: -1 if move.vertical else 1, :: -1 if move.horizontal else 1]
    if not isinstance(move, Scale):
        raise ValueError("the patch mask's grid would no longer span the image; draw it after any crop, pad or warp")
    return mask


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _as_patch_mask(value: Any) -> Array:
    mask = as_array("patch_mask", value)
    if mask.dtype.kind == "f" or mask.ndim != 2 or not np.isin(mask, (0, 1)).all():
        raise TypeError(f"patch_mask must be (rows, columns) of booleans, or 0 and 1, got {mask.shape} {mask.dtype}")
    return read_only(mask.astype(np.bool_))

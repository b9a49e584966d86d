"""The patches that masked image modelling hides."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import as_array, read_only, to_numpy
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Gather, Refusal
from streamseg._rendering.moves import Move
from streamseg._typing import Array


class PatchMask(Field):
    """(rows, columns) bool, true on hidden patches. The grid spans the image."""

    stored_as = "patch_mask"
    stays_beside_views = True

    def __init__(self, array: Array) -> None:
        self.array = read_only(array)

    @classmethod
    def checked(cls, value: Any) -> Self:
        mask = as_array("patch_mask", value)
        if mask.dtype.kind == "f" or mask.ndim != 2 or not np.isin(mask, (0, 1)).all():
            raise TypeError(
                f"patch_mask must be (rows, columns) of booleans, or 0 and 1, got {mask.shape} {mask.dtype}"
            )
        return cls(mask.astype(np.bool_))

    def __repr__(self) -> str:
        return str(self.array.shape)

    def moved(self, move: Move) -> "PatchMask":
        if move.can_cut:
            raise Refusal(
                "is a grid that would no longer span the image; draw the patch mask after any crop, pad or warp"
            )
        (a, b), (d, e) = move.jacobians().tolist()
        array = self.array.T if b else self.array
        return PatchMask(array[:: -1 if d + e < 0 else 1, :: -1 if a + b < 0 else 1])

    def gathered(self, gather: Gather) -> "PatchMask":
        raise Refusal("would stay while the transform moved pixels under it; draw the patch mask after the transform")

    def joined(self, other: Self, where: Array | None) -> "PatchMask":
        raise Refusal("belongs to one image; draw the patch mask after the join")

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> torch.Tensor:
        for row, geometry in enumerate(batch.geometries):
            if geometry and geometry.shape != batch.shape:
                problem = f"padding it to {batch.shape} would shift it against its patch mask"
                raise batch.error(row, problem, "give samples one size")
        batch.require_alike([f"shape {field.array.shape}" for field in fields], "draw them on one grid")
        return torch.from_numpy(np.stack([field.array for field in fields]))

    @classmethod
    def uncollate(cls, collated: torch.Tensor, row: int) -> "PatchMask":
        return PatchMask(to_numpy(collated[row]).copy())

    def to_arrays(self) -> dict[str, Any]:
        return {"patch_mask": self.array}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls.checked(arrays["patch_mask"])

    def draw(self, canvas: Canvas) -> None:
        canvas.hatch(self.array, "hidden patch")

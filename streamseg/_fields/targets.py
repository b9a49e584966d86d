"""What a model should predict for a whole sample, where one class does not say it."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from streamseg._fields.arrays import as_array, read_only
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Gather, Refusal
from streamseg._rendering.box import Box
from streamseg._rendering.moves import Move
from streamseg._typing import Array, Shape


class Targets(Field):
    """Numbers for a whole sample. Moves leave them, and `mixup`, `cutmix` and `mosaic` mix them by share or by area.

    A batch holds them as one float32 tensor, with the samples first.

    Args:
        array: One number, or an array of any shape. It is kept as float32.
        are_classes: It is (classes,), with 1 for each class that the sample has and 0 for the others.
            `folds(stratify=True)` and `balanced_weights` then go by those classes.
    """

    stored_as = "targets"
    stays_beside_views = True

    def __init__(self, array: ArrayLike, *, are_classes: bool = False) -> None:
        self.array, self.are_classes = read_only(as_array("targets", array).astype(np.float32)), bool(are_classes)
        if are_classes and self.array.ndim != 1:
            raise ValueError(f"targets that are classes must have shape (classes,), got {self.array.shape}")

    def __repr__(self) -> str:
        return f"Targets({np.array2string(self.array, threshold=12)})"

    def moved(self, move: Move) -> Self:
        return self

    def gathered(self, gather: Gather) -> Self:
        return self

    def joined(self, other: Self, where: Array | None) -> "Targets":
        return self.blended(other, 0.5 if where is None else float(where.mean()))

    def blended(self, other: Self, share: float) -> "Targets":
        return _mixed([self, other], [1 - share, share])

    @classmethod
    def assembled(cls, fields: Sequence[Self], boxes: Sequence[Box], shape: Shape, fill: tuple[float, ...]) -> Field:
        areas = [(bottom - top) * (right - left) for top, left, bottom, right in boxes]
        return _mixed(fields, areas) if any(areas) else fields[0]

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> torch.Tensor:
        batch.require_alike([f"shape {field.array.shape}" for field in fields], "give them one shape")
        return torch.from_numpy(np.stack([field.array for field in fields]))

    def to_arrays(self) -> dict[str, Any]:
        return {"array": self.array, "are_classes": self.are_classes}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(arrays["array"], are_classes=arrays["are_classes"])


def _mixed(fields: Sequence[Targets], shares: Sequence[float]) -> Targets:
    if len(shapes := {field.array.shape for field in fields}) > 1:
        raise Refusal(f"cannot be mixed, since the samples' have the shapes {sorted(shapes)}")
    return Targets(np.average([field.array for field in fields], 0, shares), are_classes=fields[0].are_classes)

"""What a model should predict for a whole sample, where one class does not say it."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import as_array, read_only, to_numpy
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Gather, Refusal
from streamseg._rendering.moves import Move

MOST_CLASSES = 1_000_000
_MOST_LISTED = 64
_MOST_SHOWN = 6


class Targets(Field):
    """Numbers for a whole sample. Moves leave them, and `mixup`, `cutmix` and `mosaic` mix them as they mix classes.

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

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> torch.Tensor:
        batch.require_alike([f"shape {field.array.shape}" for field in fields], "give them one shape")
        return torch.from_numpy(np.stack([field.array for field in fields]))

    @classmethod
    def uncollate(cls, collated: torch.Tensor, row: int) -> Self:
        return cls(to_numpy(collated[row]))

    def draw(self, canvas: Canvas) -> None:
        """A batch does not know which targets are classes, so there they are shown as numbers."""
        values, places = self.array.ravel(), np.flatnonzero(self.array)
        if self.are_classes:
            words = [canvas.legend.name(at) + f" {values[at]:.0%}" * bool(values[at] != 1) for at in places.tolist()]
        elif values.size <= _MOST_SHOWN:
            words = [f"{value:.3g}" for value in values]
        else:
            words = [f"[{at}]={values[at]:.3g}" for at in places[: _MOST_SHOWN + 1]]
        shown = words[:_MOST_SHOWN] + ["..."] * (len(words) > _MOST_SHOWN)
        canvas.facts.append(f"{canvas.name}: {', '.join(shown) or 'none'}")

    def to_arrays(self) -> dict[str, Any]:
        """Classes and a few numbers are plain values, which shards keep in their listing."""
        array = self.array
        if self.are_classes and array.size <= MOST_CLASSES and (array[classes := array.nonzero()[0]] == 1).all():
            return {"classes": classes.tolist(), "count": array.size}
        is_plain = 0 < array.size <= _MOST_LISTED and np.isfinite(array).all()
        return {"array": array.tolist() if is_plain else array, "are_classes": self.are_classes}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        if "classes" not in arrays:
            return cls(arrays["array"], are_classes=arrays["are_classes"])
        classes, count = arrays["classes"], arrays["count"]
        if count > MOST_CLASSES or not all(type(one) is int and 0 <= one < count for one in classes):
            raise ValueError(f"targets have the classes {classes!r:.60}, of {count}")
        array = np.zeros(count, np.float32)
        array[classes] = 1
        return cls(array, are_classes=True)


def mixed_targets(fields: Sequence[Any], shares: Sequence[float]) -> Targets:
    """Their mean, weighted by `shares`, which may be in any unit."""
    if len(shapes := {field.array.shape for field in fields}) > 1:
        raise Refusal(f"cannot be mixed, since the samples' have the shapes {sorted(shapes)}")
    array = np.average([field.array for field in fields], 0, shares) if any(shares) else fields[0].array
    return Targets(array, are_classes=fields[0].are_classes)

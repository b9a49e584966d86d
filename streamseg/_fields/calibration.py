"""Matrices that stay true while a sample's points and images move."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch

from streamseg._fields.arrays import read_only
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Gather, Refusal
from streamseg._rendering.moves import Move
from streamseg._rendering.moves.move import matrix_of
from streamseg._typing import Array

_SIDES = {"points": 4, "pixels": 3}


class Calibration(Field):
    """Float64 matrices: (..., 4, 4) that start from the "points", or (..., 3, 3) that end in the "pixels"."""

    stored_as = "calibration"

    def __init__(self, array: Array, follows: Literal["points", "pixels"]) -> None:
        self.array, self.follows = read_only(np.array(array, np.float64)), follows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Calibration({self.array.shape})"

    def moved(self, move: Move) -> "Calibration":
        if self.follows != "pixels":
            return self
        if (matrix := matrix_of([move])) is None:
            raise Refusal("would no longer hold after a perspective or a distortion; leave that step out")
        return Calibration(matrix @ self.array, self.follows)

    def gathered(self, gather: Gather) -> Self:
        if self.follows == "pixels":
            raise Refusal("cannot follow another library's transform; translate that with native=True")
        return self

    def moved_points(self, matrix: Array, rows: Array | None = None) -> "Calibration":
        if self.follows != "points" or rows is not None:
            return self
        return Calibration(self.array @ np.linalg.inv(matrix), self.follows)

    def joined(self, other: Self, where: Array | None) -> Self:
        """A partner's points enter this sample's frame. Its pixels would come from another camera."""
        if where is not None:
            raise Refusal("would not hold for a partner's pixels; remove it first")
        return self

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> torch.Tensor:
        batch.require_alike([field.array.shape for field in fields], "give the sources the same cameras")
        return torch.from_numpy(np.stack([field.array for field in fields]))

    def to_arrays(self) -> dict[str, Any]:
        return {"array": self.array, "follows": self.follows}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        field = cls(arrays["array"], arrays["follows"])
        if field.array.shape[-2:] != (_SIDES[field.follows],) * 2 or not np.isfinite(field.array).all():
            raise ValueError("a calibration is not finite, or has the wrong shape")
        return field

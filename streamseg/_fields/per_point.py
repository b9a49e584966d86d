"""A user's own values for each point."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from streamseg._arguments import flag, option
from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import read_only, to_numpy
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Gather, Refusal
from streamseg._rendering.boxes3d import scale_of
from streamseg._rendering.moves import Move
from streamseg._typing import Array


class PerPoint(Field):
    """An entry of `Sample.extras` with a row for each point, which follows every step that chooses or reorders points.

    In a batch the samples' rows lie one after another, as those of `batch.points.features` do.

    Args:
        array: (N, ...) numbers.
        vectors: It is (N, 3) floats along x, y and z, which are turned and mirrored with the cloud.
        scales: Whether `scale_points` multiplies the vectors too: True for scene flow and velocities, and False for
            directions. Unit vectors, such as normals, need neither.
    """

    stored_as = "per_point"

    def __init__(self, array: Any, vectors: bool = False, *, scales: bool | None = None) -> None:
        values = np.array(to_numpy(array), order="C")
        if values.dtype.kind not in "buif" or values.ndim == 0:
            raise TypeError(f"PerPoint takes an array of numbers with a row for each point, got {array!r:.60}")
        if flag("vectors", vectors) and (values.dtype.kind != "f" or values.shape[1:] != (3,)):
            raise ValueError(f"vectors=True takes (N, 3) floats, got {values.shape} {values.dtype}")
        if option("scales", scales, (None, True, False)) and not vectors:
            raise ValueError("scales=True needs vectors=True")
        self._array = read_only(values.astype(values.dtype.newbyteorder("="), copy=False))
        self._vectors, self._scales = vectors, scales

    @property
    def array(self) -> Array:
        """(N, ...), read-only."""
        return self._array

    @property
    def vectors(self) -> bool:
        return self._vectors

    @property
    def point_count(self) -> int:
        return len(self._array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"PerPoint({self._array.shape} {self._array.dtype}{', vectors' * self._vectors})"

    def _holding(self, array: Array) -> "PerPoint":
        return PerPoint(array, self._vectors, scales=self._scales)

    def moved(self, move: Move) -> Self:
        return self

    def gathered(self, gather: Gather) -> Self:
        return self

    def chosen_points(self, rows: Array) -> "PerPoint":
        return self._holding(self._array.take(rows, 0))

    def moved_points(self, matrix: Array, rows: Array | None = None) -> "PerPoint":
        if not self._vectors:
            return self
        if self._scales is None and abs(scale_of(matrix) - 1) > 1e-12:
            lengths = np.linalg.norm(self._array, axis=1)
            if ((np.abs(lengths - 1) > 0.05) & (lengths > 0)).any():
                raise Refusal(
                    "holds vectors that are not of unit length, so scaling the cloud may or may not stretch them; "
                    "give PerPoint scales=True for flow and velocities, or scales=False for directions"
                )
        moved, own = self._array.copy(), slice(None) if rows is None else rows
        moved[own] = moved[own] @ (matrix[:3, :3] if self._scales else matrix[:3, :3] / scale_of(matrix)).T
        return self._holding(moved)

    def joined(self, other: Self, where: Array | None) -> "PerPoint":
        if other.array.shape[1:] != self._array.shape[1:]:
            raise Refusal(f"has rows of shape {self._array.shape[1:]}, but the partner's has {other.array.shape[1:]}")
        return self._holding(np.concatenate([self._array, other.array]))

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> torch.Tensor:
        arrays = [field.array for field in fields]
        batch.require_alike([f"rows {array.shape[1:]} of {array.dtype}" for array in arrays], "give them one type")
        out = batch.allocate((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
        return torch.from_numpy(np.concatenate(arrays, out=out))

    @classmethod
    def uncollate(cls, collated: torch.Tensor, row: int) -> "PerPoint":
        """With all samples' rows. Like any field with more rows than the cloud, it is then cut to that sample's."""
        return PerPoint(collated)

    def to_arrays(self) -> dict[str, Any]:
        return {"array": self._array, "vectors": self._vectors, "scales": self._scales}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(**arrays)

    def draw(self, canvas: Canvas) -> None:
        if canvas.birds_eye is not None and self._array.size:
            canvas.add("", canvas.birds_eye.values(self._array.reshape(len(self._array), -1)))

    def sources(self) -> Sequence[Array]:
        return (self._array,)

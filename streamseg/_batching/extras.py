"""Batching users' own fields."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch

from streamseg._batching.memory import Allocate
from streamseg._structures.dense import Dense
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


def collate_extras(samples: Sequence[Sample], canvas: Shape | None, allocate: Allocate) -> dict[str, Any]:
    """Without a `canvas`, Dense fields are left out."""
    extras = {}
    for name in dict.fromkeys(name for sample in samples for name in sample._extras):
        if lacking := next((sample for sample in samples if name not in sample._extras), None):
            raise lacking._error(f"it lacks extras[{name!r}], which others in its batch have; give it one, or None")
        values = [sample._extras[name] for sample in samples]
        if not any(isinstance(value, Dense) for value in values):
            extras[name] = _collate_plain(values)
        elif canvas is not None:
            extras[name] = _collate_dense(name, samples, canvas, allocate)
    return extras


def _collate_dense(name: str, samples: Sequence[Sample], canvas: Shape, allocate: Allocate) -> torch.Tensor:
    first = next(value for sample in samples if isinstance(value := sample._extras[name], Dense))
    out = allocate((len(samples), *first.shape[2:], *canvas), first.array.dtype)
    for sample, target in zip(samples, out, strict=True):
        dense = sample._extras[name]
        if not isinstance(dense, Dense) or (dense.shape[2:], dense.array.dtype) != (first.shape[2:], out.dtype):
            raise sample._error(f"extras[{name!r}] is {dense!r:.80}, but {first!r} in its batch; give them one type")
        height, width = dense.shape[:2]
        target[..., :height, :width] = dense.array if dense.array.ndim == 2 else dense.array.transpose(2, 0, 1)
        target[..., height:, :] = target[..., :height, width:] = dense.fill
    return torch.from_numpy(out)


def _collate_plain(values: list[Any]) -> Any:
    if all(isinstance(value, Number | np.bool_) for value in values):
        stacked = np.array(values)
        if stacked.dtype.kind in "buifc":
            return torch.from_numpy(stacked)
    elif all(isinstance(v, torch.Tensor) or (isinstance(v, np.ndarray) and v.dtype.kind in "buifc") for v in values):
        tensors = [
            v if isinstance(v, torch.Tensor) else torch.from_numpy(v.astype(v.dtype.newbyteorder("="))) for v in values
        ]
        return torch.stack(tensors) if len({tensor.shape for tensor in tensors}) == 1 else tensors
    return values

"""Taking in users' arrays."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from streamseg._typing import Array


def as_array(name: str, value: Any) -> Array:
    """A C-contiguous array in native byte order that the user can no longer change."""
    if isinstance(value, torch.Tensor):
        raise TypeError(f"{name} must be a NumPy array with rows first, got a tensor; use .numpy(), channels last")
    array = np.asarray(value)
    if array.dtype.kind not in "buif" or array.itemsize > 8:
        raise TypeError(f"{name} must be an array of numbers, got {type(value).__name__} of {array.dtype}")
    if array.size == 0:
        raise ValueError(f"{name} must not be empty, got shape {array.shape}")
    owner = array.base if isinstance(array.base, np.ndarray) else array
    can_change = array.flags.writeable or owner.flags.writeable
    return np.array(array, array.dtype.newbyteorder("="), order="C", copy=True if can_change else None)


def as_image(name: str, value: Any) -> Array:
    """(H, W, C), in a type that the renderer takes."""
    array = as_array(name, value)
    if array.ndim not in (2, 3):
        raise ValueError(f"{name} must have shape (height, width, channels) or (height, width), got {array.shape}")
    if array.dtype == np.bool_:
        raise TypeError(f"{name} must hold numbers, got booleans; convert them with .astype(np.uint8)")
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    return array if array.ndim == 3 else array[..., None]


def as_label_map(value: Any, ignore_index: int) -> Array:
    """(H, W) integers, widened if their type cannot hold `ignore_index`."""
    array = as_array("semantic", value)
    if array.ndim != 2:
        raise ValueError(f"semantic must have shape (height, width), got {array.shape}")
    if array.dtype.kind == "f":
        raise TypeError(f"semantic must hold integer class ids, got {array.dtype}")
    array = array.astype(np.uint8) if array.dtype == np.bool_ else array
    return array if can_hold(array.dtype, ignore_index) else array.astype(np.int64 if array.itemsize > 2 else np.int32)


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def to_numpy(values: Any) -> Array:
    """A tensor on any device, or an array, as an array."""
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


@lru_cache(maxsize=256)
def can_hold(dtype: np.dtype[Any], value: float) -> bool:
    if dtype.kind == "f":
        return True
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= value <= high and value == int(value)

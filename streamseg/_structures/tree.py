"""Reaching every tensor in whatever a user's function returns."""

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch import Tensor

from streamseg._fields.instances import Instances, with_tensors
from streamseg._fields.nested_tensor import NestedTensor


def fitted(tensor: Tensor, device: torch.device) -> Tensor:
    """In a type that `device` has."""
    return tensor.float() if device.type == "mps" and tensor.dtype == torch.float64 else tensor


def map_tensors(value: Any, convert: Callable[[Any], Any], also: str | None = None) -> Any:
    """A copy of `value` with `convert` applied to each tensor in its containers, and to objects with method `also`."""
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, NestedTensor):
        return type(value)(convert(value.tensors), None if value.mask is None else convert(value.mask))
    if isinstance(value, Instances):
        return with_tensors(value, convert)
    if hasattr(type(value), "map_tensors"):
        return value.map_tensors(convert, also)
    if isinstance(value, MutableMapping):
        # A shallow copy of a mapping that wraps a dict could share it, so only dicts are copied that way.
        items = {name: map_tensors(item, convert, also) for name, item in value.items()}
        new: Any = copy.copy(value) if isinstance(value, dict) or hasattr(value, "__copy__") else {}
        for name, item in items.items():
            new[name] = item
        return new
    if isinstance(value, list | tuple):
        parts = [map_tensors(item, convert, also) for item in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        new = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(new, field.name, map_tensors(getattr(value, field.name), convert, also))
        return new
    return convert(value) if also and hasattr(type(value), also) else value

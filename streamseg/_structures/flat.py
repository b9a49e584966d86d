"""Samples and plain values as JSON followed by raw arrays. Unlike a pickle, reading it runs no code."""

import json
import struct
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from streamseg._formats.paged import Paged
from streamseg._rendering.masks import Outline
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._structures.dense import Dense
from streamseg._structures.instances import Instances
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_OWN_LAYERS = ("streamseg._structures.", "streamseg._rendering.")


def flatten(value: Any) -> list[Any]:
    """Buffers that, joined, `unflatten` reads. Raises TypeError for a value that is no plain data."""
    writer = _Writer()
    tree = writer.node(value)
    head = json.dumps([tree, [[array.dtype.str, array.shape] for array in writer.arrays]]).encode()
    parts: list[Any] = [(_LENGTH.pack(len(head)) + head).ljust(_aligned(_LENGTH.size + len(head)))]
    for array in writer.arrays:
        parts += [array.reshape(-1).view(np.uint8).data, bytes(_aligned(array.nbytes) - array.nbytes)]
    return parts


def unflatten(data: bytes | memoryview) -> Any:
    """Its arrays are read-only views of `data`."""
    at = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    tree, layouts = json.loads(bytes(data[_LENGTH.size : at]))
    arrays = []
    for dtype, shape in layouts:
        arrays.append(np.ndarray(shape, _plain_type(np.dtype(dtype)), data, at := _aligned(at)))
        at += arrays[-1].nbytes
    return _value(tree, arrays)


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def _plain_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "buifcSUmM":
        raise TypeError(f"an array of {dtype} cannot be stored")
    return dtype


class _Writer:
    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, tuple[int, Array]] = {}

    def node(self, value: Any) -> Any:
        """A JSON scalar, or a list that starts with the value's kind."""
        value = np.asarray(value) if isinstance(value, Paged) else value
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | np.generic):
            return ["array" if isinstance(value, np.ndarray) else "scalar", self._number(np.asarray(value))]
        if kind is bytes:
            return ["bytes", self._number(np.frombuffer(value, np.uint8))]
        if isinstance(value, torch.Tensor):
            return ["tensor", self._number(value.numpy(force=True))]
        if kind in _CONTAINERS.values():
            return [kind.__name__, *map(self.node, value)]
        if isinstance(value, Mapping):
            return ["dict", *(self.node(part) for item in value.items() for part in item)]
        name, parts = _taken_apart(value)
        return [name, *map(self.node, parts)]

    def _number(self, array: Array) -> int:
        if id(array) not in self._numbers:  # a label and its original are often one array
            self._numbers[id(array)] = len(self.arrays), array
            self.arrays.append(np.asarray(array, _plain_type(array.dtype), order="C"))
        return self._numbers[id(array)][0]


def _taken_apart(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if isinstance(value, SmoothRaster):
        return "smooth", [value.array()]
    if isinstance(value, NearestRaster):
        return "nearest", [value.array(), value.fill]
    if isinstance(value, Dense):
        return "dense", [value.array, value.interpolation, value.fill]
    if isinstance(value, Outline):
        return "outline", [value._form]
    if kind is Sample:
        return "sample", [vars(value)]
    if kind.__module__.startswith(_OWN_LAYERS) and isinstance(value, Instances | tuple):
        return f"{kind.__module__}:{kind.__name__}", value.__reduce__()[1] if isinstance(value, Instances) else value
    raise TypeError(f"a {kind.__name__} cannot be cached; use numbers, text, arrays, tensors, lists or dicts")


_BUILDERS: dict[str, Any] = {"smooth": SmoothRaster, "nearest": NearestRaster, "dense": Dense, "outline": Outline}


def _value(node: Any, arrays: list[Array]) -> Any:
    if not isinstance(node, list):
        return node
    name = node[0]
    if name in ("array", "scalar", "bytes", "tensor"):
        array = arrays[node[1]]
        if name == "tensor":
            return torch.from_numpy(array.copy())
        return array if name == "array" else array[()] if name == "scalar" else array.tobytes()
    parts = [_value(part, arrays) for part in node[1:]]
    if name in _CONTAINERS:
        return _CONTAINERS[name](parts)
    if name == "dict":
        return dict(zip(parts[::2], parts[1::2], strict=True))
    if name == "sample":
        return Sample._of(**parts[0])
    if name in _BUILDERS:
        return _BUILDERS[name](*parts)
    module, _, own_name = name.partition(":")
    kind: Any = getattr(sys.modules.get(module), own_name, None) if module.startswith(_OWN_LAYERS) else None
    if not (isinstance(kind, type) and issubclass(kind, Instances | tuple)):
        raise ValueError(f"{name!r:.80} is no stored type")
    return kind._of(*parts) if issubclass(kind, Instances) else kind(*parts)

"""Samples and plain values as JSON followed by raw arrays. Unlike a pickle, reading it runs no code."""

import json
import struct
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import torch

from streamseg._fields.field import KINDS, Field, stored
from streamseg._fields.instances import Instances, Instances3d, objects_of, viewed
from streamseg._fields.objects import Objects
from streamseg._formats.geotiff import Ground, Place
from streamseg._formats.paged import Paged
from streamseg._rendering.box import Box
from streamseg._rendering.geometry import Geometry, Voids
from streamseg._rendering.moves import moves_from_plain, moves_to_plain
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._structures.tile import Tile, TileGrid
from streamseg._typing import Array

_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_RECORDS: dict[type, str] = {Box: "box", Tile: "tile", TileGrid: "tile grid"}
_RECORDS |= {Voids: "voids", Ground: "ground", Place: "place"}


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
    if isinstance(value, Field):
        return "field", stored(value)
    if isinstance(value, Instances):
        return "instances", [isinstance(value, Instances3d), objects_of(value).to_arrays()]
    if kind is Sample:
        return "sample 2", [{name: part for name, part in vars(value).items() if name != "classes"}]
    if kind is Identity:
        return "identity", msgspec.structs.astuple(value)
    if kind is Geometry:
        return "geometry", value.settled()._replace(moves=moves_to_plain(value.moves))
    if kind in _RECORDS:
        return _RECORDS[kind], value
    raise TypeError(f"a {kind.__name__} cannot be cached; use numbers, text, arrays, tensors, lists, dicts or fields")


def _instances(is_3d: bool, arrays: dict[str, Any]) -> Instances:
    return viewed(Instances3d if is_3d else Instances, Objects.from_arrays(arrays, (7, 9) if is_3d else (4,)))


def _sample(state: dict[str, Any]) -> Sample:
    vars(sample := object.__new__(Sample)).update(state)
    return sample


_BUILDERS: dict[str, Any] = {name: kind for kind, name in _RECORDS.items()} | {
    "field": lambda name, arrays: KINDS.named(name).from_arrays(arrays),
    "instances": _instances,
    "sample 2": _sample,
    "identity": Identity,
    "geometry": lambda *parts: Geometry(*parts)._replace(moves=moves_from_plain(parts[3])),
}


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
    if name not in _BUILDERS:
        raise ValueError(f"{name!r:.80} is no stored type")
    return _BUILDERS[name](*parts)

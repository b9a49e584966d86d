"""A digest of a value, or of what a function computes, that is the same in every process."""

import hashlib
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from streamseg._formats.labels import LabelCoding
from streamseg._storage.disk_cache import DiskCache

_SCALARS = frozenset({type(None), bool, int, float, complex, str, range, type(...)})
_INSTALLED = tuple(os.path.realpath(sysconfig.get_path(name)) + os.sep for name in ("stdlib", "purelib", "platlib"))


def fingerprint(value: Any) -> str:
    """Your own functions count with their code and all that they name; a library's, with its name and version."""
    return _Walk().digest(value)


class _Walk:
    def __init__(self) -> None:
        self._known: dict[int, tuple[str, Any]] = {}  # with the value, so that its id is not used again

    def digest(self, value: Any) -> str:
        if type(value) in _SCALARS:
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = "cycle", value
            hasher = hashlib.sha256(type(value).__qualname__.encode())
            if isinstance(value, bytes | bytearray):
                hasher.update(value)
            elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
                hasher.update(f"{value.dtype}{value.shape}".encode())
                hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            else:
                hasher.update("\0".join(map(self.digest, self._parts(value))).encode(errors="surrogatepass"))
            self._known[id(value)] = hasher.hexdigest(), value
        return self._known[id(value)][0]

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, tuple | list):
            return [*value, *_beside_items(value)]
        if isinstance(value, set | frozenset):
            return sorted(_Walk().digest(item) for item in value)
        if isinstance(value, Mapping) and value is not os.environ:
            return [part for item in value.items() for part in item] + _beside_items(value)
        if isinstance(value, torch.Tensor):
            return (
                str(value.dtype),
                tuple(value.shape),
                value.detach().reshape(-1).contiguous().view(torch.uint8).numpy(force=True),
            )
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if isinstance(value, ModuleType):
            return value.__name__, _library_version(value.__name__)
        if isinstance(value, type):
            return _class_parts(value)
        if isinstance(value, DiskCache):
            return ()  # where results are kept does not change them
        if isinstance(value, LabelCoding):
            return value.to_json().items()  # without its tables, which are filled on first use
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        return _object_parts(value)


def _beside_items(container: Any) -> list[Any]:
    """A table of classes may answer for those that it does not list."""
    if isinstance(container, defaultdict):
        return [type(container), container.default_factory]
    return (
        [] if _library_version(type(container).__module__) else [type(container), getattr(container, "__dict__", None)]
    )


def _object_parts(value: Any) -> list[Any]:
    try:
        reduced = () if value is os.environ else value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or the like, which holds no settings
        return [type(value)]
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__wrapped__", None)]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in reduced)]


def _function_parts(function: FunctionType) -> list[Any]:
    cells = [cell for cell in function.__closure__ or () if "empty" not in repr(cell)[:32]]
    parts = [function.__defaults__, function.__kwdefaults__, *(cell.cell_contents for cell in cells)]
    if version := _library_version(function.__globals__.get("__name__", "")):
        return [function.__module__, function.__qualname__, version, *(parts if cells else ())]
    names = sorted(names_in(function.__code__))
    for name in filter(function.__globals__.__contains__, names):
        parts += [name, named := function.__globals__[name]]
        if isinstance(named, ModuleType) and not _library_version(named.__name__):
            parts += [vars(named)[inner] for inner in names if inner in vars(named)]
    return [function.__code__, *parts]


def _class_parts(kind: type) -> list[Any]:
    if version := _library_version(kind.__module__):
        return [kind.__module__, kind.__qualname__, version]
    own = [
        item
        for item in vars(kind).items()
        if isinstance(item[1], FunctionType) or not item[0].startswith(("__", "_abc"))
    ]
    return [kind.__qualname__, kind.__bases__, own]


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that it and its inner functions name."""
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


@cache
def _library_version(module: str) -> str | None:
    """None for the user's own code."""
    name = module.partition(".")[0]
    package = sys.modules.get(name)
    file = getattr(package, "__file__", None) or ""
    if (
        name in sys.stdlib_module_names
        or name == "streamseg"
        or (name != "__main__" and os.path.realpath(file).startswith(_INSTALLED))
    ):
        return str(getattr(package, "__version__", "installed"))
    return None

"""Random generators that users' functions keep, of which each worker process gets a copy."""

import gc
import random
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from streamseg._loading.jobs import Task

_MOST_PARTS = 1000
"""What holds more is data and no transform. Going through it would copy a forked parent's memory."""
_NOT_USERS = {*sys.stdlib_module_names, "torch", "numpy", "numba", "streamseg"}


def reseed(tasks: list[Task], seed: int | None = None) -> None:
    """Seed anew each generator that their user code leads to, so that no two workers make the same draws."""
    seeds, seen = random.Random(seed), {}
    waiting: list[Any] = [task for task in tasks if task.has_user_code or task.after.steps]
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)], kind = value, type(value)  # isinstance would wake a lazy proxy
        if issubclass(kind, random.Random):
            value.seed(seeds.getrandbits(63))
        elif issubclass(kind, torch.Generator):
            value.manual_seed(seeds.getrandbits(63))
        elif issubclass(kind, np.random.BitGenerator):
            value.state = kind(seeds.getrandbits(63)).state
        elif kind is FunctionType:
            waiting += value.__closure__, value.__defaults__, value.__kwdefaults__
            waiting += _named(value.__globals__, sorted(set(_names(value.__code__)))) if _is_users(value) else ()
        elif issubclass(kind, type):
            waiting += (*vars(value).values(), *value.__bases__) if _is_users(value) else ()
        elif not issubclass(kind, ModuleType) and not (kind in (list, tuple, dict, set) and len(value) > _MOST_PARTS):
            waiting += gc.get_referents(value)


def _is_users(value: FunctionType | type) -> bool:
    return str(value.__module__).partition(".")[0] not in _NOT_USERS


def _named(space: dict[str, Any], names: list[str]) -> Iterator[Any]:
    for name in filter(space.__contains__, names):
        yield (value := space[name])
        if type(value) is ModuleType and value.__name__.partition(".")[0] not in _NOT_USERS:
            yield from map(vars(value).get, names)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()

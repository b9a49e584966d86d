"""Random generators that users' functions keep. Each worker process gets a copy, and a cache would freeze them."""

import gc
import random
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from streamseg._steps.fingerprint import names_in

_MOST_PARTS = 1000
"""What holds more is data and no transform. Going through it would copy a forked parent's memory."""
_NOT_USERS = {*sys.stdlib_module_names, "torch", "numpy", "numba", "streamseg"}


_MAKERS = frozenset(
    {"default_rng", "Generator", "RandomState", "Random", "SystemRandom", "urandom", "secrets", "uuid4"}
)


def reseed(roots: Iterable[Any], seed: int | None = None) -> None:
    """Seed anew each generator that `roots` lead to, so that no two workers make the same draws."""
    seeds = random.Random(seed)
    for generator in random_sources(roots)[0]:
        if isinstance(generator, random.Random):
            generator.seed(seeds.getrandbits(63))
        elif isinstance(generator, torch.Generator):
            generator.manual_seed(seeds.getrandbits(63))
        else:
            generator.state = type(generator)(seeds.getrandbits(63)).state


def random_sources(roots: Iterable[Any]) -> tuple[list[Any], bool]:
    """The generators that `roots` lead to, and whether a user's function among them names a way to make a new one."""
    waiting, seen, generators, makes_its_own = list(roots), {}, [], False
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)], kind = value, type(value)  # isinstance would wake a lazy proxy
        if issubclass(kind, random.Random | torch.Generator | np.random.BitGenerator):
            generators.append(value)
        elif kind is FunctionType:
            waiting += value.__closure__, value.__defaults__, value.__kwdefaults__
            names = names_in(value.__code__) if _is_users(value) else set()
            waiting += _named(value.__globals__, sorted(names))
            makes_its_own |= bool(names & _MAKERS)
        elif issubclass(kind, type):
            waiting += (*vars(value).values(), *value.__bases__) if _is_users(value) else ()
        elif not issubclass(kind, ModuleType) and not (kind in (list, tuple, dict, set) and len(value) > _MOST_PARTS):
            waiting += gc.get_referents(value)
    return generators, makes_its_own


def _is_users(value: FunctionType | type) -> bool:
    return str(value.__module__).partition(".")[0] not in _NOT_USERS


def _named(space: dict[str, Any], names: list[str]) -> Iterator[Any]:
    for name in filter(space.__contains__, names):
        yield (value := space[name])
        if type(value) is ModuleType and value.__name__.partition(".")[0] not in _NOT_USERS:
            yield from map(vars(value).get, names)

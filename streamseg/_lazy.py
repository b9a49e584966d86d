"""Importing and compiling on first use, so that a program pays only for what its pipes need.

A module defers imports by writing them under `if TYPE_CHECKING:`, with an `else:` that calls a function from here.
Type checkers and editors read that block, and so do we, so no second list can fall behind it.
"""

import dis
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import pairwise
from pkgutil import iter_modules
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from streamseg._collector import collector_paused

if hasattr(os, "register_at_fork"):
    # A child forked while another thread imports or compiles would wait for that thread forever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@contextmanager
def first_use() -> Iterator[None]:
    """A fork waits until this block ends, and so inherits neither half a module nor the collector's pause."""
    with global_compiler_lock, collector_paused():
        yield


class Deferred:
    """Stands for what `from module import name` gives, or for one of its attributes."""

    def __init__(self, module: str, *names: str) -> None:
        self._module, self._names = module, names

    def __getattr__(self, name: str) -> "Deferred":
        if name.startswith("_"):
            raise AttributeError(name)
        return Deferred(self._module, *self._names, name)

    def load(self) -> Any:
        with first_use():
            value = __import__(self._module, fromlist=self._names[:1])
        for name in self._names:
            value = getattr(value, name)
        return value


def deferred_imports(module: str) -> dict[str, Deferred]:
    """The names that a running module's `from` imports have not bound. Its bytecode is read, as it may lack source."""
    namespace, deferred = vars(sys.modules[module]), {}
    code = namespace["__spec__"].loader.get_code(module)
    steps = [step for step in dis.get_instructions(code) if step.opname in ("IMPORT_NAME", "IMPORT_FROM", "STORE_NAME")]
    for step, following in pairwise(steps):
        if step.opname == "IMPORT_NAME":
            origin = step.argval
        elif step.opname == "IMPORT_FROM" and following.argval not in namespace:
            deferred[following.argval] = Deferred(origin, step.argval)
    return deferred


def deferred_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`."""
    namespace, deferred = vars(sys.modules[package]), deferred_imports(package)

    def get(name: str) -> Any:
        if name not in deferred:
            raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=sys.modules[package])
        return namespace.setdefault(name, deferred[name].load())

    return get, lambda: sorted({name for name in namespace if name.startswith("_")} | {*namespace["__all__"]})


def import_all(package: str) -> None:
    """Each module of a package."""
    with first_use():
        for module in iter_modules(import_module(package).__path__):
            import_module(f"{package}.{module.name}")

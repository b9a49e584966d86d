"""Functions that can pause around their kernels, so that a batch's files are decoded side by side.

A kernel evicts Python's code and data from the CPU's cache, and Python then runs at half its speed or less. When the
samples take turns, each stretch of Python runs for all of them before the next kernel does.
"""

from collections.abc import Callable, Generator
from functools import wraps
from types import MethodType
from typing import Any, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Phases: TypeAlias = Generator[None, None, T]
"""Work that yields before and after each long kernel, and returns its result."""

_phases_of: dict[Callable[..., Any], Callable[..., Phases[Any]]] = {}


def phased(phases: Callable[P, Phases[T]]) -> Callable[P, T]:
    """Make an ordinary function, which never pauses unless it is called through `in_phases`."""

    @wraps(phases)
    def at_once(*arguments: P.args, **keywords: P.kwargs) -> T:
        work = phases(*arguments, **keywords)
        try:
            while True:
                next(work)
        except StopIteration as end:
            result: T = end.value
            return result

    _phases_of[at_once] = phases
    return at_once


def in_phases(function: Callable[..., T], *arguments: Any) -> Phases[T]:
    """A call of any function or method, for `yield from`. One that is not `phased` has a single phase."""
    if type(function) is MethodType:
        function, arguments = function.__func__, (function.__self__, *arguments)
    phases = _phases_of.get(function)
    return _one_phase(function, arguments) if phases is None else phases(*arguments)


def _one_phase(function: Callable[..., T], arguments: tuple[Any, ...]) -> Phases[T]:
    yield from ()
    return function(*arguments)

"""Functions that can pause around their kernels, so that a batch's files are decoded side by side.

A kernel evicts Python's code and data from the CPU's cache, and Python then runs at half its speed or less. When the
samples take turns, each stretch of Python runs for all of them before the next kernel does.
"""

from collections.abc import Callable, Generator
from functools import partial, wraps
from types import MethodType
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Phases: TypeAlias = Generator[None, None, T]
"""Work that yields before and after each long kernel, and returns its result."""


class _Known(dict[Callable[..., Any], Callable[..., Phases[Any]]]):
    """The generator function behind each `phased` one."""

    def __missing__(self, function: Callable[..., Any]) -> Callable[..., Phases[Any]]:
        if type(function) is MethodType and function.__func__ in self:
            return MethodType(self[function.__func__], function.__self__)
        return partial(_one_phase, function)


class _PhasesOf(Protocol):
    def __call__(self, function: Callable[P, T], /) -> Callable[P, Phases[T]]: ...


_known = _Known()
phases_of: _PhasesOf = _known.__getitem__
"""Any function or method, for `yield from`. One that is not `phased` has a single phase."""


def phased(phases: Callable[P, Phases[T]]) -> Callable[P, T]:
    """Make an ordinary function, which never pauses unless it is called through `phases_of`."""

    @wraps(phases)
    def at_once(*arguments: P.args, **keywords: P.kwargs) -> T:
        work = phases(*arguments, **keywords)
        try:
            while True:
                next(work)
        except StopIteration as end:
            result: T = end.value
            return result

    _known[at_once] = phases
    return at_once


def _one_phase(function: Callable[..., T], *arguments: Any, **keywords: Any) -> Phases[T]:
    yield from ()
    return function(*arguments, **keywords)

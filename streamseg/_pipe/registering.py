"""Giving every pipe a user's method."""

import inspect
import keyword
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from streamseg._arguments import function
from streamseg._pipe.custom import add_method
from streamseg._pipe.datapipe import is_torchs_own
from streamseg._pipe.pipe import Pipe

F = TypeVar("F", bound=Callable[..., Any])


def functional_pipe(name: str) -> Callable[[F], F]:
    """A decorator that gives every pipe the method `name`. Registering it again replaces it, as a notebook needs.

    The method's arguments follow the first of what is decorated, which is one of:

    - a function from a pipe to a pipe, as for `apply`;
    - a generator function over the items, as for `through`;
    - a DataPipe class, or any iterable class, whose first argument is its source. It is made anew for each pass.

    Raises:
        ValueError: Pipes have a built-in method of that name, ours or torch's.
    """
    if not isinstance(name, str):
        raise TypeError('functional_pipe takes the method\'s name, as in @ss.functional_pipe("cut_out")')
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise ValueError(f"name must be a Python name that starts with a letter, got {name!r}")
    if hasattr(Pipe, name) or is_torchs_own(name):
        raise ValueError(f"{name} is a built-in method, and is never replaced; choose another name")

    def register(target: F) -> F:
        function("functional_pipe", target)
        if inspect.isclass(target) and not issubclass(target, Iterable):
            raise TypeError(f"{target.__name__} has no __iter__; for work on single samples, register a function")
        add_method(name, target)
        return target

    return register

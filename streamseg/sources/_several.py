"""A glob for a source whose folder is a whole data set, with its own lists and classes."""

import inspect
import os
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from streamseg._pipe.combining import concat
from streamseg._pipe.pipe import Pipe
from streamseg._storage import absolute
from streamseg._storage.folders import Matched
from streamseg._storage.globs import folder_or_glob, is_glob
from streamseg._structures.sample import Sample

P = ParamSpec("P")


def for_each_match(source: Callable[P, Pipe[Sample]]) -> Callable[P, Pipe[Sample]]:
    """If its first argument is a glob, it is called for each match, and the pipes are joined under their paths."""
    signature = inspect.signature(source)
    first = next(iter(signature.parameters))

    @wraps(source)
    def joining(*args: P.args, **kwargs: P.kwargs) -> Pipe[Sample]:
        path: Any = args[0] if args else kwargs.get(first)
        if path is None or not is_glob(absolute(path)) or not isinstance(found := folder_or_glob(path), Matched):
            return source(*args, **kwargs)
        bound, pipes = signature.bind(*args, **kwargs), {}
        for match in found.folders | found.files:
            bound.arguments[first] = os.path.join(found, match)
            pipes[match] = source(*bound.args, **bound.kwargs)
        return _joined(pipes)

    joining.__kwdefaults__ = source.__kwdefaults__  # type: ignore[attr-defined]
    return joining


def _joined(pipes: dict[str, Pipe[Sample]]) -> Pipe[Sample]:
    """A pipe's name can hold no slash, so each level of the paths is a join."""
    if "" in pipes:
        return pipes[""]
    levels: dict[str, dict[str, Pipe[Sample]]] = defaultdict(dict)
    for path, pipe in pipes.items():
        top, _, rest = path.partition("/")
        levels[top][rest] = pipe
    return concat({top: _joined(inner) for top, inner in levels.items()})

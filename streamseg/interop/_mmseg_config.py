"""Reading OpenMMLab's `dict(type=..., ...)` entries, with errors that say where the fault is."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from streamseg._arguments import integer
from streamseg._errors import DataError, printable
from streamseg._pipe.pipe import Pipe
from streamseg._structures.sample import Sample

T = TypeVar("T")
Config = Mapping[str, Any]

LOCAL_FILES: tuple[Any, ...] = (None, {}, {"backend": "disk"}, {"backend": "local"})


Samples = Pipe[Sample]


class Context(NamedTuple):
    """What an entry's meaning depends on."""

    version: str
    ignore_index: int
    earlier: tuple[str, ...] = ()
    """The types of the entries before it."""
    view: tuple[tuple[int, int] | float, str | None] | None = None
    """Inside MultiScaleFlipAug: the size or the ratio, and the flip, which beat any draw."""


def type_of(config: Any) -> str:
    """The name without a scope such as "mmseg.". Newer configs give the class itself."""
    if not isinstance(config, Mapping) or "type" not in config:
        raise TypeError(f"expected a dict with a 'type', got {config!r:.80}")
    return name_of(config["type"])


def name_of(kind: Any) -> str:
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2]


def call_with(translate: Callable[..., T], config: Config, *leading: Any) -> T:
    """Pass the entry's arguments to `translate`, whose signature lists those that can be honoured."""
    arguments = {name: value for name, value in config.items() if name not in ("type", "_scope_")}
    signature = inspect.signature(translate)
    for name, value in arguments.items():
        try:
            signature.bind_partial(*leading, **{name: value})
        except TypeError:
            raise ValueError(f"cannot honour the argument {name!r}") from None
    try:
        signature.bind(*leading, **arguments)
    except TypeError as error:
        raise ValueError(error) from None
    return translate(*leading, **arguments)


def only(name: str, value: Any, *honoured: Any, fix: str = "") -> None:
    if value not in honoured:
        raise ValueError(
            f"cannot honour {name}={value!r:.80}, only {' or '.join(map(repr, honoured))}" + (fix and f"; {fix}")
        )


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put `place` before the message of a wrong argument."""
    try:
        yield
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(printable(f"{place}: {error}")) from None


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def as_pair(name: str, value: Any) -> tuple[int, int]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise TypeError(f"{name} must be a pair of integers, got {value!r}")
    return integer(name, value[0], 1), integer(name, value[1], 1)


def as_pairs(name: str, value: Any) -> list[tuple[int, int]]:
    """One pair or several. A config that went through JSON or YAML has lists for tuples."""
    is_several = isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple)
    return [as_pair(name, one) for one in (value if is_several else [value])]


def require_first_of_its_kind(name: str, context: Context) -> None:
    if name in context.earlier:
        raise ValueError(f"cannot honour a second {name}: in 0.x it repeats the first one's draw, whatever it is given")

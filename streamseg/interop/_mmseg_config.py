"""Reading OpenMMLab's `dict(type=..., ...)` entries, with errors that say where the fault is."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from streamseg._errors import DataError, printable

T = TypeVar("T")
Config = Mapping[str, Any]

LOCAL_FILES: tuple[Any, ...] = (None, {}, {"backend": "disk"}, {"backend": "local"})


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

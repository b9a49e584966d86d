"""Checks on users' arguments. Each returns the value in its plain Python form."""

import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


def integer(name: str, value: object, least: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if least is not None and int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (math.isfinite(value) and least <= float(value) <= most):
        raise ValueError(f"{name} must be a finite number from {least} to {most}, got {value}")
    return float(value)


def positive(name: str, value: object) -> float:
    result = number(name, value)
    if result <= 0:
        raise ValueError(f"{name} must be above 0, got {value}")
    return result


def probability(name: str, value: object) -> float:
    return number(name, value, 0, 1)


def numbers(name: str, value: Any) -> tuple[float, ...]:
    """One number or several, such as a value per channel."""
    items = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(items, str) or not isinstance(items, Iterable):
        items = [items]
    result = tuple(number(name, item) for item in items)
    if not result:
        raise ValueError(f"{name} must hold at least one number")
    return result


def interval(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (lowest, highest), got {value!r}")
    low, high = (number(name, end, least, most) for end in value)
    if low > high:
        raise ValueError(f"{name} must be a pair (lowest, highest), got {value!r}")
    return low, high


def integer_interval(name: str, value: object, least: int) -> tuple[int, int]:
    """An integer, or a pair (lowest, highest) with both ends included."""
    ends = value if isinstance(value, tuple | list) else (value, value)
    interval(name, ends)
    return integer(name, ends[0], least), integer(name, ends[1], least)


def ordered_names(name: str, value: Any) -> tuple[str, ...]:
    """Names whose places matter. A set's order differs between processes, and a dict's values would be ignored."""
    is_ordered = isinstance(value, Collection) and not isinstance(value, str | set | frozenset | Mapping)
    if not is_ordered or not all(isinstance(item, str) for item in value):
        raise TypeError(f"{name} must be a list of names, got {value!r:.60}")
    if len(value) == 0:
        raise ValueError(f"{name} must hold at least one name")
    return tuple(value)


def option(name: str, value: T, options: Collection[Any]) -> T:
    if value not in tuple(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return value


def function(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} takes a function, got {value!r}")
    return value


def pipe_function(name: str, value: T) -> T:
    """Another library's transform can be called too, but would fail on a pipe with an error of its own."""
    if (library := type(value).__module__.partition(".")[0]) in ("albumentations", "torchvision"):
        raise TypeError(f"{name} takes a function of a pipe; wrap this transform in ss.interop.from_{library}(...)")
    return function(name, value)

"""Waiting in short sleeps, since a Ctrl-C that comes just before a wait begins is noticed only when that ends."""

import math
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")
SECONDS_ASLEEP = 0.5


def is_done_within(future: Future[Any], seconds: float = math.inf) -> bool:
    end = monotonic() + seconds
    while not future.done():
        if (left := end - monotonic()) <= 0:
            return False
        with suppress(TimeoutError):
            future.exception(min(left, SECONDS_ASLEEP))
    return True


def result_of(future: Future[T]) -> T:
    try:
        is_done_within(future)
        return future.result()
    finally:
        del future  # an error's traceback holds this frame

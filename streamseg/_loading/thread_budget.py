"""One thread for each worker, without touching the user's own settings."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController


@cache
def openmp_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep torch calls in this thread from starting a team of their own.

    `torch.set_num_threads` would change the setting for later threads too; OpenMP's own is per thread.
    A loader without workers must compute as a worker would, so it gets the same limit, and no autocast.
    """
    torch.get_num_threads()  # torch sets a thread's count on first use, which would undo ours
    before = [(library, library.get_num_threads()) for library in openmp_libraries()]
    for library, _ in before:
        library.set_num_threads(1)
    try:
        with torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext():
            yield
    finally:
        for library, count in before:
            library.set_num_threads(count)

"""How kernels are compiled: for this CPU, without the GIL, cached on disk.

Multiplications and additions never fuse. The compiler would fuse them differently in each copy of a loop,
and a pixel's last bit would then depend on the output's type or on an array's address.
"""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock

from streamseg._collector import collector_paused

F = TypeVar("F", bound=Callable[..., Any])

# Numba's cache watches only a kernel's own file. Naming entries after all of them catches changed helpers too.
_SOURCES_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for this lock forever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def _without_collections(dispatcher: Any) -> Any:
    """Numba's `compile` also loads from the cache. Holding its lock keeps a fork from inheriting the pause."""
    dispatcher.compile = global_compiler_lock(collector_paused()(dispatcher.compile))
    return dispatcher


def kernel(function: F, nogil: bool = True) -> F:
    """Compile a function that Python calls. Its arithmetic is strict IEEE."""
    function.__qualname__ += f"_{_SOURCES_DIGEST:08x}{'_checked' if numba.config.BOUNDSCHECK else ''}"
    try:
        dispatcher = numba.njit(cache=True, nogil=nogil, fastmath=False, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        dispatcher = numba.njit(nogil=nogil, fastmath=False, **_OPTIONS)(function)
    return cast(F, _without_collections(dispatcher))


def brief_kernel(function: F) -> F:
    """A kernel of a few microseconds. It keeps the GIL, since getting that back can take longer."""
    return kernel(function, nogil=False)


def helper(function: F) -> F:
    """Compile a function that only kernels call. Its arithmetic is strict IEEE."""
    return cast(F, numba.njit(no_cpython_wrapper=True, fastmath=False, **_OPTIONS)(function))


def row_helper(function: F) -> F:
    """Like `helper`, for one that allocates nothing. It counts no references, which costs as much as a short row."""
    return cast(F, numba.njit(no_cpython_wrapper=True, fastmath=False, _nrt=False, **_OPTIONS)(function))


def merged_helper(function: F) -> F:
    """Like `row_helper`, for one that is compiled into its callers. Passing an array takes seven words or more."""
    return cast(
        F, numba.njit(no_cpython_wrapper=True, fastmath=False, _nrt=False, forceinline=True, **_OPTIONS)(function)
    )

"""How kernels are compiled: for this CPU, without the GIL, cached on disk.

Multiplications and additions never fuse. The compiler would fuse them differently in each copy of a loop,
and a pixel's last bit would then depend on the output's type or on an array's address.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from streamseg._lazy import first_use

F = TypeVar("F", bound=Callable[..., Any])

# Numba's cache watches only a kernel's own file. Naming entries after all of them catches changed helpers too.
_SOURCES_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole library, for a quarter of a second. Machine code needs none of it."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: F, nogil: bool = True, **options: Any) -> F:
    """Compile a function that Python calls. Its arithmetic is strict IEEE."""
    function.__qualname__ += f"_{_SOURCES_DIGEST:08x}{'_checked' if numba.config.BOUNDSCHECK else ''}"
    dispatcher = numba.njit(nogil=nogil, fastmath=False, **_OPTIONS, **options)(function)
    load_or_compile = dispatcher.compile

    @first_use()
    def on_first_use(signature: Any) -> Any:
        with suppress(RuntimeError):  # if no folder is writable, each process compiles for itself
            dispatcher._cache = _Cache(function)
        return load_or_compile(signature)

    dispatcher.compile = on_first_use
    return cast(F, dispatcher)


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

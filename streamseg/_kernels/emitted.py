"""Kernels that are written wholly in `lanes`.

Numba then has one call to translate and no allocation, so such a kernel compiles several times as fast as a plain one.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, cast

from llvmlite import ir
from numba.core import cgutils, types

from streamseg._kernels.compiler import kernel
from streamseg._kernels.lanes import INT8, Lanes, Memory, Variables, inline, loop


class Buffer(Memory):
    """An array that knows its shape, and from which a kernel gets arrays of its own."""

    def __init__(self, memory: Memory) -> None:
        vars(self).update(vars(memory))
        self.shape = [Lanes(self._builder, side) for side in cgutils.unpack_tuple(self._builder, self._array.shape)]

    def _over(self, data: Any, element: Any, count: int) -> "Buffer":
        own = copy.copy(self)
        own.element, own.itemsize = element, self._context.get_abi_sizeof(element)
        own.size, own._origin = self.size.filled(count), self.size.filled(0)
        own._data, own.shape = self._builder.bitcast(data, element.as_pointer()), [own.size]
        return own

    def from_index(self, origin: Lanes) -> "Buffer":
        return cast(Buffer, super().from_index(origin))

    def scratch(self, element: Any, count: int) -> "Buffer":
        """Uninitialised, on the stack."""
        data = cgutils.alloca_once(self._builder, element, count)
        data.align = 64
        return self._over(data, element, count)

    def table(self, values: bytes) -> "Buffer":
        return self._over(self._context.insert_const_bytes(self._builder.module, values), INT8, len(values))

    def set_bytes(self, first: "Lanes | int", count: Lanes, byte: int) -> None:
        """Of `count` elements from `first`."""
        start = self.size.filled(first)
        with self._builder.if_then((count > 0).value):
            self._pointer(start + count - 1, 1)
            cgutils.memset(self._builder, self._pointer(start, 1), (count * self.itemsize).value, byte)


def emitted(result: Any = types.void, nogil: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function of `Buffer` and `Lanes` callable from Python, with C-contiguous arrays and numbers.

    `result` is the Numba type of the single number that it returns, if it does.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @inline(result)
        @wraps(function)
        def body(*arguments: Any) -> Any:
            return function(*(Buffer(one) if isinstance(one, Memory) else one for one in arguments))

        # Numba compiles and caches only a Python function, so one is made that stands at the same place.
        names, code = ", ".join(inspect.signature(function).parameters), function.__code__
        source = "\n" * (code.co_firstlineno - 1) + f"def {function.__name__}({names}): return body({names})"
        namespace: dict[str, Any] = {"body": body, "__name__": function.__module__}
        exec(compile(source, code.co_filename, "exec"), namespace)
        return kernel(namespace[function.__name__], nogil, _nrt=False)  # type: ignore[no-any-return]

    return decorate


@contextmanager
def as_long_as(test: Callable[[], Lanes]) -> Iterator[None]:
    """A `while`. `test` reads `Variables`."""
    builder = (first := test()).builder
    body, end = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(first.value, body, end)
    builder.position_at_end(body)
    yield
    builder.cbranch(test().value, body, end)
    builder.position_at_end(end)


def spans(count: Lanes, width: int) -> Iterator[tuple[Lanes, int]]:
    """A loop over `count` values, as (index, lanes): `width` at a time, a power of two, and then the rest singly."""
    whole = count & -width
    for start, stop, step in ((count.filled(0), whole, width), (whole, count, 1)):
        with loop(start, stop, step) as index:
            yield index, step


class Variable(Variables):
    """A single one, which is read and set as `now`."""

    def __init__(self, initial: Lanes) -> None:
        super().__init__([initial])

    @property
    def now(self) -> Lanes:
        return next(iter(self))

    @now.setter
    def now(self, lanes: Lanes) -> None:
        self.set([lanes])


def shifted_down(bits: Lanes, places: "Lanes | int") -> Lanes:
    """`>>` for unsigned integers."""
    return Lanes(bits.builder, bits.builder.lshr(bits.value, bits.filled(places).value))


def quotient(first: Lanes, second: Lanes) -> Lanes:
    """`//` for integers that are not negative."""
    return Lanes(first.builder, first.builder.udiv(first.value, second.value))


def atan2(y: Lanes, x: Lanes) -> Lanes:
    kind = ir.FunctionType(y.element, [y.element] * 2)
    return Lanes(
        y.builder, y.builder.call(cgutils.get_or_insert_function(y.builder.module, kind, "atan2"), [y.value, x.value])
    )


def folded(values: Lanes, choose: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """A single number from a vector whose length is a power of two."""
    while (half := values.count // 2) > 0:
        values = choose(values.picked(range(half)), values.picked(range(half, 2 * half)))
    return values.lane(0)

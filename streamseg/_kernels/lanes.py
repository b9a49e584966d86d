"""Explicit SIMD for kernels, where a loop would not vectorise.

A function under `inline` runs once, at compile time, and each operation on its `Lanes` emits one LLVM instruction.
LLVM splits them to fit the CPU, so nothing here is tied to an instruction set.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

Operand: TypeAlias = "Lanes | int | float"
INT8, INT16, INT32, INT64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOAT32 = ir.FloatType()


class Lanes:
    """A vector, or a single number. Integers count as signed, and wrap around."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.count: int = getattr(value.type, "count", 0)
        self.element = value.type.element if self.count else value.type

    def _like(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def _operand(self, other: Operand) -> Any:
        if isinstance(other, Lanes):
            return other.value if other.count == self.count else other.spread(self.count).value
        return ir.Constant(self.value.type, [other] * self.count if self.count else other)

    def _binary(self, for_integers: str, for_floats: str, other: Operand) -> "Lanes":
        name = for_integers if isinstance(self.element, ir.IntType) else for_floats
        return self._like(getattr(self.builder, name)(self.value, self._operand(other)))

    def __add__(self, other: Operand) -> "Lanes":
        return self._binary("add", "fadd", other)

    def __sub__(self, other: Operand) -> "Lanes":
        return self._binary("sub", "fsub", other)

    def __mul__(self, other: Operand) -> "Lanes":
        return self._binary("mul", "fmul", other)

    def __lshift__(self, other: Operand) -> "Lanes":
        return self._binary("shl", "", other)

    def __rshift__(self, other: Operand) -> "Lanes":
        return self._binary("ashr", "", other)

    def __xor__(self, other: Operand) -> "Lanes":
        return self._binary("xor", "", other)

    def __and__(self, other: Operand) -> "Lanes":
        return self._binary("and_", "", other)

    def equals(self, other: Operand) -> "Lanes":
        """One bit for each lane."""
        return self._like(self.builder.icmp_signed("==", self.value, self._operand(other)))

    def trailing_zeros(self) -> "Lanes":
        return self._like(self.builder.cttz(self.value, ir.IntType(1)(0)))

    def pair_products(self, first: int, second: int) -> "Lanes":
        """From int16, half as many int32: each even lane × `first` + the next × `second`. It is one instruction."""
        products = self.cast("sext", INT32) * self.constant(INT32, [first, second] * (self.count // 2))
        return products.picked(range(0, self.count, 2)) + products.picked(range(1, self.count, 2))

    def constant(self, element: Any, values: list[Any]) -> "Lanes":
        return self._like(ir.Constant(ir.VectorType(element, len(values)), values))

    def with_lane(self, index: int, value: "Lanes") -> "Lanes":
        return self._like(self.builder.insert_element(self.value, value.value, INT32(index)))

    def call(self, name: str, *others: Operand) -> "Lanes":
        """One of LLVM's functions whose arguments and result have this type, such as "smin" or "bswap"."""
        suffix = (f"v{self.count}" if self.count else "") + self.element.intrinsic_name
        kind = ir.FunctionType(self.value.type, [self.value.type] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.{suffix}")
        return self._like(self.builder.call(function, [self.value, *map(self._operand, others)]))

    def clipped(self, lowest: int, highest: int) -> "Lanes":
        return self.call("smax", lowest).call("smin", highest)

    def cast(self, instruction: str, element: Any) -> "Lanes":
        """`instruction` is LLVM's, such as "zext", "sext", "trunc" or "uitofp"."""
        kind = ir.VectorType(element, self.count) if self.count else element
        return self._like(getattr(self.builder, instruction)(self.value, kind))

    def viewed(self, element: Any, count: int = 0) -> "Lanes":
        return self._like(self.builder.bitcast(self.value, ir.VectorType(element, count) if count else element))

    def picked(self, indices: Iterable[int], following: "Lanes | None" = None) -> "Lanes":
        """The lanes at `indices`, which go on into `following`."""
        order = list(indices)
        mask = ir.Constant(ir.VectorType(INT32, len(order)), order)
        return self._like(self.builder.shuffle_vector(self.value, (following or self).value, mask))

    def joined(self, following: "Lanes") -> "Lanes":
        return self.picked(range(2 * self.count), following)

    def spread(self, count: int) -> "Lanes":
        """A single number in every lane."""
        return self.viewed(self.element, 1).picked([0] * count)

    def lane(self, index: int) -> "Lanes":
        return self._like(self.builder.extract_element(self.value, INT32(index)))


class Memory:
    """A C-contiguous array, indexed flat, at any alignment. Bounds are checked whenever Numba checks its own."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._builder, self._is_checked = builder, context.enable_boundscheck
        self._context, self._array = context, context.make_array(kind)(context, builder, value)

    def _pointer(self, index: "Lanes | int", count: int) -> Any:
        builder, first = self._builder, index.value if isinstance(index, Lanes) else INT64(index)
        for end in (first, builder.add(first, INT64(count - 1))) if self._is_checked else ():
            cgutils.do_boundscheck(self._context, builder, end, self._array.nitems)
        address = builder.gep(self._array.data, [first])
        return builder.bitcast(address, ir.VectorType(self._array.data.type.pointee, count).as_pointer())

    def load(self, index: "Lanes | int", count: int) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._pointer(index, count), align=1))

    def store(self, index: "Lanes | int", values: Lanes) -> None:
        self._builder.store(values.value, self._pointer(index, values.count), align=1)


def inline(result: Any = types.void) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function of `Memory` and `Lanes` callable from kernels, with arrays and numbers. Integers become int64.

    `result` is the Numba type of the single number that it returns, if it does.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = (
                Memory(context, builder, kind, value) if isinstance(kind, types.Array) else Lanes(builder, value)
                for kind, value in zip(signature.args, values, strict=True)
            )
            returned = function(*arguments)
            return None if returned is None else returned.value

        def typed(typing_context: Any, *kinds: Any) -> Any:
            if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in kinds):
                return None
            return result(*(types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds)), generate

        names = ["typing_context", *inspect.signature(function).parameters]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        vars(typed)["__signature__"], typed.__name__ = inspect.Signature(parameters), function.__name__
        compiled: Callable[..., Any] = intrinsic(typed)
        return compiled

    return decorate

"""Explicit SIMD for kernels, where a plain loop would not vectorise, or would take long to compile.

A function under `inline` runs once, at compile time, and each operation on its `Lanes` emits one LLVM instruction. So
Python's `if` and `for` choose and unroll code, while `when` and `loop` emit branches. LLVM splits vectors to fit the
CPU, so nothing here is tied to an instruction set.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

Operand: TypeAlias = "Lanes | int | float"
BIT, INT8, INT16, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
LINE_BYTES = 64
FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()


class Lanes:
    """A vector, or a single number, which an operation spreads over a vector. Integers are signed, and wrap around."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.count: int = getattr(value.type, "count", 0)
        self.element = value.type.element if self.count else value.type
        self.is_integer = isinstance(self.element, ir.IntType)

    def _like(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def _operand(self, other: Operand) -> Any:
        if isinstance(other, Lanes):
            return other.value if other.count == self.count else other.spread(self.count).value
        return ir.Constant(self.value.type, [other] * self.count if self.count else other)

    def _binary(self, for_integers: str, for_floats: str, other: Operand) -> "Lanes":
        emit = getattr(self.builder, for_integers if self.is_integer else for_floats)
        return self._like(emit(self.value, self._operand(other)))

    def _compared(self, relation: str, other: Operand) -> "Lanes":
        emit = self.builder.icmp_signed if self.is_integer else self.builder.fcmp_ordered
        return self._like(emit(relation, self.value, self._operand(other)))

    def __add__(self, other: Operand) -> "Lanes":
        return self._binary("add", "fadd", other)

    def __sub__(self, other: Operand) -> "Lanes":
        return self._binary("sub", "fsub", other)

    def __mul__(self, other: Operand) -> "Lanes":
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> "Lanes":
        return self._binary("", "fdiv", other)

    def __lshift__(self, other: Operand) -> "Lanes":
        return self._binary("shl", "", other)

    def __rshift__(self, other: Operand) -> "Lanes":
        return self._binary("ashr", "", other)

    def __and__(self, other: Operand) -> "Lanes":
        return self._binary("and_", "", other)

    def __or__(self, other: Operand) -> "Lanes":
        return self._binary("or_", "", other)

    def __xor__(self, other: Operand) -> "Lanes":
        return self._binary("xor", "", other)

    def __lt__(self, other: Operand) -> "Lanes":
        return self._compared("<", other)

    def __gt__(self, other: Operand) -> "Lanes":
        return self._compared(">", other)

    def equals(self, other: Operand) -> "Lanes":
        return self._compared("==", other)

    def filled(self, value: Operand) -> "Lanes":
        """`value` in this type."""
        return self._like(self._operand(value))

    def where(self, condition: "Lanes", other: Operand) -> "Lanes":
        """This where `condition` holds, and `other` elsewhere."""
        return self._like(self.builder.select(condition.value, self.value, self._operand(other)))

    def at_most(self, other: Operand) -> "Lanes":
        return self.where(self < other, other)

    def at_least(self, other: Operand) -> "Lanes":
        if not self.is_integer and other == 0:  # LLVM would compare and mask, where one instruction does
            hidden = self.builder.asm(ir.FunctionType(INT32, [INT32]), "", "=r,0", [INT32(0)], side_effect=False)
            hidden.attributes.add("readnone")
            other = self._like(hidden).cast("sitofp", self.element)
        return self.where(self > other, other)

    def capped(self, highest: Operand) -> "Lanes":
        """Floats `clipped` to 0..`highest`, which is not negative. CPUs have more units that compare integers."""
        whole = INT32 if self.element == FLOAT32 else INT64
        bits, most = (lanes.viewed(whole, self.count) for lanes in (self.at_least(0), self.filled(highest)))
        return bits.call("smin", most).viewed(self.element, self.count)

    def is_negative(self) -> "Lanes":
        """By a float's sign bit, so also for −0."""
        return self.viewed(INT32 if self.element == FLOAT32 else INT64, self.count) < 0

    def clipped(self, lowest: Operand, highest: Operand) -> "Lanes":
        return self.at_least(lowest).at_most(highest)

    def call(self, name: str, *others: "Lanes") -> "Lanes":
        """One of LLVM's functions whose arguments and result have this type, such as "rint" or "umin"."""
        suffix = (f"v{self.count}" if self.count else "") + self.element.intrinsic_name
        kind = ir.FunctionType(self.value.type, [self.value.type] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.{suffix}")
        return self._like(self.builder.call(function, [self.value, *(other.value for other in others)]))

    def trailing_zeros(self) -> "Lanes":
        return self._like(self.builder.cttz(self.value, BIT(0)))

    def pair_products(self, first: int, second: int) -> "Lanes":
        """From int16, half as many int32: each even lane × `first` + the next × `second`. It is one instruction."""
        return self.pair_sums(self._like(ir.Constant(self.value.type, [first, second] * (self.count // 2))))

    def pair_sums(self, factors: "Lanes") -> "Lanes":
        """Likewise, with an int16 factor for each lane."""
        products = self.cast("sext", INT32) * factors.cast("sext", INT32)
        return products.picked(range(0, self.count, 2)) + products.picked(range(1, self.count, 2))

    def cast(self, instruction: str, element: Any) -> "Lanes":
        """`instruction` is LLVM's, such as "zext", "trunc" or "sitofp". A cast to its own type does nothing."""
        kind = ir.VectorType(element, self.count) if self.count else element
        return self._like(getattr(self.builder, instruction)(self.value, kind))

    def viewed(self, element: Any, count: int = 0) -> "Lanes":
        return self._like(self.builder.bitcast(self.value, ir.VectorType(element, count) if count else element))

    def picked(self, indices: Iterable[int], following: "Lanes | None" = None) -> "Lanes":
        """The lanes at `indices`, which go on into `following`."""
        order = list(indices)
        mask = ir.Constant(ir.VectorType(INT32, len(order)), order)
        return self._like(self.builder.shuffle_vector(self.value, (following or self).value, mask))

    def spread(self, count: int) -> "Lanes":
        """A single number in every lane."""
        return self.viewed(self.element, 1).picked([0] * count)

    def lane(self, index: int) -> "Lanes":
        return self._like(self.builder.extract_element(self.value, INT32(index)))

    def looked_up(self, indices: "Lanes") -> "Lanes":
        """The lanes at indices that are known only at run time. For up to 32 bytes, CPUs have an instruction."""
        found = ir.Constant(ir.VectorType(self.element, indices.count), None)
        for n in range(indices.count):
            value = self.builder.extract_element(self.value, indices.lane(n).value)
            found = self.builder.insert_element(found, value, INT32(n))
        return self._like(found)

    def with_lane(self, index: int, value: "Lanes") -> "Lanes":
        return self._like(self.builder.insert_element(self.value, value.value, INT32(index)))


def joined(parts: Iterable[Lanes]) -> Lanes:
    """Vectors of one type, whose number is a power of two, end to end."""
    rest = list(parts)
    while len(rest) > 1:
        rest = [a.picked(range(2 * a.count), b) for a, b in zip(rest[::2], rest[1::2], strict=True)]
    return rest[0]


class Memory:
    """A C-contiguous array, indexed flat, at any alignment. Bounds are checked whenever Numba checks its own."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder, self._array = context, builder, context.make_array(kind)(context, builder, value)
        self.element, self.is_signed = self._array.data.type.pointee, getattr(kind.dtype, "signed", True)
        self.size = Lanes(builder, self._array.nitems)
        self.itemsize: int = context.get_abi_sizeof(self.element)
        self._origin, self._data = self.size.filled(0), self._array.data

    def from_index(self, origin: Lanes) -> "Memory":
        """The same array, indexed from there, which saves an addition in each access."""
        moved = copy.copy(self)
        moved._origin, moved._data = self._origin + origin, self._builder.gep(self._data, [origin.value])
        return moved

    def where(self, condition: Lanes, other: "Memory") -> "Memory":
        """This if `condition` holds, and else `other`, which has the same type."""
        chosen = copy.copy(self)
        chosen.size = self.size.where(condition, other.size)
        chosen._origin = self._origin.where(condition, other._origin)
        chosen._data = self._builder.select(condition.value, self._data, other._data)
        return chosen

    def as_bytes(self) -> "Memory":
        raw = copy.copy(self)
        raw.element, raw.itemsize, raw._data = INT8, 1, self._builder.bitcast(self._data, INT8.as_pointer())
        raw.size, raw._origin = self.size * self.itemsize, self._origin * self.itemsize
        return raw

    def _pointer(self, index: "Lanes | int", count: int) -> Any:
        first = self.size.filled(index)
        for end in (first, first + (count - 1))[:count] if self._context.enable_boundscheck else ():
            cgutils.do_boundscheck(self._context, self._builder, (self._origin + end).value, self.size.value)
        address = self._builder.gep(self._data, [first.value])
        return self._builder.bitcast(address, ir.VectorType(self.element, count or 1).as_pointer())

    def load(self, index: "Lanes | int", count: int) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._pointer(index, count), align=1))

    def store(self, index: "Lanes | int", values: Lanes) -> None:
        vector = values if values.count else values.spread(1)
        self._builder.store(vector.value, self._pointer(index, vector.count), align=1)

    def to_next_line(self, index: "Lanes | int") -> Lanes:
        """How many bytes lie between an element and the start of a cache line."""
        address = Lanes(self._builder, self._builder.ptrtoint(self._pointer(index, 0), INT64))
        return (address * -1) & (LINE_BYTES - 1)

    def stream(self, index: "Lanes | int", values: Lanes) -> None:
        """Store whole cache lines past the cache, which spares reading them first. `settle` must follow."""
        store = self._builder.store(values.value, self._pointer(index, values.count), align=LINE_BYTES)
        store.set_metadata("nontemporal", self._builder.module.add_metadata([INT32(1)]))

    def settle(self) -> None:
        """Make what was streamed visible to other cores."""
        self._builder.fence("seq_cst")

    def __getitem__(self, index: "Lanes | int") -> Lanes:
        return self.load(index, 1).lane(0)

    def prefetch(self, index: Lanes) -> None:
        """Ask for an element's cache line. No index can fault."""
        kind = ir.FunctionType(ir.VoidType(), [INT8.as_pointer(), INT32, INT32, INT32])
        address = self._builder.bitcast(self._builder.gep(self._data, [index.value]), INT8.as_pointer())
        function = cgutils.get_or_insert_function(self._builder.module, kind, "llvm.prefetch.p0")
        self._builder.call(function, [address, INT32(0), INT32(3), INT32(1)])


class Variables:
    """Values that change under `when` or `loop`."""

    def __init__(self, values: Iterable[Lanes]) -> None:
        initial = list(values)
        self._builder = initial[0].builder
        self._slots = [cgutils.alloca_once(self._builder, lanes.value.type) for lanes in initial]
        self.set(initial)

    def __iter__(self) -> Iterator[Lanes]:
        return iter([Lanes(self._builder, self._builder.load(slot)) for slot in self._slots])

    def set(self, values: Iterable[Lanes]) -> None:
        for slot, lanes in zip(self._slots, list(values), strict=True):
            self._builder.store(lanes.value, slot)


@contextmanager
def loop(start: "Lanes | int", stop: Lanes, step: "Lanes | int" = 1) -> Iterator[Lanes]:
    """A rising `range`. LLVM neither unrolls nor vectorises it further, which would only cost time to compile."""
    builder, index = stop.builder, Variables([stop.filled(start)])
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    (current,) = index
    builder.cbranch((current < stop).value, body, end)
    builder.position_at_end(body)
    yield current
    index.set([current + step])
    hints = [builder.module.add_metadata([f"llvm.loop.{name}"]) for name in ("unroll.disable", "disable_nonforced")]
    node = ir.MDValue(builder.module, hints, name=str(len(builder.module.metadata)))
    node.operands = (node, *hints)
    builder.branch(test).set_metadata("llvm.loop", node)
    builder.position_at_end(end)


@contextmanager
def when(condition: Lanes) -> Iterator[None]:
    with condition.builder.if_then(condition.value):
        yield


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
            plain = (types.int64 if isinstance(kind, types.Integer) else types.misc.unliteral(kind) for kind in kinds)
            return result(*plain), generate

        names = ["typing_context", *inspect.signature(function).parameters]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        vars(typed)["__signature__"], typed.__name__ = inspect.Signature(parameters), function.__name__
        compiled: Callable[..., Any] = intrinsic(typed)
        return compiled

    return decorate

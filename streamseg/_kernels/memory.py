"""Memory access that Numba has no words for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic


def _word_address(context: Any, builder: Any, array: Any, arguments: Any, word: Any) -> Any:
    fields, first = context.make_array(array)(context, builder, arguments[0]), arguments[1]
    if context.enable_boundscheck:
        for byte in (first, builder.add(first, first.type(word.bitwidth // 8 - 1))):
            cgutils.do_boundscheck(context, builder, byte, builder.mul(fields.nitems, fields.itemsize))
    address = builder.gep(builder.bitcast(fields.data, ir.IntType(8).as_pointer()), [first])
    return builder.bitcast(address, ir.IntType(word.bitwidth).as_pointer())


def _loader(word: Any) -> Any:
    def load(typing_context: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_word_address(context, builder, array, arguments, word), align=1)

        return (word(array, types.intp), generate) if array.layout == "C" else None

    return intrinsic(load)


def _storer(word: Any) -> Any:
    def store(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            builder.store(arguments[2], _word_address(context, builder, array, arguments, word), align=1)

        return (types.void(array, types.intp, word), generate) if array.layout == "C" and array.mutable else None

    return intrinsic(store)


load_uint64: Callable[[Any, Any], Any] = _loader(types.uint64)
"""load_uint64(array, byte_offset): eight bytes of a C-contiguous array as one little-endian word."""
load_uint32: Callable[[Any, Any], Any] = _loader(types.uint32)
store_uint64: Callable[[Any, Any, Any], None] = _storer(types.uint64)
"""store_uint64(array, byte_offset, value)."""
store_uint32: Callable[[Any, Any, Any], None] = _storer(types.uint32)


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte_pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte_pointer, word, word, word])
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, byte_pointer), word(0), word(3), word(1)])

    return (types.void(array, types.intp), generate) if array.layout == "C" else None


prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
"""prefetch(array, flat_index): ask for an element's cache line. No index can fault."""

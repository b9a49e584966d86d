"""Memory access that Numba has no words for."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic


def _load_uint64(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fields, first = context.make_array(array)(context, builder, arguments[0]), arguments[1]
        if context.enable_boundscheck:
            for byte in (first, builder.add(first, first.type(7))):
                cgutils.do_boundscheck(context, builder, byte, builder.mul(fields.nitems, fields.itemsize))
        address = builder.gep(builder.bitcast(fields.data, ir.IntType(8).as_pointer()), [first])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return (types.uint64(array, types.intp), generate) if array.layout == "C" else None


load_uint64: Callable[[Any, Any], Any] = intrinsic(_load_uint64)
"""load_uint64(array, byte_offset): eight bytes of a C-contiguous array as one little-endian word."""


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

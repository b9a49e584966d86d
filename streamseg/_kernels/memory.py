"""An unaligned load, which Numba has no words for."""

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

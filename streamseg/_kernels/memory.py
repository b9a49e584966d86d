"""Unaligned loads, which Numba has no words for."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, width: int, to: Any) -> Any:
    """A pointer to `width` bytes at a byte offset, checked under NUMBA_BOUNDSCHECK=1."""
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for byte in (offset, builder.add(offset, offset.type(width - 1))):
            cgutils.do_boundscheck(context, builder, byte, builder.mul(fields.nitems, fields.itemsize))
    first = builder.gep(builder.bitcast(fields.data, ir.IntType(8).as_pointer()), [offset])
    return builder.bitcast(first, to.as_pointer())


def _unaligned_load(bits: int) -> Callable[[Any, Any], Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = _address(context, builder, signature.args[0], arguments[0], arguments[1], bits // 8, ir.IntType(bits))
        return builder.load(word, align=1)

    def load(typing_context: Any, array: Any, offset: Any) -> Any:
        return (types.Integer(f"uint{bits}")(array, types.intp), generate) if array.layout == "C" else None

    return cast(Callable[[Any, Any], Any], intrinsic(load))


load_uint32 = _unaligned_load(32)
"""load_uint32(array, byte_offset): four bytes of a C-contiguous array as one little-endian word."""
load_uint64 = _unaligned_load(64)
"""load_uint64(array, byte_offset): eight bytes of a C-contiguous array as one little-endian word."""

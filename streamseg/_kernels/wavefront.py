"""PNG's filters on one pixel from each of several rows at once, in a vector register.

A pixel depends on its left and upper neighbours, so no loop along a row can vectorise. Along a diagonal it can.
Numba has no vector type, so this module gives it one: a *front* of ROWS pixels, with four bytes for each.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, register_model

ROWS = 8  # 16 gained a sixth, but their addresses can share more lines of one cache set than many CPUs have

_WORD = ir.IntType(32)
_WORDS, _BYTES = ir.VectorType(_WORD, ROWS), ir.VectorType(ir.IntType(8), 4 * ROWS)


class _FrontType(types.Type):
    pass


_FRONT = _FrontType("front")
register_model(_FrontType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _WORDS))


def _lowered(generate: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: generate(builder, *arguments)


def _zero_front(typing_context: Any) -> Any:
    return _FRONT(), _lowered(lambda builder: _WORDS(None))


def _with_pixel(typing_context: Any, front: Any, row: Any, pixel: Any) -> Any:
    signature = _FRONT(_FRONT, types.intp, types.uint32)
    return signature, _lowered(lambda builder, front, row, pixel: builder.insert_element(front, pixel, row))


def _pixel_of(typing_context: Any, front: Any, row: Any) -> Any:
    return types.uint32(_FRONT, types.intp), _lowered(lambda builder, front, row: builder.extract_element(front, row))


def _moved_down(typing_context: Any, front: Any, top: Any) -> Any:
    def generate(builder: Any, front: Any, top: Any) -> Any:
        entering = builder.insert_element(_WORDS(None), top, _WORD(0))
        return builder.shuffle_vector(front, entering, _WORDS([ROWS, *range(ROWS - 1)]))

    return _FRONT(_FRONT, types.uint32), _lowered(generate)


def _unfiltered(typing_context: Any, kinds: Any, deltas: Any, left: Any, up: Any, corner: Any) -> Any:
    def generate(builder: Any, *fronts: Any) -> Any:
        kinds, deltas, left, up, corner = (builder.bitcast(front, _BYTES) for front in fronts)

        def choose(a: Any, relation: str, b: Any, then: Any, otherwise: Any) -> Any:
            return builder.select(builder.icmp_unsigned(relation, a, b), then, otherwise)

        def excess(a: Any, b: Any) -> Any:
            return choose(a, ">", b, builder.sub(a, b), _BYTES(None))

        # Paeth's predictor within 8 bits: `corner` wins only well between the two, and else the one further from it.
        low, high = choose(left, "<", up, left, up), choose(left, "<", up, up, left)
        below, above = excess(corner, low), excess(high, corner)
        nearer_high = choose(excess(below, above), ">=", above, low, corner)
        paeth = choose(excess(above, below), ">=", below, high, nearer_high)
        average = builder.add(builder.and_(left, up), builder.lshr(builder.xor(left, up), _BYTES(1)))
        predicted = _BYTES(None)
        for kind, value in enumerate((left, up, average, paeth), 1):
            predicted = choose(kinds, "==", _BYTES(kind), value, predicted)
        return builder.bitcast(builder.add(deltas, predicted), _WORDS)

    return _FRONT(*[_FRONT] * 5), _lowered(generate)


zero_front: Callable[[], Any] = intrinsic(_zero_front)
with_pixel: Callable[[Any, Any, Any], Any] = intrinsic(_with_pixel)
"""with_pixel(front, row, pixel), for a row below ROWS."""
pixel_of: Callable[[Any, Any], Any] = intrinsic(_pixel_of)
"""pixel_of(front, row)."""
moved_down: Callable[[Any, Any], Any] = intrinsic(_moved_down)
"""moved_down(front, top): each row gets the pixel of the one above, and the first gets `top`."""
unfiltered: Callable[[Any, Any, Any, Any, Any], Any] = intrinsic(_unfiltered)
"""unfiltered(kinds, deltas, left, up, corner), where each byte of `kinds` is its row's filter type."""

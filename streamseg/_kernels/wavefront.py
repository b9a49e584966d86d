"""PNG's filters on one pixel from each of several rows at once, in a vector register.

A pixel depends on its left and upper neighbours, so no loop along a row can vectorise. Along a diagonal it can.
A *front* is ROWS pixels, with four bytes for each, and each row runs one pixel behind the one above.
"""

from streamseg._kernels.lanes import INT8, INT32, Lanes, Memory, Variables, inline, joined, loop, when

ROWS = 8  # 16 gained a sixth, but their addresses can share more lines of one cache set than many CPUs have
FRONT_BYTES = 4 * ROWS


def _predicted(kinds: Lanes, left: Lanes, up: Lanes, corner: Lanes) -> Lanes:
    def excess(a: Lanes, b: Lanes) -> Lanes:
        return a.call("usub.sat", b)

    # Paeth's predictor within 8 bits: `corner` wins only well between the two, and else the one further from it.
    low, high = left.call("umin", up), left.call("umax", up)
    below, above = excess(corner, low), excess(high, corner)
    nearer_high = low.where(excess(above, excess(below, above)).equals(0), corner)
    paeth = high.where(excess(below, excess(above, below)).equals(0), nearer_high)
    average = (left & up) + ((left ^ up) >> 1 & 127)
    predicted = left.filled(0)
    for kind, value in enumerate((left, up, average, paeth), 1):
        predicted = value.where(kinds.equals(kind), predicted)
    return predicted


def _front(array: Memory, at: Lanes, step: Lanes) -> Lanes:
    return joined(array.load(at + step * row, 4).viewed(INT32, 1) for row in range(ROWS)).viewed(INT8, FRONT_BYTES)


@inline()
def unfilter_band(
    filtered: Memory,
    top: Lanes,
    stride: Lanes,
    pixel_bytes: Lanes,
    width: Lanes,
    above: Memory,
    spare: Memory,
    out: Memory,
) -> None:
    """ROWS rows of `width` pixels of three or four bytes. `spare` has room for a front and one more pixel."""
    source, target = filtered.from_index(top * (stride + 1)), out.from_index(top * stride)
    kinds = joined(source[(stride + 1) * row].spread(4) for row in range(ROWS))
    neighbours, inputs = Variables([kinds.filled(0)] * 2), Variables([kinds, kinds.picked(range(4))])
    with loop(0, width + (ROWS - 1)) as lead:
        # Words reach into the next pixel, so the ends of the rows go byte by byte.
        at, is_inner = lead * pixel_bytes, (lead > ROWS - 2) & (lead < width - 1)
        rows = (lead - width + 1).at_least(0), (lead + 1).at_most(ROWS)
        with when(is_inner):
            inputs.set([_front(source, at + 1, stride + 1 - pixel_bytes), above.load(at, 4)])
        with when(is_inner ^ 1):
            spare.store(0, kinds.lane(0).filled(0).spread(FRONT_BYTES + 4))
            with loop(0, pixel_bytes) as byte:
                with loop(*rows) as row:
                    spare.store(row * 4 + byte, source[at + 1 + row * (stride + 1 - pixel_bytes) + byte])
                with when(lead < width):
                    spare.store(byte + FRONT_BYTES, above[at + byte])
            inputs.set([spare.load(0, FRONT_BYTES), spare.load(FRONT_BYTES, 4)])
        (left, corner), (deltas, entering) = neighbours, inputs
        up = left.viewed(INT32, ROWS).picked([0, *range(ROWS - 1)]).with_lane(0, entering.viewed(INT32))
        up = up.viewed(INT8, FRONT_BYTES)
        front = deltas + _predicted(kinds, left, up, corner)
        neighbours.set([front, up])
        with when(is_inner):
            for n in range(ROWS):
                target.store(at + (stride - pixel_bytes) * n, front.viewed(INT32, ROWS).lane(n).viewed(INT8, 4))
        with when(is_inner ^ 1):
            spare.store(0, front)
            with loop(0, pixel_bytes) as byte, loop(*rows) as row:
                target.store(at + row * (stride - pixel_bytes) + byte, spare[row * 4 + byte])

"""The Huffman-coded scan of a baseline JPEG. Whatever is unusual in it is left to libjpeg, by returning False.

One lookup on the next bits gives up to two coefficients. An entry has eight bytes:

| 0 | 1 | 2 | 3 | 4, 5 | 6, 7 |
| bits of both | the first's move | the move of both | 64 − the first's bits | first value − those bits | second value |

A move is the number of places that it goes on in the block. Longer codes are in a second part of the table.
"""

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import kernel, merged_helper, row_helper
from streamseg._kernels.jpeg_pixels import PLACES, inverse_dct
from streamseg._kernels.lanes import INT16, INT64, Lanes, Memory, inline
from streamseg._kernels.memory import clear
from streamseg._typing import Array

U = np.uint64
_DC_BITS, _SHORT_BITS, _LONG_BITS = 8, 10, 17
"""The widths of indices. The first two keep all four tables in the CPU's nearest cache."""
_SHORT, _LONG = 1 << _SHORT_BITS, 4096
_TABLE = _SHORT + _LONG
_LONG_ORIGIN = (1 << _LONG_BITS) - _TABLE
_END_OF_BLOCK, _TOO_LONG = 96, 192
"""Moves that leave the block. What is stored out there is never read."""
_PLACES = np.array([*PLACES, *range(64, 256)], np.uint8)
_BLOCK, _STEPS, _ROOM = 256, 512, 1024
"""Each block of a unit has this room: one copy that is read, one that is transformed, and its quantisation."""
_MOST_BYTES_OF_BLOCK, _FAILED = 256, 1 << 62


@inline(types.boolean)
def _likely(condition: Lanes) -> Lanes:
    return condition.call("expect", condition.filled(1))


@inline(types.uint64)
def _peek(stream: Memory, position: Lanes) -> Lanes:
    """The next 57 bits or more, from the top."""
    return stream.load(position >> 3, 8).viewed(INT64).call("bswap") << (position & 7)


@inline(types.uint64)
def _field(tables: Memory, entry: Lanes, byte: Lanes) -> Lanes:
    return tables.as_bytes().load(entry * 8 + byte, 1).lane(0).cast("zext", INT64)


@inline(types.uint64)
def _wide_field(tables: Memory, entry: Lanes, byte: Lanes) -> Lanes:
    return tables.as_bytes().load(entry * 8 + byte, 2).viewed(INT16).cast("zext", INT64)


@inline(types.int64)
def _copy_until_255(source: Memory, at: Lanes, target: Memory, to: Lanes) -> Lanes:
    """Copy 64 bytes, and return how many of them come before the first 255."""
    values = source.load(at, 64)
    target.store(to, values)
    return values.equals(-1).viewed(INT64).trailing_zeros()


@row_helper
def _unstuff(data: Array, at: int, out: Array) -> tuple[int, int]:
    """Copy up to the next marker, without the zero after each 255. Returns the count, and the marker's place or −1."""
    count = 0
    while at + 1 < data.size:
        if at + 66 <= data.size:
            plain = _copy_until_255(data, at, out, count)
            at, count = at + plain, count + plain
            if plain == 64:
                continue
        byte = data[at]
        if byte == 255 and data[at + 1]:
            return count, at
        out[count], at, count = byte, at + 1 + (byte == 255), count + 1
    return count, -1


@row_helper
def _fill_table(data: Array, at: int, is_dc: bool, table: Array) -> bool:
    """`table` is the entries as uint64. `at` is where the file counts its codes of each length."""
    for index in range(_TABLE):
        table[index] = _TOO_LONG * 0x10100
    code, symbols, short = 0, at + 16, _DC_BITS if is_dc else _SHORT_BITS
    for length in range(1, 17):
        for _ in range(data[at + length - 1]):
            run, size = np.int64(data[symbols]) >> 4, np.int64(data[symbols]) & 15
            move, bits = run + 1 if size or run == 15 else _END_OF_BLOCK, length + size
            # The index must also hold the value's first bit, which is 0 for a negative one.
            width, origin = (short, 0) if length + (size > 0) <= short else (_LONG_BITS, _LONG_ORIGIN)
            first, count = (code << width - length) - origin, 1 << width - length
            if size > 11 or (is_dc and run) or code + 1 >= 1 << length or (origin and first < _SHORT):
                return False
            for index in range(count):
                offset = (1 - (1 << size) if 2 * index < count else 0) - (code << size)
                table[U(first + index)] = bits | move * 0x10100 | 64 - bits << 24 | (offset & 0xFFFF) << 32
            code, symbols = code + 1, symbols + 1
        code <<= 1
    for index in range(0 if is_dc else _SHORT):
        own = table[index]
        rest = (index << (own & 63)) % _SHORT
        other = table[U(rest)]
        bits, move = 64 - (other >> 24 & 255), other >> 8 & 255
        value = (rest << 16 >> _SHORT_BITS + 16 - min(bits, _SHORT_BITS)) + (other >> 32)
        fits = ((own & 63) + bits <= _SHORT_BITS) & (own >> 8 & 255 < _END_OF_BLOCK) & (move < _TOO_LONG)
        table[index] = own + (bits | move << 16 | value << 48) * fits
    return True


@row_helper
def _long_entry(bits: np.uint64) -> np.uint64:
    """Bits that begin no code give an entry that is too long again."""
    return max(bits >> U(64 - _LONG_BITS), U(_LONG_ORIGIN + _SHORT)) - U(_LONG_ORIGIN)


@merged_helper
def _value(table: Array, entry: np.uint64, bits: np.uint64) -> np.uint64:
    return (bits >> (_field(table, entry, 3) & U(63))) + _wide_field(table, entry, 4)  # type: ignore[no-any-return]


@merged_helper
def _read_rest(
    stream: Array, position: np.uint64, entry: np.uint64, table: Array, blocks: Array, start: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """Read all coefficients but the first, each to its one of PLACES from `start`. `entry` is the bits at `position`.

    Returns those two for the next block. The position is _FAILED if this one is wrong.
    """
    bits = fresh = _peek(stream, position)
    k = U(0)
    while True:
        while True:
            last, length = entry, _field(table, entry, 0)
            # No lookup waits for a load. `bits` has 30 or more, and all 57 after an entry that was too long.
            entry = bits << (length & U(63)) >> U(64 - _SHORT_BITS)
            first, k = k + _field(table, last, 1), k + _field(table, last, 2)
            value, bits = _value(table, last, bits), fresh << (length & U(63))
            position += length
            fresh = _peek(stream, position)
            blocks[start + _PLACES[k]] = _wide_field(table, last, 6)
            blocks[start + _PLACES[first]] = value
            if not _likely(k < U(63)):
                break
        if _likely(k - U(_END_OF_BLOCK) < U(63)) or k == U(63):
            return position, entry
        if k < U(_TOO_LONG):
            # After the last place, a second coefficient was really the start of the next block.
            position -= length + _field(table, last, 3) - U(64)
            return position if first == U(63) else U(_FAILED), _peek(stream, position) >> U(64 - _SHORT_BITS)
        entry, bits, k = _long_entry(fresh), fresh, k - U(_TOO_LONG)
        if not _field(table, entry, 0):
            return U(_FAILED), entry


@row_helper
def _read_units(
    stream: Array, end: int, units: tuple[int, int, int], places: Array, scratch: tuple[Array, ...], out: Array
) -> bool:
    """`units` are the first, the end, and how many there are in a row. `end` is the stream's length in bits.

    The CPU mostly waits for lookups, so each block of a unit is transformed while the next unit's is read.
    """
    tables, blocks, levels, targets = scratch
    position, (row, column), per_unit = U(0), divmod(units[0], units[2]), len(places)
    entry = _peek(stream, position) >> U(64 - _SHORT_BITS)
    levels[0] = levels[1] = levels[2] = 0
    for unit in range(units[0], units[1]):
        for n in range(U(per_unit)):
            component, own = max(n + U(3), U(per_unit)) - U(per_unit), n * U(_ROOM) + U(unit & 1) * U(_BLOCK)
            dc, bits = U(2) * U(component > 0), _peek(stream, position)
            found = entry >> U(_SHORT_BITS - _DC_BITS)
            if not _likely(_field(tables[dc], found, 0) > 0):
                found = _long_entry(bits)
                if not _field(tables[dc], found, 0):
                    return False
            length = _field(tables[dc], found, 0)
            position, entry = position + length, bits << (length & U(63)) >> U(64 - _SHORT_BITS)
            blocks[own] = levels[component] = levels[component] + _value(tables[dc], found, bits)
            inverse_dct(blocks, own ^ U(_BLOCK), n * U(_ROOM) + U(_STEPS), out, targets[n], places[n, 3])
            targets[n] = places[n, 0] + row * places[n, 1] + column * places[n, 2]
            position, entry = _read_rest(stream, position, entry, tables[dc + U(1)], blocks, own)
            if position > U(end):
                return False
        row, column = (row, column + 1) if column + 1 < units[2] else (row + 1, 0)
    return bool(end - np.int64(position) < 8)


@kernel
def read_scan(
    data: Array, at: int, starts: tuple[int, ...], places: Array, rows: int, columns: int, interval: int, out: Array
) -> bool:
    """Decode `rows` × `columns` units from byte `at` into the planes in `out`.

    Args:
        starts: Where in `data` these tables begin: luma's DC and AC, chroma's, and the three quantisations.
        places: (N, 4) int64. For each block of a unit, chroma last: its place in `out`, how far that moves with
            each row and with each column of units, and its plane's stride.
        interval: Units between restart markers.
    """
    per_unit, stream = len(places), np.empty(data.size + _MOST_BYTES_OF_BLOCK, np.uint8)
    # In one piece, since distant pages can keep evicting each other from the cache.
    tables, targets = np.empty((5, _TABLE), np.int64), np.empty(per_unit, np.int64)
    blocks = np.frombuffer(tables[4, : per_unit * _ROOM // 4], np.int16)  # `view` compiles seven times as long
    clear(blocks)
    for n in range(per_unit):
        targets[n] = places[n, 0]
        for k in range(64):
            blocks[n * _ROOM + _STEPS + _PLACES[k]] = data[starts[4 + max(n + 3 - per_unit, 0)] + k]
    for number in range(4):
        if not _fill_table(data, starts[number], not number & 1, tables[number]):
            return False
    scratch = tables, blocks, np.empty(3, np.int16), targets
    for first in range(0, rows * columns, interval):
        count, at = _unstuff(data, at, stream)
        last = min(first + interval, rows * columns)
        if at < 0 or data[at + 1] != (0xD9 if last == rows * columns else 0xD0 + first // interval % 8):
            return False
        if not _read_units(stream, 8 * count, (first, last, columns), places, scratch, out):
            return False
        at += 2
    for n in range(per_unit):
        own = n * _ROOM + (rows * columns - 1 & 1) * _BLOCK
        inverse_dct(blocks, own, n * _ROOM + _STEPS, out, targets[n], places[n, 3])
    return True

"""The Huffman-coded scan of a baseline JPEG. Whatever is unusual in it is left to libjpeg, by returning False.

One lookup on the next bits gives up to two coefficients. An entry has eight bytes:

| 0 | 1 | 2 | 3 | 4, 5 | 6, 7 |
| bits of both | the first's move | the move of both | 64 − the first's bits | first value − those bits | second value |

A move is the number of places that it goes on in the block. Longer codes are in a second part of the table.
"""

import numpy as np
from numba.core import types

from streamseg._kernels.compiler import kernel, row_helper
from streamseg._kernels.jpeg_pixels import PLACES, fill_block, inverse_dct
from streamseg._kernels.lanes import INT16, INT64, Lanes, Memory, inline
from streamseg._typing import Array

U = np.uint64
_SHORT_BITS, _LONG_BITS = 10, 17
_SHORT, _LONG = 1 << _SHORT_BITS, 4096
_LONG_ORIGIN = (1 << _LONG_BITS) - _LONG - _SHORT
_END_OF_BLOCK, _TOO_LONG = 96, 192
"""Moves that leave the block. Their value is 0, which harms none of the cleared blocks that follow."""
_PLACES = np.array([*PLACES, *range(64, 256)], np.uint8)
_UNITS_AT_ONCE = 6
_MOST_BYTES_AT_ONCE = _UNITS_AT_ONCE * 6 * 256 + 16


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
    for index in range(_SHORT + _LONG):
        table[index] = _TOO_LONG * 0x10100 | 63 << 24 | (0xFFFF << 32 if index >= _SHORT // 2 else 0)
    code, symbols = 0, at + 16
    for length in range(1, 17):
        for _ in range(data[at + length - 1]):
            run, size = np.int64(data[symbols]) >> 4, np.int64(data[symbols]) & 15
            move, bits = run + 1 if size or run == 15 else _END_OF_BLOCK, length + size
            # The index must also hold the value's first bit, which is 0 for a negative one.
            width, origin = (_SHORT_BITS, 0) if length + (size > 0) <= _SHORT_BITS else (_LONG_BITS, _LONG_ORIGIN)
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


@row_helper
def _read_block(
    stream: Array, position: np.uint64, dc: Array, ac: Array, blocks: Array, start: np.uint64
) -> tuple[np.uint64, int]:
    """Read the coefficients into `blocks` from `start`, each at its one of PLACES. The first is still a difference.

    Returns the next position in bits, and 1 if it has no other coefficient, 0 if it has, or −1 if it is wrong.
    """
    bits = _peek(stream, position)
    entry = bits >> U(64 - _SHORT_BITS)
    entry = entry if _field(dc, entry, 0) else _long_entry(bits)
    blocks[start] = (bits >> (_field(dc, entry, 3) & U(63))) + _wide_field(dc, entry, 4)
    length, k = _field(dc, entry, 0), U(0)
    position += length
    entry, bits = bits << (length & U(63)) >> U(64 - _SHORT_BITS), _peek(stream, position)
    fresh = bits
    while length:
        while True:
            length, shift = _field(ac, entry, 0), _field(ac, entry, 3)
            first, k = k + _field(ac, entry, 1), k + _field(ac, entry, 2)
            value, second = (bits >> (shift & U(63))) + _wide_field(ac, entry, 4), _wide_field(ac, entry, 6)
            position += length
            # No lookup waits for a load. `bits` has 30 or more, and all 57 after an entry that was too long.
            entry, bits = bits << (length & U(63)) >> U(64 - _SHORT_BITS), fresh << (length & U(63))
            fresh = _peek(stream, position)
            blocks[start + _PLACES[k]] = second
            blocks[start + _PLACES[first]] = value
            if k >= U(63):
                break
        if k < U(_TOO_LONG):
            # After the last place, a second coefficient was really the start of the next block.
            blocks[start + max(k, U(64))] = 0
            is_full = first == U(63)
            position -= U(is_full) * (length + shift - U(64))
            is_ended = (k >= U(_END_OF_BLOCK)) & ((first < U(63)) | (first == k))
            return position, (first == U(_END_OF_BLOCK)) + (is_full | is_ended | (k == U(63))) - 1
        entry, k = _long_entry(bits), k - U(_TOO_LONG)
        length = _field(ac, entry, 0)
    return position, -1


@row_helper
def _read_units(
    stream: Array, end: int, units: tuple[int, int, int], places: Array, scratch: tuple[Array, ...], out: Array
) -> bool:
    """`units` are the first, the end, and how many there are in a row. `end` is the stream's length in bits."""
    tables, steps, blocks, kinds, levels = scratch
    position, (row, column), per_unit = U(0), divmod(units[0], units[2]), len(places)
    levels[0] = levels[1] = levels[2] = 0
    for first in range(units[0], units[1], _UNITS_AT_ONCE):
        count, block = min(_UNITS_AT_ONCE, units[1] - first), U(0)
        for _ in range(count):
            for n in range(per_unit):
                dc, ac = (tables[2], tables[3]) if n + 2 >= per_unit else (tables[0], tables[1])
                position, kinds[block] = _read_block(stream, position, dc, ac, blocks, U(64) * block)
                block += U(1)
        block = U(0)
        for _ in range(count):
            for n in range(per_unit):
                component, at = U(max(n + 3 - per_unit, 0)), places[n, 0] + row * places[n, 1] + column * places[n, 2]
                levels[component] += blocks[U(64) * block]
                if kinds[block] == 0:
                    inverse_dct(
                        blocks, U(64) * block, levels[component], steps, U(64) * component, out, at, places[n, 3]
                    )
                elif kinds[block] == 1:
                    blocks[U(64) * block] = 0
                    fill_block(levels[component] * steps[U(64) * component], out, at, places[n, 3])
                else:
                    return False
                block += U(1)
            row, column = (row, column + 1) if column + 1 < units[2] else (row + 1, 0)
        if position > U(end):
            return False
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
    tables, steps = np.empty((4, _SHORT + _LONG), np.int64), np.empty(3 * 64, np.int16)
    stream, blocks = (
        np.empty(data.size + _MOST_BYTES_AT_ONCE, np.uint8),
        np.empty(64 * (6 * _UNITS_AT_ONCE + 4), np.int16),
    )
    for k in range(blocks.size):
        blocks[k] = 0
    for k in range(steps.size):
        steps[(k & -64) + _PLACES[k & 63]] = data[starts[4 + (k >> 6)] + (k & 63)]
    for number in range(4):
        if not _fill_table(data, starts[number], not number & 1, tables[number]):
            return False
    scratch = tables, steps, blocks, np.empty(6 * _UNITS_AT_ONCE, np.int16), np.empty(3, np.int16)
    for first in range(0, rows * columns, interval):
        count, at = _unstuff(data, at, stream)
        last = min(first + interval, rows * columns)
        if at < 0 or data[at + 1] != (0xD9 if last == rows * columns else 0xD0 + first // interval % 8):
            return False
        if not _read_units(stream, 8 * count, (first, last, columns), places, scratch, out):
            return False
        at += 2
    return True

"""Whether a JPEG 2000 codestream has lost values. The names are those of ITU-T T.800, annexes A and B.

A reversible stream that was cut to a rate has no mark of it, and no library tells. But its packets' headers give each
code block's bit planes and coding passes, and a whole block has three passes for each plane but the first.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product

_SIZ, _COD, _TLM, _PLM, _PLT, _QCD, _CRG, _COM, _SOT, _SOD = b"\x51\x52\x55\x57\x58\x5c\x63\x64\x90\x93"
_INERT = (_TLM, _PLM, _PLT, _CRG, _COM)
_BYPASS, _TERMINATED, _HIGH_THROUGHPUT = 1, 4, 64
_ORDERS = ("lrcyx", "rlcyx", "ryxcl", "yxcrl", "cyxrl")
"""What each progression sorts its packets by: layer, resolution, component, and the precinct's place."""
_MOST_LAYERS = 100


def is_lossy(stream: bytes) -> bool:
    """True also if its layout is too rare to be followed, as with progression changes or packed headers."""
    try:
        main, tiles = _segments(stream)
        right, bottom, left, top, width, height, x0, y0 = struct.unpack_from(">2x8I", main[_SIZ])
        columns, rows, cod = _cells(left - x0, right - x0, width), _cells(top - y0, bottom - y0, height), main[_COD]
        is_exact = cod[9] == 1 and not main[_QCD][0] & 31 and {*main[_SIZ][37::3], *main[_SIZ][38::3]} == {1}
        is_usual = not cod[8] & _HIGH_THROUGHPUT and int.from_bytes(cod[2:4]) <= _MOST_LAYERS
        if not (is_exact and is_usual) or b"LOSSY" in main[_COM] or len(tiles) != len(columns) * len(rows):
            return True
        xs = [(max(x0 + n * width, left), min(x0 + (n + 1) * width, right)) for n in columns]
        ys = [(max(y0 + n * height, top), min(y0 + (n + 1) * height, bottom)) for n in rows]
        return not all(_is_whole(bytes(tiles[n]), main, x, y) for n, (y, x) in enumerate(product(ys, xs)))
    except (ValueError, LookupError, ArithmeticError, struct.error):
        return True


def _segments(stream: bytes) -> tuple[dict[int, bytes], dict[int, bytearray]]:
    """The main header's by marker, and each tile's packets."""
    main, tiles, at, end = defaultdict[int, bytes](bytes), defaultdict[int, bytearray](bytearray), 2, 0
    while (marker := stream[at + 1]) != 0xD9:
        after = at + 2 + int.from_bytes(stream[at + 2 : at + 4])
        if marker == _SOT:
            tile, length = struct.unpack_from(">HI", stream, at + 4)
            end = at + length if length else len(stream) - 2
        elif marker == _SOD and end > at:
            tiles[tile] += stream[at + 2 : (after := end)]
        elif marker in (_SIZ, _COD, _QCD, _COM) and not end:
            main[marker] += stream[at + 4 : after]
        elif marker not in _INERT:
            raise ValueError("a marker changes how packets are laid out")
        at = after
    return main, tiles


def _cells(start: int, stop: int, size: int) -> range:
    """The cells of a grid that a span touches."""
    return range(start // size, -(-stop // size)) if stop > start else range(0)


def _reduced(span: tuple[int, int], level: int, is_high: int = 0) -> tuple[int, int]:
    shift = is_high << level >> 1
    return -((shift - span[0]) >> level), -((shift - span[1]) >> level)


def _is_whole(data: bytes, main: dict[int, bytes], xs: tuple[int, int], ys: tuple[int, int]) -> bool:
    """Of one tile."""
    cod, packets, bands = main[_COD], [], []
    for (r, y, x, layout), c in product(_precincts(main, xs, ys, len(data)), range(len(main[_SIZ][36::3]))):
        bands += (own := [_Band(*band) for band in layout])
        packets += [({"l": n, "r": r, "c": c, "y": y, "x": x}, own) for n in range(int.from_bytes(cod[2:4]))]
        if len(packets) > len(data):
            return False
    bits, order = _Bits(data), _ORDERS[cod[1]]
    for place, own in sorted(packets, key=lambda packet: [packet[0][name] for name in order]):
        bits.skip(6 * data.startswith(b"\xff\x91", bits.at))
        length = sum(band.read(bits, place["l"], cod[8]) for band in own) if bits.take() else 0
        bits.skip(length + (2 if cod[0] & 4 else 0))
    return bits.at <= len(data) and all(band.is_whole() for band in bands)


def _precincts(
    main: dict[int, bytes], xs: tuple[int, int], ys: tuple[int, int], most: int
) -> Iterator[tuple[int, int, int, list[tuple[int, int, int]]]]:
    """Each one's resolution and place, and for each of its bands the columns and rows of blocks, and the bit planes."""
    cod, qcd = main[_COD], main[_QCD]
    for r in range(cod[5] + 1):
        level, sizes = cod[5] - r, cod[10 + r] if cod[0] & 1 else 0xFF
        wide, high = 1 << (sizes & 15), 1 << (sizes >> 4)
        columns, rows = _cells(*_reduced(xs, level), wide), _cells(*_reduced(ys, level), high)
        if len(columns) * len(rows) > most:
            raise ValueError("it has fewer bytes than packets")
        for row, column in product(rows, columns):
            layout = []
            for kind in (1, 2, 3) if r else (0,):
                across = _blocks(_reduced(xs, level + (r > 0), kind & 1), column, wide >> (r > 0), 4 << cod[6])
                down = _blocks(_reduced(ys, level + (r > 0), kind >> 1), row, high >> (r > 0), 4 << cod[7])
                layout.append((across, down, (qcd[0] >> 5) + (qcd[1 + 3 * max(r - 1, 0) + kind] >> 3) - 1))
            yield r, max(row * high << level, ys[0]), max(column * wide << level, xs[0]), layout


def _blocks(band: tuple[int, int], precinct: int, size: int, block: int) -> int:
    return len(_cells(max(band[0], precinct * size), min(band[1], (precinct + 1) * size), min(block, size)))


class _Bits:
    """In a header, the byte after 0xFF has only seven."""

    def __init__(self, data: bytes) -> None:
        self._data, self.at, self._byte, self._left = data, 0, 0, 0

    def take(self, count: int = 1) -> int:
        value = 0
        for _ in range(count):
            if not self._left:
                self._left, self._byte, self.at = 8 - (self._byte == 0xFF), self._data[self.at], self.at + 1
            self._left -= 1
            value = value << 1 | self._byte >> self._left & 1
        return value

    def skip(self, length: int) -> None:
        """To the header's end, and past so many bytes."""
        self.at, self._byte, self._left = self.at + (self._byte == 0xFF) + length, 0, 0


class _TagTree:
    def __init__(self, side: int) -> None:
        self._depth, self._nodes = (side - 1).bit_length(), dict[tuple[int, int, int], tuple[int, int]]()

    def read(self, bits: _Bits, x: int, y: int, limit: int) -> int:
        """A leaf's value, or `limit` if it is not below that."""
        value = 0
        for level in range(self._depth, -1, -1):
            least, is_known = self._nodes.get(node := (level, x >> level, y >> level), (0, 0))
            value = max(value, least)
            while value < limit and not is_known and not (is_known := bits.take()):
                value += 1
            self._nodes[node] = value, is_known
            if value >= limit:
                break
        return value


class _Band:
    """The code blocks of one band in one precinct."""

    def __init__(self, columns: int, rows: int, planes: int) -> None:
        self._columns, self._rows, self._planes = columns, rows, planes
        self._first_layers, self._empty_planes = _TagTree(max(columns, rows)), _TagTree(max(columns, rows))
        self._blocks: dict[tuple[int, int], tuple[int, int, int]] = {}
        """The passes that each should have, those that it has, and the bits of its lengths."""

    def is_whole(self) -> bool:
        return all(passes >= due for due, passes, _ in self._blocks.values())

    def read(self, bits: _Bits, layer: int, style: int) -> int:
        """Its part of a packet's header. Returns the bytes that follow for it."""
        length = 0
        for y, x in product(range(self._rows), range(self._columns)):
            if not (bits.take() if (y, x) in self._blocks else self._first_layers.read(bits, x, y, layer + 1) <= layer):
                continue
            if (y, x) not in self._blocks:
                self._blocks[y, x] = 3 * (self._planes - self._empty_planes.read(bits, x, y, 256)) - 2, 0, 3
            (due, passes, width), added = self._blocks[y, x], 1
            for size in (1, 1, 2, 5, 7):
                added += (more := bits.take(size))
                if more < (1 << size) - 1:
                    break
            while bits.take():
                width += 1
            if width > 32:
                raise ValueError("a length is out of range")
            parts = Counter(_codeword(number, style) for number in range(passes, passes + added))
            length += sum(bits.take(width + count.bit_length() - 1) for count in parts.values())
            self._blocks[y, x] = due, passes + added, width
        return length


def _codeword(number: int, style: int) -> int:
    """Which of a block's codeword segments holds this pass. Each has a length of its own."""
    if style & _TERMINATED:
        return number
    return 2 * (number // 3) + (number % 3 > 0) if style & _BYPASS and number >= 10 else 0

"""The vertices of a PLY file.

It is read here because plyfile is under the GPL, and trimesh fails on binary meshes of mixed polygons.
"""

import re
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import require_points_within
from streamseg._formats.named_points import require_points
from streamseg._typing import Array

_HEADER_BYTES = 1 << 20
_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_TYPES |= {"double": "f8"} | {np.dtype(code).name: code for code in (*_TYPES.values(), "f8", "i8", "u8")}


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[tuple[str, str, str | None]]
    """Name, type, and for a list the type of its length."""


def read_ply(data: bytes, path: str, max_points: int) -> dict[str, Array]:
    order, elements, at = _read_header(data, path)
    index = next((i for i, element in enumerate(elements) if element.name == "vertex"), None)
    if index is None or any(length_type for _, _, length_type in elements[index].properties):
        problem = "expected a vertex element of plain numbers"
        raise DataError(path, problem, kind="invalid", fix="export the points again")
    before, (_, count, properties) = elements[:index], elements[index]
    # Text may hold more digits than its declared type.
    dtype = np.dtype(
        [(name, "f8" if not order and name in ("x", "y", "z") else order + code) for name, code, _ in properties]
    )
    is_last = not any(element.rows for element in elements[index + 1 :])
    if order:
        for element in before:
            at = _skip(data, at, element, order)
        room = max(len(data) - at, 0) // dtype.itemsize
        require_points(path, count, room if is_last else min(count, room))
        require_points_within(path, count, max_points)
        table = np.frombuffer(data, dtype, count, min(at, len(data)))
    else:
        require_points_within(path, min(count, data.count(b"\n", at) + 1), max_points)
        first = sum(element.rows for element in before)
        lines = [line for line in data[at:].splitlines() if line.strip()][first : None if is_last else first + count]
        require_points(path, count, len(lines))
        table = np.loadtxt(lines, dtype, ndmin=1) if lines else np.empty(0, dtype)
    return {name: table[name] for name, _, _ in properties}


def _read_header(data: bytes, path: str) -> tuple[str, list[_Element], int]:
    """The byte order, which is empty for text, the elements, and where their data begins."""
    header = re.match(rb"(?s)(?:\xef\xbb\xbf)?ply\s(.*?)^end_header[ \r]*\n", data[:_HEADER_BYTES], re.MULTILINE)
    if header is None:
        raise DataError(path, "expected a PLY header", kind="unreadable", fix="is the file cut short? Replace it")
    order, elements = "", list[_Element]()
    for line in header[1].decode("latin-1").split("\n"):
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, rows] if rows.isdecimal():
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append((name, _TYPES[kind], _TYPES[length]))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append((name, _TYPES[kind], None))
            case ["format" | "element" | "property", *_]:
                problem = f"the header line {line[:80]!r} is not PLY"
                raise DataError(path, problem, kind="unreadable", fix="export the file again")
    return order, elements, header.end()


def _skip(data: bytes, at: int, element: _Element, order: str) -> int:
    sizes = [(int(code[1]), int(length_type[1]) if length_type else 0) for _, code, length_type in element.properties]
    if not any(length_size for _, length_size in sizes):
        return at + element.rows * sum(size for size, _ in sizes)
    for _ in range(element.rows):
        if at > len(data):
            break
        for size, length_size in sizes:
            length = int.from_bytes(data[at : at + length_size], "little" if order == "<" else "big")
            at += length_size + length * size if length_size else size
    return at

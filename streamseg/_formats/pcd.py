"""PCD files, through pypcd4. The header is held against the file first, since that allocates whatever it says."""

import codecs
import io
import re
import struct
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError, optional_library
from streamseg._formats.limits import require_points_within
from streamseg._formats.named_points import require_points
from streamseg._typing import Array

_HEADER_BYTES = 1 << 16
_LZF_BEST_RATIO = 90
_MOST_PCD_COLUMNS = 10_000
_COLORS = ("rgb", "rgba")


class _Field(NamedTuple):
    name: str
    size: int
    type: str
    width: int


def read_pcd(data: bytes, path: str, max_points: int) -> dict[str, Array]:
    library = optional_library("pypcd4", "pcd", "reading PCD files")
    data = data.removeprefix(codecs.BOM_UTF8)
    end = re.search(rb"(?m)^DATA[ \t]+(ascii|binary|binary_compressed)[ \r]*\n", data[:_HEADER_BYTES])
    lines = [line.lower().split() for line in data[: end.start() if end else 0].decode("latin-1").split("\n")]
    header = {words[0]: words[1:] for words in lines if words}
    if end is None or not header.get("points"):
        raise DataError(path, "expected a PCD header with POINTS and DATA", kind="unreadable", fix="replace the file")
    count, body, encoding = int(header["points"][0]), data[end.end() :], end[1].decode()
    fields = _fields(header)
    if (width := sum(abs(field.width) for field in fields)) > _MOST_PCD_COLUMNS:
        problem = f"its header gives {width:,} columns, past the limit of {_MOST_PCD_COLUMNS:,}"
        raise DataError(path, problem, kind="limit", fix="replace it")
    is_packed = encoding == "binary_compressed"
    unpacked = struct.unpack_from("<I", body, 4)[0] if is_packed and len(body) >= 8 else len(body)
    if is_packed and unpacked != count * sum(field.size * field.width for field in fields):
        fields = [field for field in fields if field.name != "_"]  # PCL compresses no padding
    if unpacked > len(body) * _LZF_BEST_RATIO or max(sum(field.width for field in fields), 3) * count > unpacked:
        require_points(path, count, -1)
    require_points_within(path, count, max_points)
    if header.get("width") and header.get("height"):
        require_points(path, count, int(header["width"][0]) * int(header["height"][0]))
    if encoding == "ascii":  # the library takes each space for a separator
        body = b"\n".join(filter(None, (b" ".join(line.split()) for line in body.splitlines())))
        fields = [_as_written(field, sum(f.width for f in fields[:at]), body) for at, field in enumerate(fields)]
    plain = io.BytesIO(_plain_header(fields, count, encoding) + body)
    table = np.atleast_1d(library.PointCloud.from_fileobj(plain).pc_data)
    require_points(path, count, len(table))

    columns: dict[str, Array] = {}
    stored = (table[name] for name in table.dtype.names or ())
    for field in fields:
        parts = list(islice(stored, field.width))
        if field.width > 1 and field.name != "_":
            if is_packed:  # a point's values lie side by side, and the library cuts them into columns
                parts = list(np.concatenate(parts).reshape(count, field.width).T)
            columns |= {f"{field.name}__{number:04}": part for number, part in enumerate(parts)}
        elif field.name in _COLORS and field.size == 4:
            word = np.ascontiguousarray(parts[0]).view(np.uint32)
            lost = np.where(np.isnan(parts[0]), np.nan, 0) if encoding == "ascii" else 0  # "nan" keeps no colour
            columns |= {"red": (word >> 16 & 255) + lost, "green": word >> 8 & 255, "blue": word & 255}
        elif field.name != "_":
            columns[field.name] = parts[0]
    return columns


def _fields(header: dict[str, list[str]]) -> list[_Field]:
    """Those that take room. What an old version leaves out is as PCL assumes it."""
    names = header.get("fields") or header.get("columns", [])
    usual = {"size": "4", "type": "f", "count": "1"}
    listed = zip(names, *(header.get(key) or [value] * len(names) for key, value in usual.items()), strict=True)
    return [_Field(name, int(size), kind.upper(), int(width)) for name, size, kind, width in listed if int(width)]


def _as_written(field: _Field, column: int, text: bytes) -> _Field:
    """Text may hold more digits than its declared type, and a colour's whole number under a float type."""
    if field.name in ("x", "y", "z") and field.type == "F":
        return field._replace(size=8)
    if field.name in _COLORS and field.type == "F":
        is_whole = all(line.split()[column].isdigit() for line in text.splitlines())
        return field._replace(type="U") if is_whole else field
    return field


def _plain_header(fields: list[_Field], count: int, encoding: str) -> bytes:
    """The library knows one version, and only plain names."""
    _, sizes, types, widths = (" ".join(map(str, column)) for column in zip(*fields, strict=True))
    names = " ".join(f"f{number}" for number in range(len(fields)))
    text = f"VERSION 0.7\nFIELDS {names}\nSIZE {sizes}\nTYPE {types}\nCOUNT {widths}\nWIDTH {count}\nHEIGHT 1\n"
    return f"{text}POINTS {count}\nDATA {encoding}\n".encode()

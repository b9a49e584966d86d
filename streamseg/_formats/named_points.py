"""Point files that name their columns, through their own libraries: PCD, LAS and LAZ.

Each header's size is checked against the file first, since the libraries would allocate whatever it says.
"""

import codecs
import importlib
import io
import re
import struct
from typing import Any

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import require_points_within
from streamseg._typing import Array

_HEADER_BYTES = 1 << 16
_LZF_BEST_RATIO = 90
_LAZ_CHUNK_POINTS = 1_000_000


def _library(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"reading {extra.upper()} files needs the extra: pip install 'streamseg[{extra}]'") from error


def require_points(path: str, promised: int, found: int) -> None:
    if found != promised:
        raise DataError(
            path, f"its header promises {promised} points, but the file holds more or fewer; is it cut short?"
        )


def read_pcd(data: bytes, path: str, max_points: int) -> dict[str, Array]:
    library = _library("pypcd4", "pcd")
    data = data.removeprefix(codecs.BOM_UTF8)
    header = re.match(rb"(?s).*?^POINTS\s+(\d+).*?^DATA\s+(\w+)[ \r]*\n", data[:_HEADER_BYTES], re.MULTILINE)
    if header is None:
        raise DataError(path, "expected a PCD header with POINTS and DATA; replace the file")
    count, body = int(header[1]), len(data) - header.end()
    is_packed = header[2] == b"binary_compressed"
    unpacked = struct.unpack_from("<I", data, header.end() + 4)[0] if is_packed and body >= 8 else body
    if unpacked > body * _LZF_BEST_RATIO or 3 * count > unpacked:
        require_points(path, count, -1)
    require_points_within(path, count, max_points)
    sides = re.findall(rb"(?m)^(?:WIDTH|HEIGHT)\s+(\d+)", header[0])
    require_points(path, count, int(sides[0]) * int(sides[1]) if len(sides) == 2 else count)
    if header[2] == b"ascii":  # the library takes each space for a separator
        rows = (b" ".join(line.split()) for line in data[header.end() :].splitlines())
        data = header[0] + b"\n".join(filter(None, rows))
    if header[2] == b"ascii" and re.search(rb"(?mi)^FIELDS\s+x\s+y\s+z\s", header[0]):
        # Text may hold more digits than its declared type.
        data = re.sub(rb"(?m)^SIZE\s+4\s+4\s+4", b"SIZE 8 8 8", data, count=1)
    table = np.atleast_1d(library.PointCloud.from_fileobj(io.BytesIO(data)).pc_data)
    require_points(path, count, len(table))
    columns: dict[str, Array] = {}
    for name in table.dtype.names or ():
        if name in ("rgb", "rgba") and table[name].itemsize == 4:
            word = np.ascontiguousarray(table[name]).view(np.uint32)
            if header[2] == b"ascii" and table[name].dtype.kind == "f" and (table[name] >= 1).any():
                word = table[name].astype(np.uint32)  # written as the integer's digits, under a float type
            columns |= {"red": word >> 16 & 255, "green": word >> 8 & 255, "blue": word & 255}
        elif not name.startswith(("_", "#")):  # padding
            columns[name] = table[name]
    return columns


def read_las(data: bytes, path: str, wanted: set[str], max_points: int) -> dict[str, Array]:
    """x, y and z are scaled to float64. Of the many other dimensions, only the `wanted` ones are filled."""
    with _library("laspy", "las").open(io.BytesIO(data), read_evlrs=False) as reader:
        header = reader.header
        room = (len(data) - header.offset_to_point_data) // header.point_format.size
        # From version 1.3 on, other records may follow the points.
        has_tail = header.are_points_compressed or header.version.minor >= 3
        is_short = room < header.point_count and not header.are_points_compressed
        if is_short or (
            room > header.point_count and (not has_tail or (header.point_count == 0 and not header.number_of_evlrs))
        ):
            require_points(path, header.point_count, room)
        require_points_within(path, header.point_count, max_points)
        names = [name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")]
        parts: dict[str, list[Array]] = {name: [np.empty(0)] for name in ("x", "y", "z", *names)}
        for chunk in reader.chunk_iterator(_LAZ_CHUNK_POINTS):  # so memory follows the data, not the header
            for name, values in parts.items():
                if name in ("x", "y", "z") or name.lower() in wanted:
                    values.append(np.array(chunk[name]))
    columns = {name: np.concatenate(values[1:] or values) for name, values in parts.items()}
    require_points(path, header.point_count, len(columns["x"]))
    return columns

"""PCD files, through pypcd4. The header is held against the file first, since that allocates whatever it says."""

import codecs
import io
import re
import struct

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import require_points_within
from streamseg._formats.named_points import optional_library, require_points
from streamseg._typing import Array

_HEADER_BYTES = 1 << 16
_LZF_BEST_RATIO = 90
_MOST_PCD_COLUMNS = 10_000


def read_pcd(data: bytes, path: str, max_points: int) -> dict[str, Array]:
    library = optional_library("pypcd4", "pypcd4", "pcd")
    data = data.removeprefix(codecs.BOM_UTF8)
    end = re.search(rb"(?m)^DATA[ \t]+(\w+)[ \r]*\n", data[:_HEADER_BYTES])
    lines = [line.lower().split() for line in data[: end.start() if end else 0].decode("latin-1").split("\n")]
    header = {words[0]: words[1:] for words in lines if words}
    if end is None or not header.get("points"):
        raise DataError(path, "expected a PCD header with POINTS and DATA", kind="unreadable", fix="replace the file")
    count, body, is_text = int(header["points"][0]), len(data) - end.end(), end[1] == b"ascii"
    if (width := sum(abs(int(number)) for number in header.get("count", ()))) > _MOST_PCD_COLUMNS:
        problem = f"its header gives {width:,} columns, past the limit of {_MOST_PCD_COLUMNS:,}"
        raise DataError(path, problem, kind="limit", fix="replace it")
    is_packed = end[1] == b"binary_compressed"
    unpacked = struct.unpack_from("<I", data, end.end() + 4)[0] if is_packed and body >= 8 else body
    if unpacked > body * _LZF_BEST_RATIO or max(width, 3) * count > unpacked:
        require_points(path, count, -1)
    require_points_within(path, count, max_points)
    if header.get("width") and header.get("height"):
        require_points(path, count, int(header["width"][0]) * int(header["height"][0]))
    if is_text:  # the library takes each space for a separator
        rows = (b" ".join(line.split()) for line in data[end.end() :].splitlines())
        data = data[: end.end()] + b"\n".join(filter(None, rows))
    if is_text and header.get("fields", [])[:3] == ["x", "y", "z"]:
        # Text may hold more digits than its declared type.
        data = re.sub(rb"(?m)^SIZE\s+4\s+4\s+4", b"SIZE 8 8 8", data, count=1)
    table = np.atleast_1d(library.PointCloud.from_fileobj(io.BytesIO(data)).pc_data)
    require_points(path, count, len(table))
    columns: dict[str, Array] = {}
    for name in table.dtype.names or ():
        if name in ("rgb", "rgba") and table[name].itemsize == 4:
            word = np.ascontiguousarray(table[name]).view(np.uint32)
            if is_text and table[name].dtype.kind == "f" and (table[name] >= 1).any():
                word = table[name].astype(np.uint32)  # written as the integer's digits, under a float type
            columns |= {"red": word >> 16 & 255, "green": word >> 8 & 255, "blue": word & 255}
        elif not name.startswith(("_", "#")):  # padding
            columns[name] = table[name]
    return columns

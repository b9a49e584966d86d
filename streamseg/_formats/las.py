"""LAS and LAZ files, through laspy.

Every count and size is held against the file first. The libraries allocate whatever they say, and the LAZ
decompressor ends the whole process if it cannot.
"""

import io
import struct
from typing import Any

import numpy as np

from streamseg._errors import DataError, optional_library
from streamseg._formats.limits import require_points_within
from streamseg._formats.named_points import require_points
from streamseg._typing import Array

_BYTES_AT_ONCE = 32 << 20
_SIZES = struct.Struct("<96xIIB")  # where the points begin, how many records lie before them, and their format
_RECORD_HEADER_BYTES, _COMPRESSED = 54, 0x80
_LASZIP = struct.Struct("<H30xH")  # the compressor, and how many items make a point
_LAYERED_COMPRESSOR, _EXTRA_BYTES_ITEM = 3, 14
_LAYERS_OF_ITEM = {10: 9, 11: 1, 12: 2, 13: 1}
_BYTES_OF_ITEM = {6: 20, 7: 8, 8: 6, 9: 29, 10: 30, 11: 6, 12: 8, 13: 29}


def read_las(data: bytes, path: str, wanted: set[str], max_points: int) -> dict[str, Array]:
    """x, y and z are scaled to float64. Of the many other dimensions, only the `wanted` ones are filled."""
    library = optional_library("laspy", "las", "reading LAS files", requirement="laspy[lazrs]")
    _require_counts(data, path)
    # The parallel decompressor would trust the chunk table's sizes, and start threads of its own.
    with library.open(io.BytesIO(data), read_evlrs=False, laz_backend=library.LazBackend.Lazrs) as reader:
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
        if header.are_points_compressed and header.point_count:
            _require_chunks(data, header, path)
        names = [name for name in header.point_format.dimension_names if name not in ("X", "Y", "Z")]
        parts: dict[str, list[Array]] = {name: [np.empty(0)] for name in ("x", "y", "z", *names)}
        for chunk in reader.chunk_iterator(_BYTES_AT_ONCE // header.point_format.size):  # so memory follows the data
            for name, values in parts.items():
                if name in ("x", "y", "z", "withheld") or name.lower() in wanted:
                    values.append(np.array(chunk[name]))
    columns = {name: np.concatenate(values[1:] or values) for name, values in parts.items()}
    require_points(path, header.point_count, len(columns["x"]))
    return columns


def _damaged(path: str) -> DataError:
    problem = "its header promises more than the file holds, or is damaged"
    return DataError(path, problem, kind="unreadable", fix="is the file cut short? Replace it")


def _require_counts(data: bytes, path: str) -> None:
    start, records, point_format = _SIZES.unpack_from(data)
    chunks = 0
    if point_format & _COMPRESSED:
        # A writer that could not seek back leaves the chunk table's offset at the very end.
        offsets = (int.from_bytes(data[at : at + 8], "little", signed=True) for at in (start, len(data) - 8))
        table = next((offset for offset in offsets if offset > start), len(data))
        chunks = int.from_bytes(data[table + 4 : table + 8], "little")
    if start > len(data) or records * _RECORD_HEADER_BYTES > start or chunks > len(data):
        raise _damaged(path)


def _require_chunks(data: bytes, header: Any, path: str) -> None:
    """A layered chunk is one plain point, its number of points, each layer's size, and the layers."""
    description = header.vlrs.get("LasZipVlr")[0].record_data
    compressor, count = _LASZIP.unpack_from(description)
    items = list(struct.iter_unpack("<HH2x", description[_LASZIP.size :][: 6 * count]))
    is_known = all(size == _BYTES_OF_ITEM.get(kind, size) > 0 for kind, size in items)
    layers = sum(size if kind == _EXTRA_BYTES_ITEM else _LAYERS_OF_ITEM.get(kind, 0) for kind, size in items)
    is_consistent = (compressor == _LAYERED_COMPRESSOR) == (layers > 0)
    if not (is_known and is_consistent) or sum(size for _, size in items) != header.point_format.size:
        raise _damaged(path)
    at, remaining = header.offset_to_point_data + 8, header.point_count
    while layers and remaining > 0:
        points, *sizes = struct.unpack_from(f"<{1 + layers}I", data, at := at + header.point_format.size)
        at, remaining = at + 4 * (1 + layers) + sum(sizes), remaining - points
        if at > len(data):
            raise _damaged(path)

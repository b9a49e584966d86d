"""From any point file to float32 columns about an origin."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError, some_of
from streamseg._formats.las import read_las
from streamseg._formats.limits import MAX_POINTS, require_points_within, unread_size
from streamseg._formats.npy import parse_npy
from streamseg._formats.pcd import read_pcd
from streamseg._formats.phases import Phases, phased
from streamseg._formats.ply import read_ply
from streamseg._formats.raw_points import largest_in, read_binary
from streamseg._formats.text_points import read_table_text
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Array

POINT_SUFFIXES = (".pcd.bin", ".bin", ".npy", ".txt", ".csv", ".xyz", ".pts", ".pcd", ".ply", ".las", ".laz")
_MOST_UNNAMED_COLUMNS = 64
XYZ = ("x", "y", "z")
MILLIMETRE_RANGE = 16384
"""Below this, float32 is within half a millimetre of a coordinate in metres."""
_NPY = b"\x93NUMPY"
_SIGNATURES = (_NPY, b"LASF", b"ply\nformat", b"ply\r\nformat", b"# .PCD", b"PK\3\4")
Origin = tuple[float, float, float]


class PointOptions(NamedTuple):
    columns: tuple[str, ...] | None = None
    label_column: str | None = None
    origin: Origin | None = None


class PointTable(NamedTuple):
    points: Array
    columns: tuple[str, ...]
    origin: Origin
    labels: Array | None
    is_withheld: Array | None = None
    """LAS treats such points as deleted."""
    largest: float = math.nan
    """The largest magnitude among `points`, if that is known."""


def default_columns(width: int) -> tuple[str, ...]:
    return (*XYZ, "intensity") if width == 4 else (*XYZ, *(f"column_{number}" for number in range(3, width)))


def _raw_columns(path: str) -> tuple[str, ...]:
    return (*XYZ, "intensity", "ring") if path.lower().endswith(".pcd.bin") else default_columns(4)


@phased
def read_points(
    path: str, options: PointOptions, max_points: int = MAX_POINTS, reads: Reads = DIRECT
) -> Phases[PointTable]:
    is_bin, columns = path.lower().endswith(".bin"), options.columns or _raw_columns(path)
    if is_bin:
        require_points_within(path, unread_size(path, reads) // (4 * len(columns)), max_points)
    yield
    data = reads.read(path)
    is_raw = is_bin and not data.startswith(_SIGNATURES)
    largest = largest_in(data) if is_raw else math.nan
    yield
    if not data:
        raise DataError(path, "expected points, found an empty file", kind="unreadable", fix="replace it")
    if is_raw and (options.origin or largest < MILLIMETRE_RANGE) and _needs_no_change(columns, options):
        require_points_within(path, len(data) // (4 * len(columns)), max_points)
        return PointTable(read_binary(data, path, len(columns), largest), columns, (0.0, 0.0, 0.0), None, None, largest)
    try:
        named, chosen = _read_columns(data, path, options, max_points)
    except (DataError, ImportError):
        raise
    except BaseException as error:  # the formats' libraries raise many types, and a panic in Rust is no Exception
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        problem = f"the point file is damaged or cut short ({error!r:.200})"
        raise DataError(path, problem, kind="unreadable", fix="replace it") from error
    named = {name.lower(): values for name, values in named.items()}
    names = (*XYZ, *(name for name in chosen or named if name not in (*XYZ, options.label_column)))
    if missing := [name for name in (*names, options.label_column) if name and np.ndim(named.get(name, 0)) != 1]:
        problem = f"expected the column {some_of(missing)}, found {some_of(list(named), 30)}"
        raise DataError(path, problem, kind="point_width", fix="see columns=")
    origin = options.origin or _origin([named[axis] for axis in XYZ], path)
    points = np.empty((len(named["x"]), len(names)), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for number, name in enumerate(names):
            points[:, number] = (
                named[name] - np.float64(origin[number]) if number < 3 and origin[number] else named[name]
            )
    is_withheld = named["withheld"] > 0 if data.startswith(b"LASF") and "withheld" not in names else None
    return PointTable(points, names, origin, named[options.label_column] if options.label_column else None, is_withheld)


def _needs_no_change(columns: tuple[str, ...], options: PointOptions) -> bool:
    """Whether a raw file's columns and origin are as wanted, so that it can be used without a copy."""
    are_distinct = len(set(map(str.lower, columns))) == len(columns)
    return columns[:3] == XYZ and are_distinct and not (options.label_column or any(options.origin or ()))


def _read_columns(
    data: bytes, path: str, options: PointOptions, max_points: int
) -> tuple[dict[str, Array], Sequence[str] | None]:
    """The file's columns, and those to use if not all."""
    name, chosen = path.lower(), options.columns
    header: Sequence[str] | None = None
    if data.startswith(b"LASF"):
        chosen = chosen or (*XYZ, "intensity")
        return read_las(data, path, {*chosen, options.label_column or ""}, max_points), chosen
    if name.endswith((".las", ".laz")):
        raise DataError(path, f"expected a LAS header, found {data[:8]!r}", kind="unreadable", fix="replace the file")
    if name.endswith(".ply") or data.startswith((b"ply\nformat", b"ply\r\nformat")):
        return read_ply(data, path, max_points), chosen
    if name.endswith(".pcd") or data.startswith(b"# .PCD"):
        return read_pcd(data, path, max_points), chosen
    if data.startswith(b"PK\3\4"):
        problem = "expected points, found a zip file, as np.savez and torch.save write"
        raise DataError(path, problem, kind="unreadable", fix="save the one array with np.save")
    if name.endswith(".bin") and not data.startswith(_NPY):
        header = chosen or _raw_columns(path)
        require_points_within(path, len(data) // (4 * len(header)), max_points)
        table = read_binary(data, path, len(header), largest_in(data))
    elif name.endswith((".npy", ".bin")):
        table = parse_npy(data, path)
        require_points_within(path, len(table), max_points)  # it is still a view of the file
        if table.dtype.names:
            return {column: table[column] for column in table.dtype.names}, chosen
    else:
        table, header = read_table_text(data, path, chosen and {*chosen, options.label_column or "x"}, max_points)
    if table.ndim != 2 or table.shape[1] < 3 or table.dtype.kind not in "uif":
        problem = f"expected numbers of shape (N, 3 or more), found {table.shape} {table.dtype}"
        raise DataError(path, problem, kind="point_width", fix="save them in that form")
    if not (header or chosen) and len(table) <= _MOST_UNNAMED_COLUMNS < table.shape[1]:
        problem = f"expected a row for each point, found shape {table.shape}"
        raise DataError(path, problem, kind="invalid", fix="transpose it, or give columns=")
    header = header or chosen or default_columns(table.shape[1])
    if not len(header) == len(set(header)) == table.shape[1]:
        problem = f"it has {table.shape[1]} columns, but {len(set(header))} are named: {', '.join(header)}"
        raise DataError(path, problem, kind="point_width", fix="name each once with columns=")
    return dict(zip(header, table.T, strict=True)), chosen


def _origin(axes: list[Array], path: str) -> Origin:
    """Zero, or for survey coordinates the cloud's centre in whole units."""
    if all(np.abs(values).max(initial=0) < MILLIMETRE_RANGE for values in axes):  # false for NaN too
        return 0.0, 0.0, 0.0
    finite = [values[np.isfinite(values)].astype(np.float64) for values in axes]
    if not all(values.size for values in finite) or all(np.abs(values).max() < MILLIMETRE_RANGE for values in finite):
        return 0.0, 0.0, 0.0
    x, y, z = (float(np.rint((values.min() + values.max()) / 2)) for values in finite)
    if max(np.ptp(values) for values in finite) <= 2 * MILLIMETRE_RANGE:
        return x, y, z
    for origin in ((x, y, z), (0.0, 0.0, 0.0)):  # whole millimetres, or values that were float32, still fit
        with np.errstate(over="ignore"):
            losses = [(v - at).astype(np.float32) + np.float64(at) - v for v, at in zip(finite, origin, strict=True)]
        if all(np.abs(loss).max() <= 1e-3 for loss in losses):
            return origin
    problem = f"it spans over {2 * MILLIMETRE_RANGE} units, so float32 cannot keep its coordinates to a thousandth"
    raise DataError(path, problem, kind="limit", fix="cut it in tiles, or accept the rounding by giving origin=")


def read_point_labels(path: str, count: int, reads: Reads = DIRECT) -> tuple[Array, Array | None]:
    """(N,) classes, and instance numbers if it is a SemanticKITTI .label, which packs both in 32 bits.

    Args:
        count: How many points the cloud has, which tells how wide a raw file's labels are.
    """
    data = reads.read(path)
    if path.lower().endswith(".npy") or data.startswith(_NPY):
        labels = parse_npy(data, path)
        if labels.shape[1:] not in ((), (1,)) or labels.ndim == 0 or labels.dtype.kind not in "buif":
            problem = f"expected one number for each point, found {labels.shape} {labels.dtype}"
            raise DataError(path, problem, kind="invalid", fix="save them in that form")
        return labels.reshape(-1), None
    if path.lower().endswith(".bin"):
        if len(data) not in (count, 8 * count):
            problem = f"expected a uint8 or an int64 for each of {count} points, found {len(data)} bytes"
            fix = "check that it belongs to the cloud; save other types as .npy, and name SemanticKITTI's .label"
            raise DataError(path, problem, kind="size_mismatch", fix=fix)
        return np.frombuffer(data, "u1" if len(data) == count else "<i8"), None
    if len(data) % 4:
        problem = f"expected 32-bit labels, found {len(data)} bytes"
        raise DataError(path, problem, kind="unreadable", fix="is the file cut short? Replace it")
    halves = np.frombuffer(data, "<u2").reshape(-1, 2)
    if (not data.strip(b"-0123456789 \r\n") and b"\n" in data) or (halves == 0xFFFF).all(1).any():
        problem = "expected SemanticKITTI's unsigned 32-bit labels, found text or −1"
        raise DataError(path, problem, kind="invalid", fix="save them as .npy")
    return halves[:, 0], halves[:, 1].astype(np.int32)

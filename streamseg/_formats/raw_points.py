"""Point files that are a plain table: float32 binary, NumPy and text."""

import io
import re
from collections.abc import Sequence

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.text import decode_text
from streamseg._typing import Array

_WIDTHS = range(3, 9)
_PERIOD = 840  # every width divides it
_LARGEST_COORDINATE = 1e8


def read_binary(data: bytes, path: str, width: int) -> Array:
    """(N, width) float32. The file does not state its width, so its size and its values are both tested."""
    if len(data) % 4:
        raise DataError(path, f"expected float32 values, found {len(data)} bytes; is the file cut short?")
    values = np.frombuffer(data, "<f4")
    fitting = [candidate for candidate in _WIDTHS if len(values) % candidate == 0]
    likely = _likely_width(values, width)
    if likely is not None or len(values) % width:
        found = f"its {len(values)} values fit widths {fitting}"
        found += f", and repeat like {likely} columns" if likely else "" if fitting else "; is the file cut short?"
        raise DataError(path, f"expected {width} columns, but {found}; give the right ones as columns=")
    table = values.reshape(-1, width)
    head = np.abs(table[:_PERIOD, :3])
    if (np.isfinite(head) & (head > _LARGEST_COORDINATE)).sum() > head.size / 20:
        raise DataError(
            path, "expected little-endian float32, found absurd coordinates; is it float64? Save it as .npy"
        )
    return table


def _likely_width(values: Array, width: int) -> int | None:
    """Another width, if columns differ clearly at that one and hardly at `width`, where they would be mixed."""
    blocks = len(values) // _PERIOD
    if blocks == 0 or _PERIOD % width:
        return None
    sample = values[: blocks * _PERIOD].reshape(blocks, _PERIOD)[:: max(blocks // 4, 1)]
    squashed = np.arcsinh(10 * np.where(np.isfinite(sample), sample, 0).astype(np.float64))
    both = np.stack([squashed, np.abs(squashed)])
    means, spread = both.mean(1), both.var((1, 2)).sum()
    contrast = {w: means.reshape(2, -1, w).mean(1).var(1).sum() for w in {*_WIDTHS, width}}
    # A multiple of the true width can gain from a scanner's own period, so it must gain more.
    rivals = {w: c for w, c in contrast.items() if c > max(0.05 * spread, contrast[width] * (1.3 if w % width else 4))}
    return min((w for w, value in rivals.items() if value > 0.9 * max(rivals.values())), default=None)


def read_npy(data: bytes, path: str) -> Array:
    """It never unpickles, and it trusts no size that the file's own length does not bear out."""
    file = io.BytesIO(data)
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError("it holds Python objects, which are never loaded")
        return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C")
    except Exception as error:  # the header's parser raises many types
        raise DataError(path, f"the NumPy file is damaged or cut short ({error}); save it again") from error


def read_table_text(data: bytes, path: str) -> tuple[Array, Sequence[str] | None]:
    """(N, F) float64, and the header's names. Values are apart by white space, commas or semicolons."""
    lines = [(n, line.strip()) for n, line in enumerate(decode_text(data, path).splitlines(), 1) if line.strip(" \t,;")]
    start = next((i for i, (_, line) in enumerate(lines) if _numbers(line) is not None), len(lines))
    header = _fields(lines[start - 1][1].lstrip("#/ ")) if start else []
    rows = [(number, line) for number, line in lines[start:] if not line.startswith("#")]
    names = (
        [name.strip("\"' ") for name in header]
        if {"x", "y", "z"} <= {n.strip("\"' ").lower() for n in header}
        else None
    )
    if stray := [n for n, line in lines[:start] if re.match(r"[-+.\d]+[\s,;]+[-+.\d]", line)]:
        raise DataError(path, f"line {stray[0]} is no row of numbers with decimal points; correct it")
    if rows and rows[0][1].isdecimal():  # a .pts file begins with its length
        if int(rows[0][1]) != len(rows) - 1:
            raise DataError(path, f"its first line promises {rows[0][1]} points, found {len(rows) - 1}")
        rows = rows[1:]
    if not rows:
        raise DataError(path, "expected rows of numbers with decimal points, found none")
    try:
        return np.loadtxt([line for _, line in rows], delimiter=_separator(rows[0][1]), quotechar='"', ndmin=2), names
    except ValueError as error:
        width = len(_fields(rows[0][1]))
        number, line = next(((n, text) for n, text in rows if len(_numbers(text) or ()) != width), rows[0])
        raise DataError(path, f"line {number} ({line[:60]!r}) is not {width} numbers; correct it") from error


def _separator(line: str) -> str | None:
    if ";" in line:
        return ";"
    return "," if "," in line and not re.search(r"\d\s+[-\d]", line) else None  # "1,5 2,5" has decimal commas


def _fields(line: str) -> list[str]:
    return line.split(_separator(line))


def _numbers(line: str) -> list[float] | None:
    try:
        return [float(field.strip('" ')) for field in _fields(line)]
    except ValueError:
        return None

"""NumPy's .npy format. `np.load` is not used, since it would allocate whatever a header says."""

import io
from typing import Any, BinaryIO

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.picture import Picture, check_size
from streamseg._typing import Array

SIGNATURE = b"\x93NUMPY"
MOST_BANDS = 16
"""An axis up to this length is taken for bands, where an array's shape leaves that in doubt."""


def read_npy_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran's order, and the type. It leaves `file` at the first value."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)


def parse_npy(data: bytes, path: str) -> Array:
    """A read-only view of `data`, whose length must bear out the header. It never unpickles."""
    file = io.BytesIO(data)
    try:
        shape, is_fortran, dtype = read_npy_header(file)
        if dtype.hasobject:
            problem = "it holds Python objects, which are never loaded"
            raise DataError(path, problem, kind="unsupported", fix="save a plain array of numbers")
        return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if is_fortran else "C")
    except DataError:
        raise
    except Exception as error:  # the header's parser raises many types
        problem = f"the NumPy file is damaged or cut short ({error})"
        raise DataError(path, problem, kind="unreadable", fix="save it again") from error


def decode_npy(data: bytes, path: str, max_pixels: int) -> Picture:
    array = parse_npy(data, path)
    shape, dtype = array.shape, array.dtype
    if dtype.kind not in "buif" or dtype.itemsize > 8 or len(shape) not in (2, 3) or min(shape) < 1:
        problem = f"expected numbers of shape (height, width) or with channels last, found {shape} {dtype}"
        raise DataError(path, problem, kind="invalid", fix="save it in that form")
    if len(shape) == 3 and shape[0] <= MOST_BANDS < min(shape[1:]):
        problem = f"expected channels last, but the shape {shape} seems to have them first"
        fix = "save np.moveaxis(array, 0, -1), or read a volume with sources.slices"
        raise DataError(path, problem, kind="invalid", fix=fix)
    check_size(path, shape[0], shape[1], max_pixels)
    return Picture(np.ascontiguousarray(np.atleast_3d(array), dtype.newbyteorder("=")))

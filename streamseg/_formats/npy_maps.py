"""A per-pixel field in NumPy's .npy format."""

import io
import math

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.options import DecodeOptions
from streamseg._formats.picture import Picture, check_size
from streamseg._formats.storage import read_bytes


def read_npy(path: str, options: DecodeOptions) -> Picture:
    """The header is checked against the file first, since `np.load` would allocate whatever it says."""
    file = io.BytesIO(data := read_bytes(path))
    try:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
    except Exception as error:  # its parser raises many types
        raise DataError(path, f"expected a .npy file ({error}); replace it") from error
    if dtype.kind not in "buif" or dtype.itemsize > 8 or len(shape) not in (2, 3) or min(shape) < 1:
        raise DataError(path, f"expected numbers of shape (height, width) or with channels last, found {shape} {dtype}")
    check_size(path, shape[0], shape[1], options.max_pixels)
    if math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise DataError(path, f"its length does not fit its header's {shape} {dtype}; is it cut short?")
    array = np.ndarray(shape, dtype, data, file.tell(), order="F" if is_fortran else "C")
    return Picture(np.ascontiguousarray(np.atleast_3d(array), dtype.newbyteorder("=")))

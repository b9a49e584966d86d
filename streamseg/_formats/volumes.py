"""Volumes in NIfTI and .npy files. nibabel reads and writes NIfTI's headers."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
from isal import igzip

from streamseg._errors import DataError, optional_library
from streamseg._formats import npy
from streamseg._formats.picture import damaged
from streamseg._formats.unread import format_name
from streamseg._storage import open_file, stamp
from streamseg._typing import Array

NIFTI_SUFFIXES = (".nii.gz", ".nii")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, ".npy")
_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 16 << 10
_MOST_INFLATION = 1032
"""Deflate's own limit."""
_MOST_BEFORE_VOXELS, _MOST_AFTER_VOXELS = 256 << 20, 1 << 20
_MILLIMETRES = {1: 1000.0, 3: 0.001}
"""By NIfTI's code for a unit. A file that names none is taken to be in millimetres."""
_SILENT = logging.Logger("nibabel's repairs", logging.CRITICAL + 1)


class Header(NamedTuple):
    """What a volume's file says of itself. All is in the order of its stored axes.

    Attributes:
        shape: Three lengths, without `channels`.
        offset: Where the voxels start, after inflating.
        slope, intercept: A voxel's value is slope × stored + intercept.
        affine: Three rows from (i, j, k, 1) to millimetres, or None if the file does not say where it lies.
        orientation: The side of the body towards which each axis points most, such as "RAS"; or None.
        voxel_size: In millimetres. None for .npy.
    """

    path: str
    shape: tuple[int, ...]
    channels: int
    dtype: np.dtype[Any]
    offset: int
    order: Literal["C", "F"] = "F"
    slope: float = 1.0
    intercept: float = 0.0
    affine: tuple[tuple[float, ...], ...] | None = None
    orientation: str | None = None
    voxel_size: tuple[float, ...] | None = None

    @property
    def is_nifti(self) -> bool:
        return self.voxel_size is not None

    @property
    def is_scaled(self) -> bool:
        return (self.slope, self.intercept) != (1, 0)

    @property
    def voxel_bytes(self) -> int:
        return math.prod(self.shape) * self.channels * self.dtype.itemsize

    def voxels_from(self, other: "Header") -> float:
        """The furthest that a voxel of `other` lies from the same one here, in voxels. Infinite if only one says."""
        if self.affine is None or other.affine is None:
            return 0.0 if self.affine is other.affine and self.is_nifti == other.is_nifti else math.inf
        own = np.array(self.affine)
        corners = np.vstack([np.indices((2, 2, 2)).reshape(3, -1) * np.array(self.shape)[:, None], np.ones(8)])
        return float(np.abs(np.linalg.solve(own[:, :3], (np.array(other.affine) - own) @ corners)).max())


def read_header(path: str) -> Header:
    with open_file(path) as file, _inflating(file, path) as content:
        header = _parsed(content.read(_HEAD_BYTES), path)
        size, needed = stamp(path)[0], header.offset + header.voxel_bytes
        if 0 <= size * (1 if content is file else _MOST_INFLATION) < needed:
            raise _cut_short(header, f"the file has only {size:,}")
        return header


def parse_voxels(data: bytes, header: Header) -> Array:
    """(I, J, K, C) as they are stored, read-only. `data` is the whole file."""
    path, end = header.path, header.offset + header.voxel_bytes
    with _inflating(io.BytesIO(data), path) as content:
        if data.startswith(_GZIP):
            data = content.read(end)
            if len(content.read(_MOST_AFTER_VOXELS)) == _MOST_AFTER_VOXELS:  # only the end has the checksum
                raise ValueError("it goes on long after its last voxel")
        _require_unchanged(data[:_HEAD_BYTES], header)
    if len(data) < end:
        raise _cut_short(header, f"it ends after {len(data):,}")
    flat = np.frombuffer(data, header.dtype, header.voxel_bytes // header.dtype.itemsize, header.offset)
    return flat.reshape((*header.shape, header.channels), order=header.order)


def encode_like(like: Header, values: Array, is_compressed: bool) -> bytes:
    """A file of (I, J, K) integers with all of `like`'s header, but for what says how the values are stored."""
    if not like.is_nifti:
        np.save(file := io.BytesIO(), values)
        return file.getvalue()
    with open_file(like.path) as source, _inflating(source, like.path) as content:
        _require_unchanged(start := content.read(max(like.offset, _HEAD_BYTES)), like)
    header = _nifti_header(start, like.path)
    if like.channels > 1:
        header.set_data_shape(like.shape)
        header.set_intent("none")
    if like.is_scaled or values.dtype != like.dtype:
        header.set_data_dtype(values.dtype.newbyteorder("=").name)
        header.set_slope_inter(1, 0)
        header["cal_min"] = header["cal_max"] = 0  # or a viewer would show the classes in the image's window
    voxels = values.astype(header.get_data_dtype(), copy=False).tobytes("F")
    data: bytes = header.binaryblock + start[len(header.binaryblock) : like.offset] + voxels
    return igzip.compress(data, mtime=0) if is_compressed else data


@contextmanager
def _inflating(file: BinaryIO, path: str) -> Iterator[Any]:
    """The file's content. Whatever goes wrong in the block is blamed on the file."""
    try:
        is_compressed = file.read(len(_GZIP)) == _GZIP
        file.seek(0)
        with np.errstate(all="ignore"):
            yield igzip.open(file) if is_compressed else file  # type: ignore[no-untyped-call]
    except (DataError, ImportError, MemoryError):
        raise
    except Exception as error:  # the headers' parsers raise many types
        raise damaged(path, "volume's", error) from error


def _require_unchanged(start: bytes, header: Header) -> None:
    if _parsed(start, header.path) != header:
        raise DataError(header.path, "it has changed since it was listed", kind="invalid", fix="call the source again")


def _cut_short(header: Header, found: str) -> DataError:
    voxels = "×".join(map(str, header.shape))
    problem = f"it is cut short: its {voxels} voxels need {header.offset + header.voxel_bytes:,} bytes, but {found}"
    return DataError(header.path, problem, kind="unreadable", fix="copy or download it again")


def _parsed(start: bytes, path: str) -> Header:
    header = _of_npy(start, path) if start.startswith(npy.SIGNATURE) else _of_nifti(_nifti_header(start, path), path)
    if min(*header.shape, header.channels) < 1 or header.offset > _MOST_BEFORE_VOXELS:
        raise ValueError(f"its header gives the shape {(*header.shape, header.channels)} from byte {header.offset}")
    if header.dtype.kind not in "buif" or header.dtype.itemsize > 8:
        problem = f"expected voxels that are real numbers, found {header.dtype}"
        raise DataError(path, problem, kind="unsupported", fix="save plain numbers, with channels on a fourth axis")
    return header


def _of_npy(start: bytes, path: str) -> Header:
    shape, is_fortran, dtype = npy.read_npy_header(file := io.BytesIO(start))
    if len(shape) not in (3, 4):
        problem = f"expected a volume with three axes, or four with channels last, found the shape {shape}"
        raise DataError(
            path, problem, kind="unsupported", fix="read images with sources.segmentation or sources.images"
        )
    return Header(path, shape[:3], math.prod(shape[3:]), dtype, file.tell(), "F" if is_fortran else "C")


def _nibabel(path: str) -> Any:
    return optional_library("nibabel", "nifti", f"reading {path}")


def _nifti_header(start: bytes, path: str) -> Any:
    """nibabel's, exactly as it is stored."""
    nibabel = _nibabel(path)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            header = kind(start[: kind.sizeof_hdr], check=False)
            if header["magic"].item() == kind.single_magic:
                return header
            problem = "it is the header of a pair of .hdr and .img files"
            raise DataError(path, problem, kind="unsupported", fix="save the volume as .nii.gz")
    if (name := format_name(start)) not in (None, "NIfTI"):
        raise DataError(path, f"its format is {name}", kind="unsupported", fix="convert it to NIfTI or .npy")
    raise ValueError("it does not start with a whole NIfTI or NumPy header")


def _of_nifti(header: Any, path: str) -> Header:
    header.check_fix(logger=_SILENT)
    lengths = [*map(int, header.get_data_shape()), 1, 1, 1]
    if len([length for length in lengths[3:] if length != 1]) > 1:
        problem = f"expected at most one axis beside the three of space, found the shape {header.get_data_shape()}"
        raise DataError(path, problem, kind="unsupported", fix="save each time point as a volume of its own")
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    sizes, affine, orientation = header["pixdim"][1:4].astype(np.float64), None, None
    if header["sform_code"] or header["qform_code"]:
        matrix = header.get_best_affine()
        if not np.isfinite(matrix).all() or None in (sides := _nibabel(path).aff2axcodes(matrix)):
            raise ValueError("its affine does not span three dimensions")
        affine, orientation = tuple(map(tuple, (matrix[:3] * unit).tolist())), "".join(sides)
        # Some writers fill in only one of the two.
        sizes = np.linalg.norm(matrix[:3, :3], axis=0) if (sizes == 1).all() else sizes
    if not (np.isfinite(sizes * unit) & (sizes * unit > 0)).all():
        raise ValueError(f"its voxels have the size {sizes.tolist()}")
    slope, intercept = header.get_slope_inter()
    offset = max(header.get_data_offset(), header.single_vox_offset)
    stored = tuple(lengths[:3]), math.prod(lengths[3:]), header.get_data_dtype(), offset
    place = affine, orientation, tuple((sizes * unit).tolist())
    return Header(path, *stored, "F", slope or 1.0, intercept or 0.0, *place)

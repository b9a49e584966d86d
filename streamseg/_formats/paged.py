"""Arrays that are read or computed only by the window."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from isal import isal_zlib

from streamseg._errors import DataError, restated
from streamseg._formats.labels import LabelCoding
from streamseg._formats.picture import Picture
from streamseg._formats.recent import Recent
from streamseg._formats.tiff_windows import TiffWindows
from streamseg._typing import Array, Shape

BLOCK = 256
"""The side of the squares in which a label map's classes are counted. Crops depend on it, so it must never change."""
_SCANNED_WIDTH = 2048


class Windows(Protocol):
    """An open image file."""

    path: str
    shape: Shape
    version: object

    @property
    def most_kept_bytes(self) -> int: ...

    def blank(self) -> Picture: ...

    def read(self, top: int, left: int, bottom: int, right: int) -> Picture: ...


class Paged:  # not an ABC, for which `isinstance` runs Python code
    """Stands for an (H, W) or (H, W, C) array. `nbytes` is the most memory that it holds."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int
    origin: Hashable = None
    """Equal for those with equal values, so that what is learnt of one can be kept. None if that is unknown."""

    @abstractmethod
    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        """C-contiguous and read-only."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.window(0, 0, *self.shape[:2]), dtype, copy=copy)


def window_of(source: Array | Paged, top: int, left: int, bottom: int, right: int) -> Array:
    return source.window(top, left, bottom, right) if isinstance(source, Paged) else source[top:bottom, left:right]


class Computed(Paged):
    """A window is `compute(*arguments, top, left, bottom, right)`. It pickles if they do."""

    def __init__(
        self, compute: Callable[..., Array], arguments: tuple[Any, ...], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._compute, self._arguments, self.shape, self.dtype = compute, arguments, shape, dtype
        self.nbytes = sum(getattr(part, "nbytes", 0) for part in _parts(arguments))

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        array = np.ascontiguousarray(self._compute(*self._arguments, top, left, bottom, right), self.dtype)
        array.flags.writeable = False
        return array


def computed(
    compute: Callable[..., Array],
    arguments: tuple[Any, ...],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    is_lazy: bool | None = None,
) -> Array | Paged:
    """A `Computed`, by default only if one of `arguments` is paged, and else its array.

    The arguments are arrays, paged ones with an origin, hashable values, and tuples of those.
    """
    result, parts = Computed(compute, arguments, shape, dtype), list(_parts(arguments))
    if not (any(isinstance(part, Paged) for part in parts) if is_lazy is None else is_lazy):
        return result.window(0, 0, shape[0], shape[1])
    result.origin = compute.__qualname__, getattr(compute, "__self__", None), shape, *map(_origin_of, parts)
    return result


def _parts(arguments: tuple[Any, ...]) -> Iterator[Any]:
    for argument in arguments:
        yield from _parts(argument) if type(argument) is tuple else (argument,)


def _origin_of(part: Any) -> Any:
    if isinstance(part, np.ndarray):
        return part.shape, part.dtype, isal_zlib.crc32(np.ascontiguousarray(part).data)
    return (part.origin or object()) if isinstance(part, Paged) else part


class PagedFile(Paged):
    """Stands for the array that `convert` would make of the whole file."""

    def __init__(
        self, file: Windows, convert: Callable[[Picture], Array], like: Array | None = None, origin: Hashable = None
    ) -> None:
        """`like` is any converted window."""
        self.file, self.convert, self.origin = file, convert, origin
        like = convert(file.blank()) if like is None else like
        self.shape, self.dtype, self.nbytes = (*file.shape, *like.shape[2:]), like.dtype, file.most_kept_bytes

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        array = np.ascontiguousarray(self.convert(self.file.read(top, left, bottom, right)), self.dtype)
        array.flags.writeable = False
        return array


class _Census(NamedTuple):
    like: Array
    counts: Array
    """(N, 4) int64: a block's row and column, a class in it, and its pixels."""


_censuses: Recent[_Census] = Recent(256 << 20, lambda census: census.counts.nbytes)


class PagedLabels(PagedFile):
    """Class ids. The whole file is checked once in each process, so a bad value is found whichever crop is drawn."""

    def __init__(self, file: TiffWindows, coding: LabelCoding) -> None:
        self._scan, origin = partial(_scan, file, coding), (file.path, file.version, coding)
        like = _censuses.get(origin, self._scan).like
        super().__init__(file, partial(coding.window_ids, path=file.path), like, origin)

    def census(self) -> _Census:
        return _censuses.get(self.origin, self._scan)


def _counts_of(labels: Paged) -> Array:
    if isinstance(labels, PagedLabels):
        return labels.census().counts
    return (_censuses.get(labels.origin, partial(_count, labels)) if labels.origin else _count(labels)).counts


def paged_classes(labels: Paged) -> list[int]:
    classes: list[int] = np.unique(_counts_of(labels)[:, 2]).tolist()
    return classes


def paged_block_counts(labels: Paged, value: int) -> Array:
    """The pixels of a class in each block, (rows, columns) int64."""
    rows, columns, _, pixels = (counts := _counts_of(labels))[counts[:, 2] == value].T
    grid = np.zeros([math.ceil(side / BLOCK) for side in labels.shape], np.int64)
    grid[rows, columns] = pixels
    return grid


def value_counts(ids: Array) -> tuple[Array, Array]:
    """The values that occur, in order, and how often."""
    flat = ids.reshape(-1)
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))  # labels come in long runs
    values, value_of_run = np.unique(flat[starts], return_inverse=True)
    return values, np.bincount(value_of_run, np.diff(starts, append=flat.size)).astype(np.int64)


def _counted_blocks(ids: Array, top: int, left: int) -> Iterator[tuple[int, int, int, int]]:
    """Rows of a census, for a window that begins at a block's corner."""
    for y in range(0, ids.shape[0], BLOCK):
        for x in range(0, ids.shape[1], BLOCK):
            block, place = ids[y : y + BLOCK, x : x + BLOCK], ((top + y) // BLOCK, (left + x) // BLOCK)
            found = ([block[0, 0]], [block.size]) if (block == block[0, 0]).all() else value_counts(block)
            yield from ((*place, int(value), int(pixels)) for value, pixels in zip(*found, strict=True))


def _count(labels: Paged) -> _Census:
    (height, width), side = labels.shape, _SCANNED_WIDTH // 2
    counts: list[tuple[int, int, int, int]] = []
    for top in range(0, height, side):
        for left in range(0, width, side):
            ids = labels.window(top, left, min(top + side, height), min(left + side, width))
            counts += _counted_blocks(ids, top, left)
    return _Census(np.empty((0, 0), labels.dtype), np.array(counts, np.int64))


def _scan(file: TiffWindows, coding: LabelCoding) -> _Census:
    (height, width), (segment_height, segment_width) = file.shape, file.segment_shape
    down, across = (side + -side % BLOCK for side in (segment_height, max(segment_width, _SCANNED_WIDTH)))
    counts: list[tuple[int, int, int, int]] = []
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    in_doubt: set[int] = set()
    for top in range(0, height, down):
        for left in range(0, width, across):
            picture = file.read(top, left, min(top + down, height), min(left + across, width), keeps=False)
            try:
                ids = coding.window_ids(picture, file.path)
            except DataError as error:
                raise restated(coding.advised(error), f"in the part from row {top}, column {left}, ") from None
            in_doubt |= set() if coding.has_colors else coding.agreement.values_in_doubt(picture)
            dtype = np.result_type(dtype, ids.dtype)
            counts += _counted_blocks(ids, top, left)
    coding.require_agreement(file.path, file.blank(), in_doubt)
    return _Census(np.empty((0, 0), dtype), np.array(counts, np.int64))

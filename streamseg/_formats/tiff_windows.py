"""Large TIFFs in tiles or strips, of which only the segments under a window are read."""

import io
import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal import igzip_lib, isal_zlib

from streamseg._errors import DataError
from streamseg._formats import tiff
from streamseg._formats.blocks import blocks_under
from streamseg._formats.picture import ORIENTATION_TAG, Picture, damaged
from streamseg._formats.recent import Recent
from streamseg._formats.witness import current_witness
from streamseg._storage import DIRECT, Reads, open_file, read_bytes, stamp
from streamseg._storage.files import opens_whole
from streamseg._typing import Array, Shape

_FEWEST_PIXELS = 1 << 22
"""A smaller file is decoded whole. Its header would cost more than its windows save."""
_KEPT_SEGMENT_BYTES = 128 << 20
_MOST_CROPPED_BYTES = 32 << 20
"""A sample that reads more of its file is taken to sweep over it."""
_ALL = -1
_DEFLATE = (8, 32946)


class _Readers:
    """Tells random crops, which come back to a file's segments, from one sweep over it, which does not."""

    def __init__(self, segments: int) -> None:
        self._first = np.zeros(segments, np.int64)
        """For each segment, 0 until it is read, and then the number of its first reader, or `_ALL`."""
        self._have_met = False

    def share(self, index: int, reader: int, is_sweeping: bool) -> bool:
        """Whether other samples are likely to need a segment that `reader` needs now."""
        if (first := self._first.item(index)) == 0:
            first = self._first[index] = _ALL if self._have_met and not is_sweeping else reader
        self._have_met |= first != reader
        return bool(first != reader)


class _Layout(NamedTuple):
    shape: Shape
    segment_shape: Shape
    planes: int
    mask: "_Layout | None"
    blank: Picture
    """One pixel of what stands in a segment that the file leaves out, with all its samples."""
    offsets: Array
    lengths: Array
    decode: Callable[[bytes, int], Array]
    """A segment's bytes and its index, to (h, w, samples)."""
    readers: "_Readers"


_layouts: Recent[_Layout | None] = Recent(64 << 20, lambda layout: 0 if layout is None else 100 * len(layout.offsets))


_unpacked: Recent[bytes] = Recent(256 << 20, len)
"""Compressed members of zips, which would else be unpacked again for each window."""


class _File(NamedTuple):
    """With its bytes, if they were fetched ahead: a window is read after they would have been let go."""

    path: str
    data: bytes | None

    def open(self) -> BinaryIO:
        return open_file(self.path) if self.data is None else io.BytesIO(self.data)

    def version(self) -> object:
        return stamp(self.path) if self.data is None else (len(self.data), isal_zlib.crc32(self.data))


def _size_of(segment: Array) -> int:
    return segment.nbytes


_revisited: Recent[Array] = Recent(512 << 20, _size_of)
"""Segments that several samples need, as under random crops. One sweep over a scene leaves nothing here."""
_numbers = itertools.count(1)


class TiffWindows:
    """It keeps the segments that it read last, since tiles overlap and a crop may be tried several times."""

    def __init__(self, file: _File, version: object, layout: _Layout) -> None:
        self.path, self.version, self._file, self._layout = file.path, version, file, layout
        self.shape, self.segment_shape, self.has_mask = layout.shape, layout.segment_shape, layout.mask is not None
        # A row of tiles needs the same strips again and again, but each of a tiled file's segments only briefly.
        self._budget = _KEPT_SEGMENT_BYTES // (4 if self.segment_shape[1] < self.shape[1] else 1)
        self._segments, self._number, self._bytes_read = Recent(self._budget, _size_of), next(_numbers), 0

    def __reduce__(self) -> tuple[Any, ...]:
        pixels = max(math.prod(self.shape), math.prod(self.segment_shape))
        return _opened, (self._file, pixels * self._layout.blank.pixels.size)

    @property
    def most_kept_bytes(self) -> int:
        whole = math.prod(self.shape) * self._layout.blank.pixels.nbytes
        return min(self._budget, whole) + len(self._file.data or b"")

    def blank(self) -> Picture:
        return tiff.with_samples(self._layout.blank, self._layout.blank.pixels)

    def masked(self) -> "TiffWindows | _Masked":
        """The same file, whose windows come with their part of its mask page."""
        return self if self._layout.mask is None else _Masked(self)

    def mask_windows(self) -> "TiffWindows | None":
        return self._layout.mask and TiffWindows(self._file, self.version, self._layout.mask)

    def read(self, top: int, left: int, bottom: int, right: int, keeps: bool = True) -> Picture:
        if self._file.data is None and stamp(self.path) != self.version:  # the old offsets would give wrong pixels
            raise DataError(self.path, "it changed after it was opened", kind="invalid", fix="build the pipe again")
        layout, (down, across) = self._layout, self.segment_shape
        rows, columns = math.ceil(self.shape[0] / down), math.ceil(self.shape[1] / across)
        blank = layout.blank.pixels
        out, samples = np.empty((bottom - top, right - left, blank.size), blank.dtype), blank.size // layout.planes
        keeps = keeps and out.nbytes < _KEPT_SEGMENT_BYTES // 4
        self._bytes_read += out.nbytes
        with self._file.open() as file:
            for plane in range(layout.planes):
                bands = out[..., plane * samples : (plane + 1) * samples]
                for y, x, in_segment, in_window in blocks_under(top, left, bottom, right, self.segment_shape):
                    index = (plane * rows + y // down) * columns + x // across
                    decode = partial(self._segment, file, index, (self.shape[0] - y, self.shape[1] - x, samples))
                    bands[in_window] = (self._kept(index, decode) if keeps else decode())[in_segment]
        return tiff.with_samples(layout.blank, out)

    def _kept(self, index: int, decode: Callable[[], Array]) -> Array:
        if self._layout.readers.share(index, self._number, self._bytes_read > _MOST_CROPPED_BYTES):
            return _revisited.get((self.path, self.version, index, self._layout.offsets.item(index)), decode)
        return self._segments.get(index, decode)

    def _segment(self, file: BinaryIO, index: int, rest: tuple[int, int, int]) -> Array:
        """(h, w, samples). `rest` is the image's size from the segment's corner, with its number of samples."""
        layout = self._layout
        shape = min(self.segment_shape[0], rest[0]), min(self.segment_shape[1], rest[1]), rest[2]
        if not (layout.offsets[index] and layout.lengths[index]):
            return np.broadcast_to(layout.blank.pixels[..., :1], shape)
        file.seek(layout.offsets[index])
        data = file.read(layout.lengths[index])
        try:
            segment = layout.decode(data, index)[: shape[0], : shape[1]].reshape(shape)
        except Exception as error:  # codecs raise many types on damaged files
            raise damaged(self.path, "TIFF", f"in segment {index}: {error}") from error
        return segment


class _Masked:
    def __init__(self, file: TiffWindows) -> None:
        self.path, self.shape, self.version, self.most_kept_bytes = file.path, file.shape, file.version, 0
        self._file, self._mask = file, file.mask_windows()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Masked, (self._file,)

    def blank(self) -> Picture:
        return self._file.blank()

    def read(self, top: int, left: int, bottom: int, right: int) -> Picture:
        picture = self._file.read(top, left, bottom, right)
        return (
            picture._replace(mask=self._mask.read(top, left, bottom, right).pixels[..., 0]) if self._mask else picture
        )


def open_windows(path: str, max_pixels: int, reads: Reads = DIRECT) -> TiffWindows | None:
    """None if the file is small, or of a kind that must be decoded whole."""
    if not path.lower().endswith(tiff.SUFFIXES) or current_witness() is not None:  # a check wants every byte read
        return None
    if (data := reads.held(path)) is None and opens_whole(path):
        data = _unpacked.get((path, stamp(path)), partial(read_bytes, path))
    return _opened(_File(path, data), max_pixels)


def _opened(file: _File, max_pixels: int) -> TiffWindows | None:
    version = file.version()
    layout = _layouts.get((file.path, version, max_pixels), partial(_read_layout, file, max_pixels))
    return layout and TiffWindows(file, version, layout)


def _read_layout(file: _File, max_pixels: int) -> _Layout | None:
    with file.open() as handle:
        if handle.read(4) not in tiff.SIGNATURES:
            return None
        with tiff.first_page(handle, file.path, max_pixels) as page:
            return _layout_of(page, file.path, max_pixels) if _has_windows(page) else None


def _has_windows(page: Any) -> bool:
    return bool(
        page.imagelength * page.imagewidth >= _FEWEST_PIXELS
        and (page.is_tiled or page.rowsperstrip < page.imagelength)
        and tiff.holds_plain_values(page)
        and page.dtype is not None
        and page.dtype.kind in "buif"
        and page.tags.valueof(ORIENTATION_TAG, 1) == 1
        and tiff.has_codec(page)
        and ((mask := tiff.mask_page(page)) is None or tiff.has_codec(mask))
    )


def _decoder(page: Any, shape: tuple[int, int, int]) -> Callable[[bytes, int], Array]:
    """ISA-L inflates about as fast as imagecodecs, or faster, and needs no extra. tifffile gets all that is unusual."""
    dtype, size = page.dtype, math.prod(shape) * page.dtype.itemsize
    general = partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    is_plain = page.compression in _DEFLATE and page.predictor == page.fillorder == 1 and not page.is_subsampled
    is_plain = (
        is_plain and page.bitspersample == 8 * dtype.itemsize and dtype.newbyteorder(page.parent.byteorder).isnative
    )

    def decode(data: bytes, index: int) -> Array:
        if is_plain:
            with suppress(igzip_lib.IsalError):  # type: ignore[arg-type]
                inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
                # Never only the rows under a crop, since the checksum is at the end.
                if len(pixels := inflater.decompress(data, size + 1)) == size and inflater.eof:
                    return np.frombuffer(pixels, dtype).reshape(shape)
        segment: Array = general(data, index)[0][0]
        return segment

    return decode


def _layout_of(page: Any, path: str, max_pixels: int, is_mask: bool = False) -> _Layout:
    shape = page.imagelength, page.imagewidth
    down, across = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    planes, offsets, lengths = page.shaped[0], np.array(page.dataoffsets), np.array(page.databytecounts)
    if not 0 < down * across <= max_pixels:
        raise damaged(path, "TIFF", f"its segments are {down}×{across}")
    if not len(offsets) == len(lengths) == planes * math.ceil(shape[0] / down) * math.ceil(shape[1] / across):
        raise damaged(path, "TIFF", "its segments do not cover it")
    if min(offsets.min(), lengths.min()) < 0 or (offsets.astype(float) + lengths).max() > page.parent.filehandle.size:
        raise damaged(path, "TIFF", "the file ends before its last segment")
    if (mask := None if is_mask else tiff.mask_page(page)) is not None:
        tiff.require_bounded(mask, path, max_pixels)
    return _Layout(
        shape,
        (down, across),
        planes,
        None if mask is None else _layout_of(mask, path, max_pixels, is_mask=True),
        tiff.blank_picture(page),
        offsets,
        lengths,
        _decoder(page, (down, across, page.samplesperpixel // planes)),
        _Readers(len(offsets)),
    )

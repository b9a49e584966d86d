"""One slice of a volume. A volume can only be read whole, so recent ones are kept in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from streamseg._decoders.image import with_label_map, with_pixels
from streamseg._errors import DataError, restated
from streamseg._formats.anatomy import Cut
from streamseg._formats.labels import LabelCoding
from streamseg._formats.picture import Picture, check_size
from streamseg._formats.recent import LargeReads
from streamseg._formats.voids import void_marks
from streamseg._formats.volumes import Header, parse_voxels
from streamseg._formats.witness import attempted
from streamseg._rendering.moves import Scale
from streamseg._storage import DIRECT, Reads, stamp
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

_VOLUMES_AT_ONCE = 2
_MOST_ROUNDING = 0.25


class Volume(NamedTuple):
    """Attributes:
    images: The files of its channels, which share one grid.
    shape: (slices, rows, columns), as stored.
    resampled: A slice's (height, width) at the spacing that was asked for.
    """

    key: str
    images: tuple[Header, ...]
    label: Header | None
    cut: Cut
    shape: tuple[int, ...]
    resampled: Shape

    @property
    def headers(self) -> tuple[Header, ...]:
        return self.images if self.label is None else (*self.images, self.label)


class _Voxels(NamedTuple):
    """Each channel's stored values, and the class ids: (slices, rows, columns) for a volume, or a part of that."""

    channels: list[Array]
    ids: Array | None


def kept_volumes(name: str, budget: int) -> LargeReads[_Voxels | DataError]:
    """A bad volume's error is kept too, or each of its slices would inflate it again."""
    return LargeReads(name, budget, _size_of, _VOLUMES_AT_ONCE)


def _size_of(kept: _Voxels | DataError) -> int:
    return 0 if isinstance(kept, DataError) else sum(getattr(own, "nbytes", 0) for own in (*kept.channels, kept.ids))


class Slicing(NamedTuple):
    """What all slices of a source share."""

    kept: LargeReads[_Voxels | DataError]
    coding: LabelCoding
    neighbors: int


@dataclass
class SliceDecoder(Decoder):
    slicing: Slicing
    volume: Volume
    number: int

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        volume, (_, height, width) = self.volume, self.volume.shape
        if sample.path != (path := volume.images[0].path):
            raise ValueError(f"{sample.key!r} is cut from the volume that was listed, so its path cannot be changed")
        check_size(path, *volume.resampled, decoding.max_pixels)
        check_size(path, height, width, decoding.max_pixels)
        channels, ids = self._fetched(decoding.reads) or self._cut_out()
        image = self._image(channels, decoding.bands)
        voids = void_marks(None, decoding.nodata, Picture(image)) if decoding.masks_nodata else None
        sample = with_pixels(sample, image, voids if voids is not None and voids.any() else None, decoding)
        if ids is not None:  # a copy, since a view would keep its whole volume alive
            sample = with_label_map(sample, ids.copy(), self.slicing.coding.ignore_index)
        if volume.resampled == (height, width):
            return sample
        return sample.moved(Scale((height, width), volume.resampled, True, "center"))

    def files(self) -> Mapping[str, str]:
        others = {f"channel{number}": own.path for number, own in enumerate(self.volume.images) if number}
        return others | ({} if self.volume.label is None else {"semantic": self.volume.label.path})

    def fetch(self) -> dict[str, bytes]:
        """Its voxels, for a worker that then needs no volume."""
        channels, ids = self._cut_out()
        return {self._name: b"".join(part.data for part in (*channels, ids) if part is not None)}

    @property
    def _name(self) -> str:
        return f"slice {self.number} of {self.volume.images[0].path} in {self.slicing.kept.name}"

    @property
    def _span(self) -> range:
        """The slices that it shows."""
        reach = self.slicing.neighbors
        return range(max(self.number - reach, 0), min(self.number + reach + 1, self.volume.shape[0]))

    def _cut_out(self) -> _Voxels:
        key = self.volume.key, *[stamp(header.path) for header in self.volume.headers]
        if isinstance(kept := self.slicing.kept.get(key, partial(attempted, self._read)), DataError):
            raise restated(kept)
        (channels, ids), span = kept, self._span
        return _Voxels([own[span.start : span.stop] for own in channels], None if ids is None else ids[self.number])

    def _fetched(self, reads: Reads) -> _Voxels | None:
        for header in self.volume.headers:
            reads.held(header.path)  # which tells a cache what the sample depends on
        if (data := reads.held(self._name)) is None:
            return None
        channels, shape, start = [], (len(self._span), *self.volume.shape[1:]), 0
        for header in self.volume.images:
            for _ in range(header.channels):
                channels.append(np.ndarray(shape, header.dtype.newbyteorder("="), data, start))
                start += channels[-1].nbytes
        dtype = {1: np.uint8, 2: np.uint16, 4: np.int32}.get((len(data) - start) // (shape[1] * shape[2]))
        return _Voxels(channels, dtype and np.ndarray(shape[1:], dtype, data, start))

    def _image(self, channels: list[Array], bands: tuple[int, ...] | None) -> Array:
        """(H, W, C) float32: each slice's channels in turn. The first and the last slice stand in for those beyond."""
        headers = [header for header in self.volume.images for _ in range(header.channels)]
        if bands is not None and max(bands) >= len(channels):
            problem = f"bands= names channel {max(bands)}, but it has {len(channels)}, counted from 0"
            raise DataError(headers[0].path, problem, kind="invalid", fix="correct bands=, or the file")
        bands, span, reach = bands or tuple(range(len(channels))), self._span, self.slicing.neighbors
        image = np.empty((*self.volume.shape[1:], 2 * reach + 1, len(bands)), np.float32)
        for place, number in enumerate(range(self.number - reach, self.number + reach + 1)):
            row = min(max(number, span[0]), span[-1]) - span[0]
            for column, band in enumerate(bands):
                image[:, :, place, column] = _scaled(channels[band][row], headers[band])
        return image.reshape(*image.shape[:2], -1)

    def _read(self) -> _Voxels:
        volume, channels = self.volume, list[Array]()
        for header in volume.images:
            stored, dtype = parse_voxels(DIRECT.read(header.path), header), header.dtype.newbyteorder("=")
            channels += (volume.cut.view(stored[..., own]).astype(dtype, "C") for own in range(header.channels))
            del stored
        if (label := volume.label) is None:
            return _Voxels(channels, None)
        values = _whole_numbers(volume.cut.view(parse_voxels(DIRECT.read(label.path), label)[..., 0]), label)
        ids = self.slicing.coding.class_ids(Picture(values.reshape(-1, volume.shape[2], 1)), label.path)
        return _Voxels(channels, ids.reshape(volume.shape))


def _scaled(stored: Array, header: Header) -> Array:
    return stored * np.float64(header.slope) + header.intercept if header.is_scaled else stored


def _whole_numbers(stored: Array, header: Header) -> Array:
    """A label's values in the smallest type, C-contiguous. Scaling may have left them up to half a step off."""
    ends = np.rint(_scaled(np.array([stored.min(), stored.max()], np.float64), header))
    fault = DataError(
        header.path,
        "expected whole class ids, found fractions or NaN",
        kind="label_range",
        fix="export the label as integers, and resample it with 'nearest' alone",
    )
    if not (np.abs(ends) < 2**62).all():
        raise fault
    dtype = np.int64 if ends.min() < 0 or ends.max() > 65535 else np.min_scalar_type(int(ends.max()))
    if stored.dtype.kind != "f" and not header.is_scaled:
        return stored.astype(dtype, "C")
    step = abs(header.slope) if stored.dtype.kind != "f" and abs(header.slope) < 0.5 else 0
    values, tolerance = np.empty(stored.shape, dtype), min(step / 2 + 1e-3, _MOST_ROUNDING)
    for number, plane in enumerate(stored):
        values[number] = rounded = np.rint(exact := _scaled(plane, header))
        if np.abs(exact - rounded).max() > tolerance:
            raise fault
    return values

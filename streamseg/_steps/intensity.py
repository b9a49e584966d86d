"""Steps that bring deep images to a model's scale. Padding, nodata and NaN count for nothing, and become 0."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from streamseg._arguments import flag, number, numbers
from streamseg._fields.image import Image
from streamseg._formats.paged import BLOCK, Computed, Paged
from streamseg._formats.recent import Recent
from streamseg._kernels.lines import rescale
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Window
from streamseg._rendering.smooth import SmoothRaster
from streamseg._rendering.tones import Normalization
from streamseg._steps.step import FixedStep, Need
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_MOST_MEASURED = 1 << 22
"""A larger image is measured on an even grid of about so many pixels."""
_measured: Recent[Normalization] = Recent(16 << 20, lambda _: 0)


@dataclass(frozen=True)
class IntensityWindow(FixedStep):
    """Make the image float32, from 0 at `low` to 1 at `high`, and clip it to that. Padding, nodata and NaN become 0.

    Args:
        low, high: In the file's own units, such as Hounsfield's: one value, or one per channel.
    """

    low: float | Sequence[float]
    high: float | Sequence[float]

    def __post_init__(self) -> None:
        low, high = numbers("low", self.low), numbers("high", self.high)
        if len(low) != len(high) and 1 not in (len(low), len(high)):
            raise ValueError(f"low has {len(low)} values but high has {len(high)}")
        if not np.less(low, high).all():
            raise ValueError(f"low must be below high, got {self.low} and {self.high}; they are no level and width")
        self._set(low=low if low[1:] else low[0], high=high if high[1:] else high[0])

    def apply(self, sample: Sample) -> Sample:
        def change(image: Image) -> Image:
            if (scale := _between(self.low, self.high, channels := image.raster.channels)) is None:
                raise sample.error(f"{self} does not suit an image of {channels} channel(s)", "give one value for each")
            return Image(_scaled(image.raster, sample.canvas(), scale, True))

        return sample.recolored(change)


@lru_cache(64)
def _between(low: float | tuple[float, ...], high: float | tuple[float, ...], channels: int) -> Normalization | None:
    """None if they are for another number of channels."""
    if {np.size(low), np.size(high)} - {1, channels}:
        return None
    lows, highs = np.broadcast_to(low, channels), np.broadcast_to(high, channels)
    return Normalization(tuple(lows), tuple(highs - lows))


@dataclass(frozen=True, kw_only=True)
class _Measuring(FixedStep):
    per_channel: bool = True

    def __post_init__(self) -> None:
        flag("per_channel", self.per_channel)

    @abstractmethod
    def _origin_and_unit(self, values: Array) -> tuple[float, float]:
        """Of (N,) finite values, with N above 0."""

    def _scale_of(self, raster: SmoothRaster, geometry: Geometry) -> Normalization:
        """A large file is measured once in each process, and not for each crop."""

        def measure() -> Normalization:
            planes = _real_values(raster, geometry)
            groups = list(planes) if self.per_channel else [planes.ravel()]
            groups = [own[np.isfinite(own)] if own.dtype.kind == "f" else own for own in groups]
            found = [self._origin_and_unit(own) if own.size else (0.0, 1.0) for own in groups]
            origins, units = zip(*found * (raster.channels // len(found)), strict=True)
            return Normalization(origins, tuple(unit or 1.0 for unit in units))

        source, voids = raster.source, geometry.voids and geometry.voids.marks
        if not isinstance(source, Paged) or not source.origin or geometry.moves or raster.tones or raster.normalization:
            return measure()
        return _measured.get((self, source.origin, getattr(voids, "origin", None)), measure)


@dataclass(frozen=True)
class PercentileWindow(_Measuring):
    """`intensity_window` between two percentiles of each image's own values, without padding, nodata and NaN.

    Args:
        low, high: From 0 to 100. With those two it scales from the least value to the greatest.
        per_channel: With False all channels share one window, which keeps their ratios.
    """

    low: float = 2.0
    high: float = 98.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(low=number("low", self.low, 0, 100), high=number("high", self.high, 0, 100))
        if self.low >= self.high:
            raise ValueError(f"low must be below high, got {self.low} and {self.high}")
        if self.low > 0 and self.high < 1:
            raise ValueError(f"percentiles run from 0 to 100, so {self.low} and {self.high} would clip nearly all")

    def _origin_and_unit(self, values: Array) -> tuple[float, float]:
        ranks = np.array([self.low, self.high]) / 100 * (len(values) - 1)
        around = np.stack([np.floor(ranks), np.ceil(ranks)]).astype(np.int64)
        if values.dtype.kind != "f" and values.itemsize <= 2:  # counting is faster than sorting
            least = int(values.min())
            below, above = least + np.bincount(values.astype(np.intp) - least).cumsum().searchsorted(around, "right")
        else:
            below, above = np.sort(values)[around].astype(np.float64)
        low, high = (below + (above - below) * (ranks % 1)).tolist()
        return low, high - low

    def apply(self, sample: Sample) -> Sample:
        def change(image: Image) -> Image:
            return Image(_scaled(image.raster, sample.canvas(), self._scale_of(image.raster, sample.canvas()), True))

        return sample.recolored(change)


@dataclass(frozen=True, kw_only=True)
class Standardize(_Measuring):
    """`normalize` with each image's own mean and deviation. Padding, nodata and NaN are left out, and become 0.

    Args:
        per_channel: With False all channels share one mean and one deviation.
    """

    bars = Need.RAW_COLORS

    def _origin_and_unit(self, values: Array) -> tuple[float, float]:
        return float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))

    def apply(self, sample: Sample) -> Sample:
        def change(image: Image) -> Image:
            scale = self._scale_of(image.raster, sample.canvas())
            return Image(_scaled(image.raster, sample.canvas(), scale, False), scale)

        return sample.recolored(change)


def _part(
    raster: SmoothRaster, geometry: Geometry, top: int, left: int, bottom: int, right: int
) -> tuple[Array, Array | None]:
    """A window's pixels, and which of them have no data."""
    cut = Window(raster.shape, (bottom - top, right - left), top, left)
    if cut.after == cut.before:
        return raster.view(), geometry.without_data()
    return cut.pending_on(raster, (), False).view(), geometry.moved(cut).without_data()


def _real_values(raster: SmoothRaster, geometry: Geometry) -> Array:
    """(C, N), gathered in strips."""
    height, width = raster.shape
    step, parts = math.ceil(math.sqrt(height * width / _MOST_MEASURED)), []
    rows = height if step == 1 else BLOCK
    for top in range(0, height, rows):
        pixels, gaps = _part(raster, geometry, top, 0, min(top + rows, height), width)
        grid = slice(-top % step, None, step), slice(None, None, step)
        planes = pixels[grid].transpose(2, 0, 1).reshape(raster.channels, -1)
        parts.append(planes.copy() if gaps is None else planes.compress(~gaps[grid].ravel(), 1))
    return np.concatenate(parts, 1)


def _scaled(raster: SmoothRaster, geometry: Geometry, scale: Normalization, clips: bool) -> SmoothRaster:
    """Only the windows that are read get computed."""
    arguments, shape = (raster, geometry, scale, clips), (*raster.shape, raster.channels)
    scaled = Computed(_scaled_window, arguments, shape, np.dtype(np.float32))
    scaled.nbytes = raster.source.nbytes
    return SmoothRaster(scaled)


def _scaled_window(raster: SmoothRaster, geometry: Geometry, scale: Normalization, clips: bool, *box: int) -> Array:
    pixels, gaps = _part(raster, geometry, *box)
    values = pixels.astype(np.result_type(pixels.dtype, np.float32), order="C")
    factors = np.empty((2, *values.shape[1:]), values.dtype)
    factors[:] = np.array(scale, values.dtype)[:, None]
    rescale(values, factors[0].ravel(), factors[1].ravel(), clips)
    out: Array = values.astype(np.float32, copy=False)
    if gaps is not None:
        out[gaps] = 0
    return out

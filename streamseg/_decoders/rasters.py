"""An image's pixels from its one file or its several, with the marks of those that have no data."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.images import as_image, read_picture
from streamseg._formats.paged import Paged, PagedFile, computed, window_of
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.picture import Picture, require_one_frame
from streamseg._formats.regridding import Regridding
from streamseg._formats.tiff_windows import TiffWindows, open_windows
from streamseg._formats.voids import void_marks
from streamseg._structures.decoder import Decoding
from streamseg._typing import Array

_MOST_PIXELS_APART = 0.75
"""Writers disagree by half a pixel on what a tie point marks."""


class Raster(NamedTuple):
    """Attributes:
    pixels: (H, W, C).
    voids: (H, W) uint8, 1 where there are no data. None if it is known that there is no such pixel.
    stored: The picture in its first file, or for a large one what its tags say.
    """

    pixels: Array | Paged
    voids: Array | Paged | None
    stored: Picture


def windows_of(path: str, options: Decoding) -> TiffWindows | None:
    if (file := open_windows(path, options.max_pixels, options.reads)) and not options.first_frame:
        require_one_frame(file.blank(), path)
    return file


@phased
def read_image(path: str, options: Decoding) -> Phases[Raster]:
    if options.band_paths:
        return phases_of(_stacked)([path, *options.band_paths], options)
    return phases_of(read_raster)(path, options, partial(as_image, path, options.bands), options.bands)


@phased
def read_raster(
    path: str, options: Decoding, convert: Callable[[Picture], Array], bands: tuple[int, ...] | None
) -> Phases[Raster]:
    """A large tiled TIFF is only opened. `bands` are those that `convert` takes."""
    if file := windows_of(path, options):
        stored, origin = file.blank(), (path, file.version, bands, bool(options.band_paths))
        pixels = PagedFile(file, convert, origin=origin)
        if not (file.has_mask or _may_have_voids(stored, options)):
            return Raster(pixels, None, stored)
        marks = partial(void_marks, bands, options.nodata)
        return Raster(pixels, PagedFile(file.masked(), marks, origin=("voids", options.nodata, *origin)), stored)
    stored = yield from phases_of(read_picture)(path, options.max_pixels, options.reads, options.first_frame)
    picture = stored.upright() if options.apply_exif else stored
    voids = void_marks(bands, options.nodata, picture) if _may_have_voids(stored, options) else None
    return Raster(convert(picture), voids if voids is not None and voids.any() else None, stored)


def _may_have_voids(picture: Picture, options: Decoding) -> bool:
    is_marked = picture.nodata is not None or picture.mask is not None or options.nodata is not None
    return is_marked or (options.masks_nodata and picture.pixels.dtype.kind == "f")


def overwritten(values: Array | Paged, voids: Array | Paged, fill: int) -> Array | Paged:
    """With `fill` where `voids` is 1."""
    return computed(_overwritten_window, (values, voids, fill), values.shape, values.dtype)


def _overwritten_window(values: Array | Paged, voids: Array | Paged, fill: int, *box: int) -> Array:
    window, is_void = window_of(values, *box), window_of(voids, *box).view(np.bool_)
    if is_void.any():
        window = window.copy()
        window[is_void] = fill
    return window


def misplacement(other: Picture, image: Picture, shape: tuple[int, ...], image_path: str) -> str | None:
    """How the georeference of `other` differs from that of its image, if both have one."""
    if not (own := other.ground) or not (its := image.ground):
        return None
    if own.code and its.code and own.code != its.code:
        return f"its coordinate system is EPSG:{own.code}, but that of its image {image_path} is EPSG:{its.code}"
    if (apart := its.place.pixels_from(own.place, (shape[0], shape[1]))) > _MOST_PIXELS_APART:
        return f"its georeference puts it up to {apart:,.1f} pixels away from its image {image_path}"
    return None


def regridding(
    path: str, other: Picture, own: tuple[int, ...], image_path: str, image: Picture, shape: tuple[int, ...]
) -> Regridding | None:
    """The way from `other`, of the shape `own`, to its image's grid. None if it lies there, or either lies nowhere."""
    if not (source := other.ground) or not (target := image.ground):
        return None
    if own[:2] == shape[:2] and not misplacement(other, image, shape, image_path):
        return None
    (way := Regridding(path, source, image_path, target)).require_overlap(own, (shape[0], shape[1]))
    return way


def _stored_bands(picture: Picture) -> Array:
    """Unlike in an image of its own, 8-bit grey stays one band."""
    pixels = picture.pixels if picture.palette is None else picture.colors()
    return pixels.astype({"b": np.uint8, "f": np.float32}[pixels.dtype.kind]) if pixels.dtype.char in "?e" else pixels


def _stacked(paths: list[str], options: Decoding) -> Raster:
    """The bands of all files, on the grid of the first. A pixel has no data if one of the files that count has none."""
    first, *others = (read_raster(path, options, _stored_bands, None) for path in paths)
    rasters = [first, *(_beside(first, paths[0], *two, options) for two in zip(others, paths[1:], strict=True))]
    every = [(number, band) for number, raster in enumerate(rasters) for band in range(raster.pixels.shape[2])]
    if options.bands and max(options.bands) >= len(every):
        problem = f"bands= names band {max(options.bands)}, but its files have {len(every)}, counted from 0"
        raise DataError(paths[0], problem, kind="invalid", fix="correct bands=, or band_files=")
    chosen = tuple(every[band] for band in options.bands or range(len(every)))
    used = sorted({number for number, _ in chosen})
    dtype, shape = np.result_type(*(rasters[number].pixels.dtype for number in used)), first.pixels.shape[:2]
    layout = dtype.str, tuple((used.index(number), band) for number, band in chosen)
    pixels = computed(_stacked_window, (layout, tuple(rasters[n].pixels for n in used)), (*shape, len(chosen)), dtype)
    marks = tuple(voids for number in used if (voids := rasters[number].voids) is not None)
    voids = computed(_united_window, (marks,), shape, np.dtype(np.uint8)) if marks else None
    return Raster(pixels, voids, first.stored)


def _beside(first: Raster, first_path: str, raster: Raster, path: str, options: Decoding) -> Raster:
    """A further file of bands, on the grid of the first."""
    own, shape, is_lazy = raster.pixels.shape, first.pixels.shape, isinstance(first.pixels, Paged)
    if options.compare_places and (way := regridding(path, raster.stored, own, first_path, first.stored, shape)):
        if not options.aligns:
            problem = misplacement(raster.stored, first.stored, shape, first_path) or f"its size is not {first_path}'s"
            raise DataError(path, problem, kind="georeference", fix="resample it with decode(georeference='align')")
        voids = computed(_blank_window, (), own[:2], np.dtype(np.uint8), True) if raster.voids is None else raster.voids
        size = shape[0], shape[1]
        return Raster(way.applied(raster.pixels, size, 0, is_lazy), way.applied(voids, size, 1, is_lazy), raster.stored)
    if own[:2] != shape[:2]:
        problem = f"it is {own[0]}×{own[1]} (height × width), but {first_path} is {shape[0]}×{shape[1]}"
        raise DataError(path, problem, kind="size_mismatch", fix="export the bands at one size, or as GeoTIFFs")
    return raster


def _stacked_window(
    layout: tuple[str, tuple[tuple[int, int], ...]], sources: tuple[Array | Paged, ...], *box: int
) -> Array:
    windows, (dtype, bands) = [window_of(source, *box) for source in sources], layout
    return np.stack([windows[number][..., band] for number, band in bands], 2, dtype=dtype)


def _united_window(marks: tuple[Array | Paged, ...], *box: int) -> Array:
    united: Array = np.bitwise_or.reduce([window_of(own, *box) for own in marks])
    return united


def _blank_window(top: int, left: int, bottom: int, right: int) -> Array:
    return np.zeros((bottom - top, right - left), np.uint8)

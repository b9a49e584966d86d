"""The slices of NIfTI and .npy volumes."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from streamseg._arguments import integer, numbers, option, ordered_names, positive
from streamseg._decoders.slices import Slicing, Volume, kept_volumes
from streamseg._errors import DataError
from streamseg._formats.anatomy import Cut, Plane, is_orientation
from streamseg._formats.volumes import NIFTI_SUFFIXES, VOLUME_SUFFIXES, Header, read_header
from streamseg._formats.witness import read_each
from streamseg._listings.pairing import Folders, Orphans, list_unlabelled, pair_files, split_ending
from streamseg._listings.slices import SliceListing
from streamseg._listings.strings import Strings
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute
from streamseg._storage.globs import folder_or_glob, is_glob
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike, Shape
from streamseg.sources._coding import checked_coding

_MOST_VOXELS_APART = 0.1
"""Affines are stored as float32, and some as quaternions, so two writers' differ a little."""
_SQUARE_WITHIN = 1.01
_LONGEST_SIDE = 2**31

_Files = tuple[str, str, str | None]
"""A volume's key, image and label."""


def slices(
    images: PathLike,
    labels: PathLike | None = None,
    *,
    axis: Plane | int = "axial",
    neighbors: int = 0,
    spacing: float | tuple[float, float] | Literal["square", "stored"] = "square",
    orientation: str | None = None,
    affines: Literal["compare", "ignore"] = "compare",
    channels: Sequence[str] | None = None,
    num_classes: int | None = None,
    reduce_zero_label: bool = False,
    label_map: Mapping[int, int] | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
    image_suffix: str | Sequence[str] | None = None,
    label_suffix: str | Sequence[str] | None = None,
    split: PathLike | None = None,
    orphans: Orphans = "warn",
    memory_mb: float = 4000,
) -> Pipe[Sample]:
    """One sample for each slice of NIfTI or .npy volumes, with keys such as "case_7/0012". It reads all headers now.

    An image is (H, W, C) float32, after the header's scaling. The extras are `volume`, the volume's key; `slice`, the
    slice's number; and for NIfTI `voxel_size`, the file's millimetres between slices, rows and columns. Splits and
    folds go by volume. NIfTI needs the extra `nifti`.

    Args:
        images, labels: A file each; or folders or globs, which pair as in `segmentation`.
        axis: "axial", "coronal" or "sagittal" slices are turned as radiologists view them, however they are stored.
            0, 1 or 2 is an axis of the stored array, and turns nothing.
        neighbors: How many slices on each side join a slice as channels, in their order. The volume's first and
            last slice stand in for those beyond it.
        spacing: The millimetres for a pixel that each slice is resampled to: one number, or (down, across).
            "square" enlarges the coarser side of oblong voxels, and "stored" resamples nothing.
        orientation: For files that state none, as .npy: the side of the body towards which each stored axis points,
            such as "RAS" for right, anterior and superior.
        affines: "compare" refuses a label or a channel whose affine is not its image's. "ignore" pairs their stored
            voxels regardless.
        channels: For a file for each channel, in place of `image_suffix`: what their names end in, in order, such as
            `["_t1.nii.gz", "_flair.nii.gz"]`. A file's fourth axis gives channels too.
        num_classes, reduce_zero_label, label_map, ignore_index, class_names, split, orphans: As in `segmentation`.
        image_suffix, label_suffix: What the names end in. By default ".nii.gz", ".nii" or ".npy".
        memory_mb: How many megabytes of volumes stay in memory. If the set is larger, a shuffle draws from as many
            volumes at a time as fit, so the order then depends on this.
    """
    option("orphans", orphans, get_args(Orphans))
    option("affines", affines, ("compare", "ignore"))
    if not (axis in get_args(Plane) if isinstance(axis, str) else 0 <= (axis := integer("axis", axis)) <= 2):
        raise ValueError(f"axis must be 'axial', 'coronal', 'sagittal', 0, 1 or 2, got {axis!r}")
    if orientation is not None and not (is_orientation(orientation) and isinstance(axis, str)):
        raise ValueError(
            f"orientation goes with a named axis, and has one each of R or L, A or P, and S or I; got {orientation!r}"
        )
    if channels is not None and image_suffix is not None:
        raise ValueError("channels says what the images' names end in, so leave image_suffix out")
    if labels is None and label_suffix is not None:
        raise ValueError("label_suffix needs labels; if they lie among the images, give the same folder twice")
    endings = () if channels is None else ordered_names("channels", channels)
    rules = _Rules(axis, orientation, _checked_spacing(spacing), affines == "compare", endings)
    reach, budget = integer("neighbors", neighbors, 0), int(positive("memory_mb", memory_mb) * 1e6)
    classes, coding = checked_coding(num_classes, reduce_zero_label, label_map, None, ignore_index, class_names)

    suffixes = endings[:1] or _suffixes("image_suffix", image_suffix), _suffixes("label_suffix", label_suffix)
    places = [absolute(place) for place in (images, labels) if place is not None]
    files, left_out = _files(places, *suffixes, split, orphans)
    volumes = [volume for _, volume in read_each(lambda own: _volume(rules, *own), files, places[0])]
    if not volumes:
        raise DataError(places[0], "it holds no volume that can be used", kind="invalid", fix="correct the files")
    settings = repr((places, suffixes, rules, reach, coding.to_json())).encode()
    listing = SliceListing(volumes, Slicing(kept_volumes(hashlib.sha256(settings).hexdigest(), budget), coding, reach))
    listing.orphans = left_out
    return listed_pipe(listing, f"slices({', '.join(map(repr, places))}, axis={axis!r})", classes)


def _checked_spacing(spacing: Any) -> str | tuple[float, float]:
    if isinstance(spacing, str):
        return option("spacing", spacing, ("square", "stored"))
    if len(sizes := [positive("spacing", size) for size in numbers("spacing", spacing)]) > 2:
        raise ValueError(f"spacing is within a slice, so give one number or (down, across), got {spacing!r}")
    return sizes[0], sizes[-1]


def _suffixes(name: str, given: str | Sequence[str] | None) -> Sequence[str]:
    """An ending such as "_seg" stands for that with any volume's extension."""
    if given is None:
        return VOLUME_SUFFIXES
    endings = ordered_names(name, [given] if isinstance(given, str) else given)
    dotted = (f".{ending}" if f".{ending.lower()}" in VOLUME_SUFFIXES else ending for ending in endings)
    return [own + more for own in dotted for more in ([""] if _names_a_volume(own) else VOLUME_SUFFIXES)]


def _names_a_volume(path: str) -> bool:
    return path.lower().endswith(VOLUME_SUFFIXES)


def _files(
    places: list[str], own: Sequence[str], theirs: Sequence[str], split: PathLike | None, orphans: Orphans
) -> tuple[list[_Files], Mapping[str, Strings]]:
    """With the files that were left out."""
    are_files = [_names_a_volume(place) and not is_glob(place) for place in places]
    if any(are_files):
        if not all(are_files) or split is not None:
            raise ValueError("give images and labels as a file each, or as a folder each; only folders take split=")
        endings = sorted((ending.lower() for ending in (*own, *NIFTI_SUFFIXES, ".npy")), key=len, reverse=True)
        key, _ = split_ending(name := os.path.basename(places[0]), endings) or ("", "")
        return [(key or name, places[0], places[1] if places[1:] else None)], {}
    folders, names = list(map(folder_or_glob, places)), None if split is None else absolute(split)
    if folders[1:]:
        listing = pair_files(Folders(folders[0], folders[1], own, theirs), None, names, orphans)
    else:
        listing = list_unlabelled(folders[0], own, names)
    return list(map(listing.record, range(len(listing)))), listing.orphans


class _Rules(NamedTuple):
    axis: str | int
    orientation: str | None
    spacing: str | tuple[float, float]
    compares_affines: bool
    channels: tuple[str, ...]


def _volume(rules: _Rules, key: str, path: str, label_path: str | None) -> Volume:
    if rules.channels and not path.lower().endswith(rules.channels[0].lower()):
        raise ValueError(f"channels begins with {rules.channels[0]!r}, so give the file whose name ends so: {path}")
    further = (path[: -len(rules.channels[0])] + ending for ending in rules.channels[1:])
    images, label = tuple(map(read_header, (path, *further))), None if label_path is None else read_header(label_path)
    for other in filter(None, (*images[1:], label)):
        _require_one_grid(other, images[0], rules.compares_affines)
    if label and label.channels > 1:
        problem = f"expected one class id for each voxel, found {label.channels} channels"
        raise DataError(label.path, problem, kind="invalid", fix="for a channel for each class, save their argmax")
    cut = _cut(rules, images[0])
    return Volume(key, images, label, cut, cut.ordered(images[0].shape), _resampled(rules.spacing, images[0], cut))


def _require_one_grid(other: Header, image: Header, compares_affines: bool) -> None:
    if other.shape != image.shape:
        own, its = ("×".join(map(str, header.shape)) for header in (other, image))
        problem = f"it has {own} voxels, but its image {image.path} has {its}"
        raise DataError(other.path, problem, kind="size_mismatch", fix="resample it to the image's grid")
    if compares_affines and not (apart := image.voxels_from(other)) <= _MOST_VOXELS_APART:
        problem = f"its affine puts it up to {apart:,.1f} voxels away from its image {image.path}"
        if math.isinf(apart):
            problem = f"only one of it and its image {image.path} has an affine"
        elif other.orientation != image.orientation:
            problem += f", and its axes are {other.orientation} where the image's are {image.orientation}"
        fix = "resample it to the image's grid, or if its stored voxels do fit, give affines='ignore'"
        raise DataError(other.path, problem, kind="affine", fix=fix)


def _cut(rules: _Rules, header: Header) -> Cut:
    if isinstance(rules.axis, int):
        return Cut.along(rules.axis)
    if (orientation := header.orientation or rules.orientation) is None:
        problem = f"it does not say how it lies in the body, so its {rules.axis} axis is unknown"
        fix = "give orientation=, such as 'RAS', or the number of a stored axis as axis="
        raise DataError(header.path, problem, kind="orientation", fix=fix)
    if rules.orientation not in (None, orientation):
        problem = f"its header gives the orientation {orientation}, and not {rules.orientation}"
        raise DataError(header.path, problem, kind="orientation", fix="leave orientation= out, or correct the header")
    return Cut.of(rules.axis, orientation)


def _resampled(spacing: str | tuple[float, float], header: Header, cut: Cut) -> Shape:
    _, height, width = cut.ordered(header.shape)
    if header.voxel_size is None and not isinstance(spacing, str):
        problem = "a .npy file does not say how large its voxels are"
        raise DataError(header.path, problem, kind="invalid", fix="leave spacing= out, or save it as NIfTI")
    _, down, across = cut.ordered(header.voxel_size or (1.0, 1.0, 1.0))
    if isinstance(spacing, str):
        if spacing == "stored" or max(down, across) <= _SQUARE_WITHIN * min(down, across):
            return height, width
        spacing = min(down, across), min(down, across)
    rows, columns = height * down / spacing[0], width * across / spacing[1]
    if max(rows, columns) >= _LONGEST_SIDE:
        problem = f"its voxels of {down:g} × {across:g} mm would make a slice of {rows:g} × {columns:g} pixels"
        raise DataError(header.path, problem, kind="limit", fix="correct its header, or give another spacing=")
    return max(round(rows), 1), max(round(columns), 1)

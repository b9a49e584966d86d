"""Any folder of point files."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from streamseg._arguments import integer, numbers, ordered_names
from streamseg._decoders.cloud import CloudDecoder
from streamseg._formats.agreement import Agreement
from streamseg._formats.labels import LabelCoding
from streamseg._formats.points import POINT_SUFFIXES, XYZ, PointOptions, default_columns
from streamseg._listings.files import FileListing
from streamseg._listings.pairing import Folders, pair_files
from streamseg._listings.twins import Twins
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, can_list, isdir, isfile, realpath, walk
from streamseg._storage.globs import folder_or_glob
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._coding import checked_classes, checked_label_map
from streamseg.sources._folders import listing_of


def point_clouds(
    path: PathLike,
    *,
    columns: Sequence[str] | int | None = None,
    labels: PathLike | None = None,
    label_column: str | None = None,
    num_classes: int | None = None,
    label_map: Mapping[int, int] | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
    origin: Sequence[float] | None = None,
) -> Pipe[Sample]:
    """One sample for a point file, or for each below a folder: .bin, .pcd.bin, .npy, text, PCD, PLY, LAS or LAZ.

    `points` is (N, F) float32 and begins with x, y, z. Points that are not finite are dropped and counted,
    and so are those that a LAS file withholds, unless `columns` has "withheld".

    Args:
        columns: For a file that does not name its columns, all their names, or their number. By default .bin
            has x, y, z and intensity, and .pcd.bin also ring. For a file that does, those to use, in any
            letter case. By default that is all, with packed colours as red, green and blue; for LAS, intensity.
        labels: A folder with a file of the same name for each cloud: .npy, SemanticKITTI's .label, or a .bin
            with one uint8 or int64 for each point.
        label_column: Instead, the column that holds each point's class, such as "classification".
        num_classes, label_map, ignore_index, class_names: As in `segmentation`.
        origin: (x, y, z) to subtract, in float64. By default, a cloud whose coordinates float32 cannot hold to
            a thousandth gets its own centre. Either way it is kept in `meta.origin`.
    """
    if labels is not None and label_column is not None:
        raise ValueError("give labels= or label_column=, not both")
    if origin is not None and len(numbers("origin", origin)) != 3:
        raise ValueError(f"origin must be (x, y, z), got {origin!r}")
    shift = None if origin is None else (float(origin[0]), float(origin[1]), float(origin[2]))
    reading = PointOptions(column_names(columns), label_column and label_column.lower(), shift)
    classes = checked_classes(num_classes, class_names, None, ignore_index)
    mapping = checked_label_map(label_map, classes)
    agreement = Agreement(doubts_ignored=ignore_index is None and classes.number is None and 255 not in mapping)
    coding = LabelCoding(classes.number, classes.ignore_index, label_map=mapping, agreement=agreement)
    path = absolute(path)
    if labels is not None:
        clouds, classes_in = folder_or_glob(path), folder_or_glob(labels)
        raw = (
            []
            if realpath(clouds) == realpath(classes_in) and not Twins.of(clouds, classes_in)
            else [".bin", ".pcd.bin"]
        )
        folders = Folders(
            clouds, classes_in, POINT_SUFFIXES, [".npy", ".label"], spare_label_suffixes=raw, has_options=False
        )
        listing = pair_files(folders, coding, None, "warn")
    elif not (can_list(path) and isdir(path)) and isfile(path):
        listing = FileListing.of_names(os.path.dirname(path), [os.path.basename(path)])
    else:
        folder = folder_or_glob(path)
        names = sorted(name for name in walk(folder) if name.lower().endswith(POINT_SUFFIXES))
        names = [name for name in names if not os.path.basename(name).lower().startswith(("readme", "licen"))]
        listing = listing_of(folder, names, "point files")
    return listed_pipe(listing.decoded_by(partial(CloudDecoder, reading), coding), f"point_clouds({path!r})", classes)


def column_names(columns: Sequence[str] | int | None) -> tuple[str, ...] | None:
    if columns is None or isinstance(columns, int):
        return None if columns is None else default_columns(integer("columns", columns, 3))
    names = tuple(name.lower() for name in ordered_names("columns", columns))
    if not set(XYZ) <= set(names) or len(set(names)) < len(names):
        raise ValueError(f"columns must name x, y and z, and none twice, got {columns!r}")
    return names

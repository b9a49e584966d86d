"""Indoor rooms, as Pointcept's and mmdetection3d's scripts prepare ScanNet and S3DIS."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from streamseg._arguments import ordered_names
from streamseg._errors import DataError, some_of, warn
from streamseg._formats.labels import LabelCoding
from streamseg._formats.text import read_lines
from streamseg._listings.files import Column
from streamseg._listings.rooms import RoomListing
from streamseg._listings.strings import Strings
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, existing_folder, isdir, isfile, listdir, walk
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._coding import checked_classes, checked_label_map
from streamseg.sources._several import for_each_match

SCANNET_ROOM, S3DIS_ROOM = re.compile(r"scene\d{4}_\d\d"), re.compile(r"(Area_[1-6])[_/].+")
S3DIS_SPLITS = {"train": ("Area_1", "Area_2", "Area_3", "Area_4", "Area_6"), "val": ("Area_5",), "test": ("Area_5",)}
SCANNET_LIST = "meta_data/scannetv2_{}.txt"
# By their ids among NYU's 40 classes, which the benchmark's results use.
_SCANNET = {1: "wall", 2: "floor", 3: "cabinet", 4: "bed", 5: "chair", 6: "sofa", 7: "table", 8: "door", 9: "window"}
_SCANNET |= {10: "bookshelf", 11: "picture", 12: "counter", 14: "desk", 16: "curtain", 24: "refrigerator"}
_SCANNET |= {28: "shower curtain", 33: "toilet", 34: "sink", 36: "bathtub", 39: "otherfurniture"}
_S3DIS = "ceiling floor wall beam column window door table chair sofa bookcase board clutter"
_Files = dict[str, tuple[str, str]]
"""By role: what comes before a room's key in the file's path below the root, and what comes after it."""


@for_each_match
def rooms(
    root: PathLike,
    split: PathLike | Sequence[str] | None = "train",
    *,
    labels: str | None = None,
    num_classes: int | None = None,
    label_map: Mapping[int, int] | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
) -> Pipe[Sample]:
    """Indoor scans with colours, normals, `point_labels` and `point_instance_ids`, as far as the set has them.

    The columns are x, y, z, red, green, blue from 0 to 255, and nx, ny, nz. Instance 0 is none. ScanNet gets the 20
    classes of its benchmark, with its own ids in `pipe.category_ids`, and S3DIS its 13.

    Args:
        root: In Pointcept's layout it holds `<split>/<room>/coord.npy`. In mmdetection3d's it holds `points`, and
            perhaps `semantic_mask` and `instance_mask`.
        split: A name, or several. For S3DIS these are areas such as "Area_1"; "val" is area 5, and "train" the others.
            For mmdetection3d's ScanNet they are lists in `meta_data`. It may also be the path of your own list of
            rooms, or None for every room.
        labels: In Pointcept's layout, the name of the label file, such as "segment200". By default it is "segment20"
            or "segment".
        num_classes, label_map, class_names: For your own classes, as in `segmentation`. With any of them, the stored
            ids are not renumbered as ScanNet's. A stored −1 is always ignored.
        ignore_index: The label of points without a class; by default 255.
    """
    folder = existing_folder(root)
    names = None if split is None else [os.fspath(split)] if isinstance(split, str | os.PathLike) else split
    names = names if names is None else ordered_names("split", names)
    if is_raw := isdir(os.path.join(folder, "points")):
        if labels is not None:
            raise ValueError("labels= is for Pointcept's layout; in mmdetection3d's they are in semantic_mask")
        keys, files = _raw_rooms(folder, names)
    else:
        keys, files = _array_rooms(folder, names, labels)
    classes, stored, mapping = checked_classes(num_classes, class_names, None, ignore_index), None, label_map
    if num_classes is None and class_names is None and label_map is None:
        classes = _own_classes(keys, files, is_raw, ignore_index)
        if is_raw and classes.category_ids:
            stored, ids = range(41), {old: new for new, old in enumerate(_SCANNET)}
            mapping = {old: ids.get(old, classes.ignore_index) for old in stored}
    mapping = {-1: classes.ignore_index, **checked_label_map(mapping, classes)}
    coding = LabelCoding(classes.number, classes.ignore_index, label_map=mapping, stored_values=stored)
    columns = {role: Column(os.path.join(folder, head), (end for _ in keys)) for role, (head, end) in files.items()}
    listing = RoomListing(Strings(keys), columns.pop("points"), columns, coding, is_raw)
    return listed_pipe(listing, f"rooms({folder!r}, {names and list(map(os.path.basename, names))!r})", classes)


def _own_classes(keys: list[str], files: _Files, is_raw: bool, ignore_index: int | None) -> Classes:
    ending = files.get("point_labels", ("", ""))[1]
    if ending == "/segment200.npy":
        classes = checked_classes(200, None, None, ignore_index)
    elif ending == "/segment20.npy" or ((is_raw or not ending) and all(map(_is_scannets, keys))):
        classes = checked_classes(None, [*_SCANNET.values()], None, ignore_index)._replace(category_ids=(*_SCANNET,))
    else:
        classes = checked_classes(
            None, _S3DIS.split() if all(map(S3DIS_ROOM.fullmatch, keys)) else None, None, ignore_index
        )
    if 0 <= classes.ignore_index < (classes.number or 0):
        raise ValueError(f"ignore_index={ignore_index} is one of the set's {classes.number} classes; leave it out")
    return classes


def _is_scannets(key: str) -> bool:
    return bool(SCANNET_ROOM.fullmatch(key.rpartition("/")[2]))


def _raw_rooms(folder: str, split: Sequence[str] | None) -> tuple[list[str], _Files]:
    def stems(name: str) -> set[str]:
        place = os.path.join(folder, name)
        return {file[:-4] for file in (walk(place) if isdir(place) else ()) if file.endswith(".bin")}

    keys, files = _chosen(folder, stems("points"), split), {"points": ("points", ".bin")}
    for role, name in (("point_labels", "semantic_mask"), ("instance_ids", "instance_mask")):
        files |= {} if stems(name).isdisjoint(keys) else {role: (name, ".bin")}
    return keys, files


def _array_rooms(folder: str, split: Sequence[str] | None, labels: str | None) -> tuple[list[str], _Files]:
    """A file that any chosen room has is expected in all of them."""
    held = defaultdict(set)
    for file in walk(folder):
        room, _, name = file.rpartition("/")
        if room and name.endswith(".npy"):
            held[room].add(name[:-4])
    keys = _chosen(folder, held.keys() if any("coord" in own for own in held.values()) else (), split)
    present = set().union(*map(held.__getitem__, keys))
    if labels is not None and (labels := labels.removesuffix(".npy")) not in present:
        problem = f"its rooms have no {labels}.npy, only {some_of(sorted(present), 9)}"
        raise DataError(folder, problem, kind="missing", fix="give one of them as labels=")
    labels = labels or next((name for name in ("segment20", "segment", "segment200") if name in present), "")
    names = {"colors": "color", "normals": "normal", "point_labels": labels, "instance_ids": "instance"}
    found = {role: ("", f"/{name}.npy") for role, name in names.items() if name in present}
    return keys, {"points": ("", "/coord.npy"), **found}


def _chosen(folder: str, keys: Collection[str], split: Sequence[str] | None) -> list[str]:
    if not keys:
        found = some_of(sorted(listdir(folder)), 6) or "nothing"
        problem = f"expected <split>/<room>/coord.npy or points/<room>.bin in it, found {found}"
        raise DataError(folder, problem, kind="invalid", fix="give the folder that the set was prepared in")
    if split is None:
        return sorted(keys)
    parts = defaultdict(list)
    for key in keys:
        parts[area[1] if (area := S3DIS_ROOM.fullmatch(key)) else key.rpartition("/")[0]].append(key)
    return sorted({key for name in split for key in _part(folder, keys, parts, name)})


def _part(folder: str, keys: Collection[str], parts: Mapping[str, list[str]], name: str) -> list[str]:
    """`parts` holds the keys by their folder or area."""
    if name and name in parts:
        return parts[name]
    if areas := [area for area in S3DIS_SPLITS.get(name, ()) if area in parts]:
        if missing := [area for area in S3DIS_SPLITS[name] if area not in parts]:
            warn(f"{folder} lacks {some_of(missing, 5)}", kind="notice", fix="give split= the areas that you have")
        return [key for area in areas for key in parts[area]]
    if (path := next(filter(isfile, (os.path.join(folder, SCANNET_LIST.format(name)), absolute(name))), None)) is None:
        problem = (
            f"it has no split {os.path.basename(name)!r}, only {some_of(sorted(filter(None, parts)), 6) or 'rooms'}"
        )
        fix = (
            f"name a split that it has, give the path of a list such as {SCANNET_LIST.format('train')}, or None for all"
        )
        raise DataError(folder, problem, kind="invalid", fix=fix)
    by_name = defaultdict(set)
    for key in keys:
        for own in (key, key.rpartition("/")[2]):
            by_name[own].add(key)
    listed = [line.removesuffix(".bin") for _, line in read_lines(path)]
    if unclear := [room for room in listed if len(by_name[room]) != 1] or ["no room"] * (not listed):
        problem = f"it lists {some_of(unclear)}, but each line must name one of the rooms in {folder}"
        raise DataError(path, problem, kind="missing", fix="correct the list, or add the rooms")
    return [key for room in listed for key in by_name[room]]

"""nuScenes, and other sets in its schema."""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamseg._arguments import flag, integer, option, ordered_names
from streamseg._decoders.nuscenes import MOST_SWEEPS, NuscenesRules
from streamseg._errors import DataError, printable, some_of
from streamseg._formats.labels import LabelCoding
from streamseg._formats.limits import MAX_SET_ANNOTATION_BYTES
from streamseg._formats.linked_tables import Table, Tables
from streamseg._formats.nuscenes import Captures, Category, KeyFrame, Lidarseg, Named, read_boxes
from streamseg._listings.nuscenes import KeyFrames, Labels, NuscenesListing, file_names
from streamseg._listings.strings import Strings
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, existing_folder, is_url, isfile
from streamseg._structures.classes import Classes, numbered_classes
from streamseg._structures.sample import Sample
from streamseg._typing import Array, PathLike
from streamseg.sources._nuscenes_splits import chosen_scenes, find_tables
from streamseg.sources._several import for_each_match

_ORDERS = {
    "centerpoint": "car truck construction_vehicle bus trailer barrier motorcycle bicycle pedestrian traffic_cone",
    "pointpillars": "car truck trailer bus construction_vehicle bicycle motorcycle pedestrian traffic_cone barrier",
}
_THINGS = sorted(_ORDERS["centerpoint"].split())
_LIDARSEG = ("ignore", *_THINGS, "driveable_surface", "other_flat", "sidewalk", "terrain", "manmade", "vegetation")
_PEDESTRIANS = ("adult", "child", "construction_worker", "police_officer")
# The benchmarks' class for each category that has one.
_MERGED = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "bicycle", "motorcycle")},
    **{f"human.pedestrian.{name}": "pedestrian" for name in _PEDESTRIANS},
    **{f"flat.{name}": name for name in ("driveable_surface", "sidewalk", "terrain")},
    **{f"static.{name}": name for name in ("manmade", "vegetation")},
    "vehicle.bus.bendy": "bus",
    "vehicle.bus.rigid": "bus",
    "vehicle.construction": "construction_vehicle",
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "traffic_cone",
    "flat.other": "other_flat",
}


@for_each_match
def nuscenes(
    root: PathLike,
    split: PathLike | Sequence[str] = "train",
    *,
    version: str | None = None,
    sweeps: int | None = None,
    drop_close: Literal["sweeps", "all", "none"] = "sweeps",
    pad_sweeps: bool = False,
    class_names: Literal["centerpoint", "pointpillars", "all"] | Sequence[str] | None = None,
    boxes: bool | None = None,
    velocities: bool = True,
    keep_empty: bool = False,
    lidarseg: bool = False,
    cameras: str | Sequence[str] = (),
    max_annotation_bytes: int = MAX_SET_ANNOTATION_BYTES,
) -> Pipe[Sample]:
    """nuScenes' key frames, straight from its tables, with `points` of x, y, z, intensity and time, and `instances3d`.

    All is in the frame of the key frame's top LiDAR, where x is right and y forward. A key is the sample's token.

    Args:
        root: The folder that holds `samples`, `sweeps` and the tables' folder.
        split: "train", "val", "test", "mini_train", "mini_val" or "all"; or scene names, or a text file of them.
        version: The tables' folder. By default it is the usual one for the split, or the only one.
        sweeps: How many scans to merge, counting the key frame: by default 10, or 1 with `lidarseg`. The time of
            a point is its scan's seconds before the key frame.
        drop_close: Which scans lose their points within 1 m along x and y. The devkit does "all".
        pad_sweeps: Where a scene has too few earlier sweeps, repeat the oldest scan.
        class_names: By label: the ten detection classes in the order of "centerpoint", which is the default, or of
            "pointpillars"; "all" categories; or your own list of those classes and of categories. With `lidarseg`
            the default is that benchmark's 16 classes from 1, where 0 is ignored.
        boxes: Whether to give `instances3d`. By default it does, unless with `lidarseg` or for the test tables.
        velocities: Give boxes vx and vy in m/s. They are 0 where the field `has_velocity` is false.
        keep_empty: Keep boxes that hold no LiDAR or radar point.
        lidarseg: Give `point_labels`. Those of the sweeps' points are ignored.
        cameras: One name, such as "CAM_FRONT", gives `image` and `lidar_to_image`. A list, or "all", gives the extras
            `cameras`, `camera_intrinsics` and `lidar_to_cameras`.
        max_annotation_bytes: A larger table is refused.
    """
    count = (1 if flag("lidarseg", lidarseg) else 10) if sweeps is None else integer("sweeps", sweeps, 1)
    if count > MOST_SWEEPS:
        raise ValueError(f"sweeps must be at most {MOST_SWEEPS}, got {count}")
    option("drop_close", drop_close, ("sweeps", "all", "none"))
    flag("velocities", velocities)
    is_image = isinstance(cameras, str) and cameras != "all"
    channels = [cameras] if isinstance(cameras, str) else cameras and ordered_names("cameras", cameras)
    split = os.fspath(split) if isinstance(split, str | os.PathLike) else ordered_names("split", split)
    split = absolute(split) if isinstance(split, str) and is_url(split) else split  # without its credentials
    folder = existing_folder(root)
    version = find_tables(folder, split, version)
    is_labelled = not version.endswith("test")
    tables = Tables(os.path.join(folder, version), integer("max_annotation_bytes", max_annotation_bytes, 1))

    scenes, samples = tables.read("scene", Named), tables.read("sample", KeyFrame)
    scene_of = samples.follow("scene_token", scenes)
    chosen = np.flatnonzero(chosen_scenes(scenes, split, version)[scene_of])
    if not len(chosen):
        raise DataError(samples.path, "it has no key frame of the split's scenes", kind="missing", fix="check split=")
    chosen = chosen[np.lexsort((samples["timestamp"][chosen], scene_of[chosen]))]
    categories = tables.read("category", Category)
    names = _class_names(class_names, categories, lidarseg)
    labels = np.array([_label(name, names) for name in categories["name"]], np.int32)
    classes = numbered_classes(dict(enumerate(names)))
    if lidarseg and names[0] in ("ignore", "noise"):
        classes = Classes(len(names), names, None, 0, tuple(range(len(names))))
    if lidarseg and is_labelled and not isfile(path := os.path.join(folder, version, "lidarseg.json")):
        raise DataError(path, "there is no such table", kind="missing", fix="unpack nuScenes-lidarseg over the set")

    captures = Captures(tables, None if cameras == "all" else channels)
    frames = KeyFrames(captures, samples, chosen, count)
    point_files = _lidarseg_files(tables, captures.table, frames.scan_rows) if lidarseg and is_labelled else None
    coding = _coding(categories, labels, classes, is_labelled) if lidarseg else None
    del captures
    found = None
    if is_labelled and not lidarseg if boxes is None else flag("boxes", boxes):
        found = read_boxes(tables, samples, chosen, frames.to_lidar(), categories, labels, velocities)
    padded_to = count * flag("pad_sweeps", pad_sweeps)
    rules = NuscenesRules(names, drop_close, padded_to, flag("keep_empty", keep_empty), is_image)
    listing = NuscenesListing(
        folder, frames, scenes["name"][scene_of[chosen]], Labels(found, point_files, coding), rules
    )
    return listed_pipe(listing, f"nuscenes({folder!r}, {split if isinstance(split, str) else '…'!r})", classes)


def _class_names(given: str | Sequence[str] | None, categories: Table, lidarseg: bool) -> tuple[str, ...]:
    if given is None:
        return _LIDARSEG if lidarseg else tuple(_ORDERS["centerpoint"].split())
    known: list[str] = list(dict.fromkeys(categories["name"][np.argsort(categories["index"], kind="stable")]))
    if isinstance(given, str):
        return tuple(_ORDERS[given].split() if option("class_names", given, (*_ORDERS, "all")) != "all" else known)
    names = ordered_names("class_names", given)
    if unknown := [name for name in names if name not in known and name not in _LIDARSEG]:
        choices = f"{', '.join(_THINGS)}, and the categories {some_of(known, 40)}"
        raise ValueError(printable(f"class_names has {unknown[0]!r}, but the classes are {choices}"))
    return names


def _label(category: str, names: tuple[str, ...]) -> int:
    return next((names.index(name) for name in (category, _MERGED.get(category, "")) if name and name in names), -1)


def _coding(categories: Table, labels: Array, classes: Classes, is_labelled: bool) -> LabelCoding:
    stored = categories["index"]
    if not is_labelled:
        return LabelCoding(classes.number, classes.ignore_index, is_fixed=True)
    fix = "use the category.json that comes with nuScenes-lidarseg"
    categories.require(np.isin(stored, range(256)), "has no index from 0 to 255", fix=fix)
    categories.require(
        np.bincount(stored.astype(int))[stored.astype(int)] == 1, "shares its index with another", fix=fix
    )
    ids = {int(old): classes.ignore_index if new < 0 else int(new) for old, new in zip(stored, labels, strict=True)}
    return LabelCoding(classes.number, classes.ignore_index, label_map=ids, stored_values=sorted(ids), is_fixed=True)


def _lidarseg_files(tables: Tables, captures: Table, scans: Array) -> Strings:
    table, rows = tables.read("lidarseg", Lidarseg), np.full(len(captures), -1)
    rows[table.follow("sample_data_token", captures)] = np.arange(len(table))
    captures.require(rows[scans] >= 0, "has no labels in lidarseg.json", scans, "take all tables from one download")
    return file_names(table, rows[scans])

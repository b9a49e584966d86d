"""Sets in nuScenes' schema."""

import re
from collections.abc import Iterator
from typing import Any

from streamseg._inspection.layouts.layout import Folder, Layout, file_head
from streamseg.sources._nuscenes_splits import official_scenes

_TABLES = {"scene.json", "sample.json", "calibrated_sensor.json"}
_SPLITS = {"v1.0-trainval": ("train", "val"), "v1.0-mini": ("mini_train", "mini_val"), "v1.0-test": ("test",)}
_HEAD_BYTES = 1 << 24


def find_nuscenes(root: Folder) -> Iterator[Layout]:
    """For each split the boxes with the cameras, and then lidarseg if that is there."""
    versions = {name: folder for name, folder in root.folders.items() if set(folder.files) >= _TABLES}
    has_cameras = any(name.startswith("CAM") for name in getattr(root.get("samples"), "folders", ()))
    for version, tables in versions.items():
        names = re.findall(rb'"name"\s*:\s*"([^"]*)"', file_head(tables.join("scene.json"), _HEAD_BYTES))
        scenes, options = {name.decode(errors="replace") for name in names}, dict[str, Any]()
        official = {split: scenes & set(official_scenes(split)) for split in _SPLITS.get(version, ())}
        splits = {split: split for split, own in official.items() if own}
        if not scenes or scenes != set().union(*official.values()):
            splits, options["version"] = {version if len(versions) > 1 else "": "all"}, version
        if b'"vehicle.car"' not in file_head(tables.join("category.json"), _HEAD_BYTES):
            options["class_names"] = "all"
        for name, split in splits.items():
            layout = Layout("nuscenes", root.path, name, root.path, split, **options)
            yield layout.given(cameras="all" if has_cameras else None)
            if "lidarseg.json" in tables.files and root.get("lidarseg"):
                yield layout.given(lidarseg=True)

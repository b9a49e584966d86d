"""Tar files that are shards, and not a download."""

import os
import re
from typing import Any

from streamseg._inspection.layouts.layout import Layout
from streamseg._storage import can_list, isdir, listdir
from streamseg._storage.patterns import is_shard_name


def names_shards(path: str) -> bool:
    """A .tar file with folders in it is taken for a download, such as VOC's."""
    if is_shard_name(path) and (not path.lower().endswith(".tar") or re.search(r"[*?\[{]", path)):
        return True
    if not (can_list(path) and isdir(path)):
        return False
    names = listdir(path)
    if is_shard_name(path):
        return "__streamseg__" in names or not any(isdir(os.path.join(path, name)) for name in names)
    shards = [name for name in names if is_shard_name(name)]  # to isdir, an archive is a folder too
    has_folders = any(isdir(os.path.join(path, name)) for name in names if not is_shard_name(name))
    return bool(shards) and not has_folders and names_shards(os.path.join(path, min(shards)))


def shard_layout(path: str, options: dict[str, Any]) -> Layout:
    options = dict(options)
    if suffix := options.pop("label_suffix", None):
        options |= {"image": [s for s in ("jpg", "jpeg", "png") if s != suffix.lstrip(".")], "semantic": suffix}
    return Layout("shards", path, "", path, **options)

"""GeoTIFFs with GeoJSON outlines."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from streamseg._errors import DataError
from streamseg._formats import tiff
from streamseg._formats.geojson import records_in
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES, read_annotation
from streamseg._inspection.layouts.layout import Folder, Layout
from streamseg._inspection.layouts.pairs import IMAGE_FOLDERS, MOST_FOLDERS_COMPARED, band_options
from streamseg._inspection.layouts.twins import looks_like_labels, mostly, some, twins

_SUFFIX = (".geojson",)
_NO_LABELS = re.compile(r"(?i)(\w*[_-])?(aoi|roi|bounds?|bbox|extents?|index|grid|tiles|metadata|catalog)\.geojson")
_CLASS_PROPERTY = re.compile(r"(?i)(class|category|label)(_?(name|id))?")


def find_outlines(root: Folder, depth: int) -> list[Layout]:
    """In `root`, or else below it. They may lie beside labels of another kind."""
    if not root.sample(_SUFFIX, 1):
        return []
    if not root.splits and (layouts := list(_here(root))):
        return layouts
    layouts = []
    for name, inner in root.folders.items() if depth else ():
        for layout in find_outlines(inner, depth - 1):
            if name.lower() in root.splits and layout.home == inner.path:
                layout.home, layout.split = root.path, name.lower()
            layouts.append(layout)
    return layouts


def _here(root: Folder) -> Iterator[Layout]:
    inner = [*root.folders.values()] if len(root.folders) <= MOST_FOLDERS_COMPARED else []
    holders = [root] if any(name.lower().endswith(_SUFFIX) for name in root.files) else inner
    for labels in (folder for folder in holders if folder is root or not folder.pictures):
        candidates = [root] if root.has_own_pictures else sorted(inner, key=lambda f: f.name not in IMAGE_FOLDERS)
        for images in (folder for folder in candidates if folder.pictures):
            splits = images.splits_with(labels) or {"": (images, labels)}
            if layouts := list(filter(None, (_layout(root, name, *two) for name, two in splits.items()))):
                yield from layouts
                return


def _layout(root: Folder, split: str, images: Folder, labels: Folder) -> Layout | None:
    outlines = sorted(name for name in labels.below(_SUFFIX) if not _NO_LABELS.fullmatch(os.path.basename(name)))
    scenes = [name for name in images.pictures if name.lower().endswith(tiff.SUFFIXES)]
    scenes = [name for name in scenes if _is_placed(images.join(name))] if len(scenes) <= 3 else scenes
    if not outlines or not mostly(lambda name: _is_placed(images.join(name)), scenes):
        return None
    options = _class_property([labels.join(name) for name in some(outlines, 5)])
    places = images.path, labels.path
    if found := twins(scenes, outlines):
        image_ending, label_ending = next(iter(found))
        options |= band_options(found) or ({"image_suffix": image_ending} if image_ending else {})
        options |= {} if label_ending in _SUFFIX else {"label_suffix": label_ending}
    elif starts := _starts(scenes, outlines):
        endings = os.path.splitext(scenes[0])[1], os.path.splitext(outlines[0])[1]
        places = images.join(f"{starts[0]}*{endings[0]}"), labels.join(f"{starts[1]}*{endings[1]}")
    elif len(outlines) == 1:
        if len(scenes) <= 3:  # the label may lie there as a raster too
            scenes = [name for name in scenes if not looks_like_labels(images.join(name))] or scenes
        places = images.join(scenes[0]) if len(scenes) == 1 else images.path, labels.join(outlines[0])
    else:
        return None
    return Layout("geojson", root.path, split, *places, **options)


def _is_placed(path: str) -> bool:
    with suppress(DataError):
        return tiff.read_ground(path) is not None
    return False


def _starts(scenes: list[str], outlines: list[str]) -> tuple[str, str] | None:
    """What the names begin with, if they differ only in that, as SpaceNet's do."""
    starts = [re.sub(r"[^\W_]+$", "", os.path.commonprefix(names)) for names in (scenes, outlines)]  # noqa: RUF071
    own, its = (
        {os.path.splitext(name)[0][len(start) :] for name in names}
        for names, start in zip((scenes, outlines), starts, strict=True)
    )
    is_plain = not any(mark in "".join(starts) for mark in "*?[")
    return (starts[0], starts[1]) if is_plain and len(own & its) > max(len(its) / 2, 1) else None


def _class_property(paths: list[str]) -> dict[str, Any]:
    for path in paths:
        with suppress(DataError):  # the source will name it
            for record in records_in(read_annotation(path, MAX_IMAGE_ANNOTATION_BYTES), path)[0][:1]:
                names = record["properties"] if isinstance(record.get("properties"), dict) else {}
                return next(({"class_property": name} for name in names if _CLASS_PROPERTY.fullmatch(name)), {})
    return {}

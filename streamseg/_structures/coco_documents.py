"""Objects, true or predicted, as the records of a COCO file."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from streamseg._fields.objects import Objects
from streamseg._formats.rle import compress_counts, united_runs
from streamseg._rendering.coordinates import box_areas
from streamseg._rendering.rotated import corners_of
from streamseg._structures.classes import Classes
from streamseg._structures.identity import Identity
from streamseg._typing import Array, Shape


class ImageRecords(NamedTuple):
    key: str
    image: dict[str, Any]
    annotations: list[dict[str, Any]]


def image_records(
    identity: Identity, shape: Shape, objects: Objects, classes: Classes, is_stored: bool
) -> ImageRecords:
    """`objects` lie on the original image, of `shape`. With `is_stored`, labels become the file's own ids."""
    key, columns, boxes = identity.key, objects.columns, objects.columns["boxes"].astype(np.float64)
    image_id = identity.result_id
    stem, suffix = os.path.splitext(identity.path or "")
    name = key + suffix if os.path.basename(stem) == key.rpartition("/")[2] else key
    labels, ids = columns["labels"].tolist(), (identity.category_ids or classes.category_ids) if is_stored else None
    values: dict[str, list[Any]] = {
        "category_id": labels if ids is None else [ids[label] for label in labels],
        "bbox": np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist(),
        "area": box_areas(boxes).tolist(),
        "iscrowd": columns.get("is_crowd", np.zeros(len(labels))).astype(int).tolist(),
    }
    if objects.masks is not None:
        runs = [outline.runs(shape) for outline in objects.masks.within()]
        values |= {"segmentation": [_rle(own, shape) for own in runs], "area": [int(np.diff(r).sum()) for r in runs]}
    elif (turned := columns.get("rotated_boxes")) is not None:
        values |= {
            "segmentation": corners_of(turned).reshape(-1, 1, 8).tolist(),
            "area": turned[:, 2:4].prod(1).tolist(),
        }
    if (points := columns.get("keypoints")) is not None:
        values |= {
            "keypoints": [p.ravel().tolist() for p in points],
            "num_keypoints": (points[..., 2] > 0).sum(1).tolist(),
        }
    values |= {new: columns[old].tolist() for old, new in (("areas", "area"), ("scores", "score")) if old in columns}
    rows = [{"image_id": image_id, **dict(zip(values, row, strict=True))} for row in zip(*values.values(), strict=True)]
    return ImageRecords(key, {"id": image_id, "file_name": name, "height": shape[0], "width": shape[1]}, rows)


def _rle(runs: Array, shape: Shape) -> dict[str, Any]:
    counts = np.diff(united_runs(runs).ravel() if len(runs) else [], prepend=0, append=shape[0] * shape[1])
    return {
        "size": list(shape),
        "counts": compress_counts(np.trim_zeros(counts, "b").astype(int).tolist(), shape).decode(),
    }


def document(images: Iterable[ImageRecords], classes: Classes) -> dict[str, Any]:
    """In the order of the keys, so that it does not depend on the ranks."""
    ordered, keys = sorted(images, key=lambda image: image.key), dict[int | str, str]()
    for key, image, _ in ordered:
        if image["id"] in keys:
            raise ValueError(f"{keys[image['id']]!r} and {key!r} have one image id; give each sample once")
        keys[image["id"]] = key
    rows = [{"id": number, **row} for number, row in enumerate((r for i in ordered for r in i.annotations), 1)]
    used = dict.fromkeys(row["category_id"] for row in rows)
    written = {str(own): own for own in used}  # a file may spell its ids as text
    names = {
        classes.category_ids[label] if classes.category_ids else written.get(str(label), label): name
        for label, name in enumerate(classes.names or ())
        if name
    }
    points = next((len(row["keypoints"]) // 3 for row in rows if "keypoints" in row), 0)
    skeleton = {"keypoints": list(map(str, range(points)))} if points else {}
    categories = [{"id": own, "name": names.get(own, str(own)), **skeleton} for own in names | used]
    return {"info": {}, "images": [image.image for image in ordered], "annotations": rows, "categories": categories}

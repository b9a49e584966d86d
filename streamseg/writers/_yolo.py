"""Objects as YOLO's label text."""

from typing import Any

import numpy as np

from streamseg._arguments import flag
from streamseg._fields.objects import Objects
from streamseg._pipe.pipe import Pipe
from streamseg._rendering.masks import Masks
from streamseg._rendering.moves import Window
from streamseg._rendering.rotated import corners_of
from streamseg._structures.stitching import Stitched
from streamseg._typing import Array, PathLike
from streamseg.writers._files import FileWriter
from streamseg.writers._outlines import outlines


class Yolo(FileWriter):
    """Writes each image's predicted objects as a text file that Ultralytics and `sources.yolo` read.

    A row holds the first of these that the objects have: the corners of a rotated box, a box with keypoints, a mask's
    outline, or a box. An empty mask has no outline, so it gets no row. An image without objects gets an empty file.

    Args:
        pipe, overwrite: As in `LabelMaps`.
        folder: A sample's file there is its key, with `.txt` in place of an image's suffix.
        scores: End each row with its score, as Ultralytics' `save_conf` does. Such files cannot be read as labels.
    """

    _suffix = ".txt"

    def __init__(self, pipe: Pipe[Any], folder: PathLike, *, scores: bool = False, overwrite: bool = False) -> None:
        super().__init__(pipe, folder, overwrite)
        self._has_scores = flag("scores", scores)

    def _encoded(self, whole: Stitched) -> bytes:
        objects = self._objects(whole)
        labels, scores = objects.columns["labels"].tolist(), objects.columns["scores"].tolist()
        lines = []
        for label, row, score in zip(labels, _rows(objects, np.array(whole.shape[::-1])), scores, strict=True):
            if row.size:
                numbers = (f"{number:.8g}" for number in (*row.ravel().tolist(), *[score] * self._has_scores))
                lines.append(f"{label} {' '.join(numbers)}\n")
        return "".join(lines).encode()


def _rows(objects: Objects, size: Array) -> Any:
    """Each object's numbers, as fractions of the image's `size`."""
    columns, corners = objects.columns, objects.columns["boxes"].reshape(-1, 2, 2) / size
    boxes = np.hstack([corners.mean(1), corners[:, 1] - corners[:, 0]])
    if "rotated_boxes" in columns:
        return corners_of(columns["rotated_boxes"]) / size
    if "keypoints" in columns:
        return [np.append(box, points / (*size, 1)) for box, points in zip(boxes, columns["keypoints"], strict=True)]
    if objects.masks is not None:
        return [_outline(objects.masks.picked([row])) / size for row in range(objects.object_count)]
    return boxes


def _outline(mask: Masks) -> Array:
    """(M, 2): one ring along the edges of one mask's pixels. Lines without width join its parts and its holes."""
    ((left, top, right, bottom),), (pixels,) = (values.tolist() for values in mask.measures())
    if not pixels:
        return np.empty((0, 2))
    shape = bottom - top, right - left
    mask.moved(Window(mask.shape, shape, top, left)).render_into(bitmap := np.empty((1, *shape), np.bool_))
    rings = outlines(bitmap[0].view(np.uint8))
    there = [part for ring in rings for part in (ring, ring[:1])]
    points = np.concatenate([*there, *(ring[:1] for ring in rings[-2::-1])])
    outline: Array = points[(points != np.roll(points, 1, 0)).any(1)] + (left, top)
    return outline

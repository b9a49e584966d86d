"""What is left of objects where the pixels of two images are joined."""

import math

import numpy as np

from streamseg._kernels.runs import measure_runs, runs_where
from streamseg._rendering import rotated
from streamseg._rendering.box import Box, box_around, overlap, slices
from streamseg._rendering.masks import Masks, Outline, box_runs
from streamseg._typing import Array, Shape

_NO_RUNS = np.empty((0, 2), np.int64)


def hide(columns: dict[str, Array], masks: Masks | None, where: Array, own_count: int) -> tuple[Masks | None, Array]:
    """Cut the first `own_count` objects to what lies off `where`, (H, W) bool, and the others to what lies on it.

    It changes the boxes and keypoints in `columns`, and returns the masks and each object's share that is left. An
    object without pixels of its own is taken to fill its box.
    """
    where, (height, width), boxes = np.ascontiguousarray(where), where.shape, columns["boxes"]
    outlines, shares, marked = list(masks.within()) if masks else [], np.ones(len(boxes)), box_around(where)
    for row, box in enumerate(boxes):
        runs = outlines[row].runs((height, width)) if outlines else _NO_RUNS
        turned = columns["rotated_boxes"][row] if "rotated_boxes" in columns else None
        has_pixels = bool(measure_runs(runs, height)[4])
        runs = runs if has_pixels else _filled(box, turned, (height, width))
        left, top, right, bottom, whole = measure_runs(runs, height)
        if row < own_count and not overlap(Box(top, left, bottom, right), marked):
            continue
        *bounds, count = measure_runs(seen := runs_where(runs, where, row >= own_count), height)
        if count == whole:
            continue
        shares[row], box[:] = count / whole, np.clip(bounds, box[[0, 1, 0, 1]], box[[2, 3, 2, 3]])
        if turned is not None and count:
            turned[:] = rotated.shrunk_to(turned, *np.divmod((seen - (0, 1)).ravel(), height))
        if has_pixels:
            outlines[row] = Outline(seen)
    if "keypoints" in columns:
        xs, ys = np.moveaxis(columns["keypoints"][..., :2].astype(int).clip(0, (width - 1, height - 1)), 2, 0)
        columns["keypoints"][where[ys, xs] == (np.arange(len(boxes)) < own_count)[:, None]] = 0
    return masks and Masks(tuple(outlines), (height, width)), shares


def _filled(box: Array, turned: Array | None, shape: Shape) -> Array:
    """The runs of an upright box that lie in its rotated one; or all, if there is none or it holds no pixel."""
    left, top, right, bottom = box.tolist()
    pixels = overlap(Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right)), Box(0, 0, *shape))
    if pixels is None:
        return _NO_RUNS
    runs = box_runs(pixels, shape[0])
    if turned is None:
        return runs
    is_inside, (ys, xs) = np.empty(shape, np.bool_), np.mgrid[slices(pixels)]
    is_inside[slices(pixels)] = (np.abs(rotated.in_own_axes(turned, xs, ys)) <= turned[2:4, None, None] / 2).all(0)
    return inside if len(inside := runs_where(runs, is_inside, True)) else runs

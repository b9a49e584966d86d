"""One image's objects, put together from what its tiles or views have found."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamseg._fields.objects import Objects
from streamseg._formats.rle import united_runs
from streamseg._rendering import rotated
from streamseg._rendering.box import Box
from streamseg._rendering.coordinates import box_areas
from streamseg._rendering.masks import Masks, Outline
from streamseg._rendering.moves import Window
from streamseg._typing import Array, Shape

_REACH = 2
"""An object that ends this many pixels from a tile's edge may go on beyond it."""


class Found(NamedTuple):
    """`objects` have `scores`, and lie on the whole image. `window` is the tile's part of that, as xyxy."""

    window: tuple[int, int, int, int]
    objects: Objects


class _Parts(NamedTuple):
    """What lies in one region of some objects, whose `rows` these are."""

    rows: Array
    boxes: Array
    turned: Array | None
    runs: list[Array] | None


def merged(found: Sequence[Found], shape: Shape, min_iou: float) -> Objects:
    """Objects of one tile are never merged with each other, so a crowd stays as dense as the model saw it."""
    first, *others = (one.objects for one in found)
    if not others:
        return first
    outlines = [outline for one in found if one.objects.masks for outline in one.objects.masks.within()]
    every = first.followed_by(*others, masks=None if first.masks is None else Masks(tuple(outlines), shape))
    tiles = np.repeat(np.arange(len(found)), [one.objects.object_count for one in found])
    windows = np.array([one.window for one in found])
    groups = {row: {tile: row} for row, tile in enumerate(tiles.tolist())}
    for *_, one, other in sorted(_links(found, windows, shape, min_iou), reverse=True):
        if groups[one].keys().isdisjoint(groups[other]):
            both = groups[one] | groups[other]
            groups.update(dict.fromkeys(both.values(), both))
    members = [np.array(sorted(group.values())) for row, group in groups.items() if row == min(group.values())]
    return _united(every, members, _inner_edges(windows, shape)[tiles])


def _inner_edges(windows: Array, shape: Shape) -> Array:
    """An edge that is also the image's cuts nothing, so it goes far away."""
    return np.where(windows == (0, 0, shape[1], shape[0]), np.array([-1, -1, 1, 1]) * 1e9, windows)


def _depths(boxes: Array, edges: Array) -> Array:
    """How far inside its `edges` each box lies."""
    depths: Array = ((boxes - edges) * (1, 1, -1, -1)).min(-1)
    return depths


def _links(
    found: Sequence[Found], windows: Array, shape: Shape, min_iou: float
) -> Iterator[tuple[float, float, int, int]]:
    """For two objects that may be one: how well they agree where both tiles look, on what area, and their numbers."""
    firsts = np.cumsum([0, *(one.objects.object_count for one in found)])
    edges, has_objects = _inner_edges(windows, shape), np.diff(firsts) > 0
    for a in np.flatnonzero(has_objects).tolist():
        shared = np.hstack([np.maximum(windows[a, :2], windows[:a, :2]), np.minimum(windows[a, 2:], windows[:a, 2:])])
        sides = shared[:, 2:] - shared[:, :2]
        for b in np.flatnonzero((sides.min(1) >= 0) & (sides.max(1) >= _REACH) & has_objects[:a]).tolist():
            # Tiles that hardly overlap can only be compared along their seam.
            is_across = np.tile(sides[b] < _REACH, 2)
            region = (shared[b] + is_across * (-_REACH, -_REACH, _REACH, _REACH)).clip(0, shape[::-1] * 2)
            own, its = (_parts(found[tile].objects, region, is_across, shape) for tile in (a, b))
            columns = found[a].objects.columns, found[b].objects.columns
            is_alike = columns[0]["labels"][own.rows, None] == columns[1]["labels"][its.rows]
            ours, theirs, (both, own_area, its_area) = _overlaps(own, its, is_alike)
            ours, theirs, iou = own.rows[ours], its.rows[theirs], both / np.maximum(own_area + its_area - both, 1e-12)
            is_link = iou >= min_iou
            # A model's guess at a sliver is rough, so it is enough for a cut piece to lie in the other.
            for boxes, tile, area in (
                (columns[0]["boxes"][ours], a, own_area),
                (columns[1]["boxes"][theirs], b, its_area),
            ):
                is_link |= (_depths(boxes, edges[tile]) <= _REACH) & (both >= min_iou * area)
            links = iou.round(3), both, ours + firsts[a], theirs + firsts[b]
            yield from zip(*(values[is_link & (both > 0)].tolist() for values in links), strict=True)


def _parts(objects: Objects, region: Array, is_across: Array, shape: Shape) -> _Parts:
    left, top, right, bottom = region.tolist()
    columns = {name: values for name, values in objects.columns.items() if name in ("labels", "boxes", "rotated_boxes")}
    cut = Objects(columns).moved(Window(shape, (bottom - top, right - left), top, left))
    rows, boxes = np.arange(cut.object_count) if cut.rows is None else cut.rows, cut.columns["boxes"].astype(np.float64)
    outlines = (
        None if objects.masks is None else objects.masks.picked(rows.tolist()).within(Box(top, left, bottom, right))
    )
    if not is_across.any():
        return _Parts(
            rows, boxes, cut.columns.get("rotated_boxes"), (outlines and [o.runs(shape) for o in outlines]) or None
        )
    if outlines:
        bounds, pixels = Masks(outlines, shape).measures()
        boxes = np.where(pixels[:, None] > 0, bounds - (left, top, left, top), boxes)
    return _Parts(rows, np.where(is_across, (0, 0, 1, 1), boxes), None, None)


def _overlaps(own: _Parts, its: _Parts, is_alike: Array) -> tuple[Array, Array, Array]:
    """The pairs whose boxes meet; and (3, M): the area that they share, and that of each, by their finest form."""
    sides = np.minimum(own.boxes[:, None, 2:], its.boxes[:, 2:]) - np.maximum(own.boxes[:, None, :2], its.boxes[:, :2])
    ours, theirs = np.nonzero(is_alike & (sides > 0).all(2))
    areas = np.stack([sides[ours, theirs].prod(1), box_areas(own.boxes)[ours], box_areas(its.boxes)[theirs]])
    if own.turned is not None and its.turned is not None:
        one, other = own.turned[ours], its.turned[theirs]
        areas = np.stack([rotated.shared_areas(one, other), one[:, 2:4].prod(1), other[:, 2:4].prod(1)])
    if own.runs is not None and its.runs is not None:
        for pair, (a, b) in enumerate(zip(ours.tolist(), theirs.tolist(), strict=True)):
            if len(runs := np.concatenate([own.runs[a], its.runs[b]])):
                either, *each = (np.diff(some).sum() for some in (united_runs(runs), own.runs[a], its.runs[b]))
                areas[:, pair] = sum(each) - either, *each
    return ours, theirs, areas


def _united(every: Objects, groups: list[Array], edges: Array) -> Objects:
    """An object comes from the tile in which it lies deepest. If no tile holds it, it is the union of its pieces."""
    boxes, scores = every.columns["boxes"], every.columns["scores"]
    leads, unions = [], {}
    for number, rows in enumerate(groups):
        around = np.concatenate([boxes[rows, :2].min(0), boxes[rows, 2:].max(0)])
        depths = _depths(around, edges[rows])
        if len(rows) > 1 and depths.max() < 0:
            unions[number], depths = around, box_areas(boxes[rows])
        leads.append(rows[np.lexsort((scores[rows], depths))[-1]])
    chosen = every.chosen_objects(np.array(leads, np.int64))
    columns = {name: values.copy() for name, values in chosen.columns.items()}
    columns["scores"][:] = [scores[rows].max() for rows in groups]
    outlines = list(chosen.masks.outlines) if chosen.masks else []
    for number, around in unions.items():
        pieces = every.chosen_objects(groups[number])
        columns["boxes"][number] = around
        if "rotated_boxes" in columns:
            turned = columns["rotated_boxes"][number]
            turned[:] = rotated.around_all(pieces.columns["rotated_boxes"], pieces.columns["boxes"], turned)
        if (points := pieces.columns.get("keypoints")) is not None:
            columns["keypoints"][number] = points[points[..., 2].argmax(0), np.arange(points.shape[1])]
        if pieces.masks is not None:
            runs = np.concatenate([outline.runs(pieces.masks.source) for outline in pieces.masks.outlines])
            outlines[number] = Outline(united_runs(runs) if len(runs) else runs)
    return Objects(columns, chosen.masks and Masks(tuple(outlines), chosen.masks.source), every.mirror_order)

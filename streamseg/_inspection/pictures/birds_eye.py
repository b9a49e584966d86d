"""Points, voxels and 3D boxes seen from above: x points up the page, and y to the left."""

import numpy as np
from PIL import Image, ImageDraw

from streamseg._inspection.pictures.colors import NO_VALUE, Legend, blended, ramp, stretched
from streamseg._inspection.pictures.sheet import Panel
from streamseg._structures.batch import Batch
from streamseg._typing import Array

_PAPER = (18, 18, 24)
_OUTLIERS = 0.5
"""The percentage of points on each side that may lie outside the picture."""
_CORNERS = np.array([(x, y, z) for z in (0, 1) for x, y in ((0.5, 0.5), (0.5, -0.5), (-0.5, -0.5), (-0.5, 0.5))])


def box_corners(boxes: Array) -> Array:
    """(K, 8, 3): the bottom's corners, front left first and then clockwise, and the top's."""
    x, y, z = (_CORNERS * boxes[:, None, 3:6]).transpose(2, 0, 1)
    cos, sin = np.cos(boxes[:, 6:7]), np.sin(boxes[:, 6:7])
    corners: Array = np.stack([x * cos - y * sin, x * sin + y * cos, z], -1) + boxes[:, None, :3]
    return corners


class BirdsEye:
    """Sample `row` of a batch. It spans the boxes and nearly all points. A cross marks the origin."""

    def __init__(self, batch: Batch, row: int, size: int, legend: Legend) -> None:
        self._batch, self._row, self._legend = batch, row, legend
        self._points = batch.points.split()[row][:, :3].numpy(force=True).astype(np.float64)
        self._corners, self._box_labels = np.empty((0, 8, 3)), []
        if "instances3d" in batch._fields:
            instances = batch.instances3d[row]
            self._corners, self._box_labels = box_corners(instances.boxes.numpy(force=True)), instances.labels.tolist()
        low, self._high = self._bounds()
        self._extent = self._high - low
        self._scale = size / self._extent.max()
        self._shape = np.maximum(np.rint(self._extent * self._scale), 1).astype(int)

    def panels(self) -> list[Panel]:
        batch, points = self._batch, self._points
        if batch.points.labels is None:
            colors = ramp(stretched(points[:, 2]))
            colors = blended(colors, NO_VALUE, 0.5) if self._box_labels else colors  # so that the boxes stand out
        else:
            labels = batch.points.split(batch.points.labels)[self._row].numpy(force=True)
            colors = self._legend.colored(labels, batch.points.ignore_index)
        title = f"{len(points):,} points, {self._extent[0]:.3g} x {self._extent[1]:.3g} from above"
        panels = [Panel(title, self._drawn(points, colors, np.ones(2, int)))]
        if "voxels" in batch._fields:
            voxels = batch.voxels
            is_own = voxels.coords[:, 0] == self._row
            centers, counts = voxels.centers()[is_own].numpy(force=True), voxels.counts[is_own].numpy(force=True)
            cell = np.maximum(np.ceil(np.array(voxels._grid.size[:2]) * self._scale - 1e-6), 1).astype(int)
            picture = self._drawn(centers, ramp(np.log(counts) / np.log(counts.max(initial=2))), cell)
            panels.append(Panel(f"{len(counts):,} voxels of 1 to {counts.max(initial=1)} points", picture))
        return panels

    def _bounds(self) -> tuple[Array, Array]:
        xy = self._points[:, :2]
        ends = np.percentile(xy, (_OUTLIERS, 100 - _OUTLIERS), axis=0) if len(xy) else np.zeros((1, 2))
        held = np.concatenate([ends, self._corners[..., :2].reshape(-1, 2)])
        margin = 0.04 * np.ptp(held, axis=0).max() or 1.0
        return held.min(0) - margin, held.max(0) + margin

    def _places(self, points: Array) -> Array:
        """(..., 2) of row and column."""
        places: Array = (self._high - points[..., :2]) * self._scale
        return places

    def _drawn(self, points: Array, colors: Array, cell: Array) -> Image.Image:
        """Each point covers `cell` rows and columns. The highest lies on top."""
        order = np.argsort(points[:, 2], kind="stable")
        corners, colors = np.floor(self._places(points[order]) - (cell - 1) / 2), colors[order]
        pixels = np.full((*self._shape, 3), _PAPER, np.uint8)
        is_inside = ((corners + cell > 0) & (corners < self._shape)).all(1)
        corners, colors = corners[is_inside].astype(int), colors[is_inside]
        if (cell == 1).all():
            pixels[corners[:, 0], corners[:, 1]] = colors
        else:
            for (top, left), color in zip(corners.tolist(), colors, strict=True):
                pixels[max(top, 0) : top + cell[0], max(left, 0) : left + cell[1]] = color
        picture = Image.fromarray(pixels)
        draw = ImageDraw.Draw(picture)
        if ((origin := self._places(np.zeros(2))) < self._shape).all() and (origin >= 0).all():
            y, x = origin.tolist()
            draw.line((x - 3, y, x + 3, y), "white")
            draw.line((x, y - 3, x, y + 3), "white")
        for footprint, label in zip(self._places(self._corners[:, :4])[..., ::-1], self._box_labels, strict=True):
            color, centre, front = self._legend.color(label), footprint.mean(0), footprint[:2].mean(0)
            draw.polygon(footprint.ravel().tolist(), outline=color)
            draw.line([*centre.tolist(), *(centre + 1.6 * (front - centre)).tolist()], "white")
        return picture

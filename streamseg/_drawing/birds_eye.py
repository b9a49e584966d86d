"""Points, voxels and 3D boxes seen from above: x points up the page, and y to the left."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from streamseg._drawing.colors import NO_VALUE, Legend, blended, ramp, stretched
from streamseg._drawing.sheet import Panel
from streamseg._typing import Array

_PAPER = (18, 18, 24)
_OUTLIERS = 0.5
"""The percentage of points on each side that may lie outside the picture."""
_NEAREST_DEPTH = 0.1
_BOX_EDGES = [[a + up, (a + 1) % 4 + up] for a in range(4) for up in (0, 4)] + [[a, a + 4] for a in range(4)]
_CORNERS = np.array([(x, y, z) for z in (0, 1) for x, y in ((0.5, 0.5), (0.5, -0.5), (-0.5, -0.5), (-0.5, 0.5))])


def _box_corners(boxes: Array) -> Array:
    """(K, 8, 3): the bottom's corners, front left first and then clockwise, and the top's."""
    x, y, z = (_CORNERS * boxes[:, None, 3:6]).transpose(2, 0, 1)
    cos, sin = np.cos(boxes[:, 6:7]), np.sin(boxes[:, 6:7])
    corners: Array = np.stack([x * cos - y * sin, x * sin + y * cos, z], -1) + boxes[:, None, :3]
    return corners


def draw_boxes3d(line: Callable[[Array, int], None], boxes: Array, labels: Sequence[int], matrix: Array) -> None:
    """Their edges in a camera's image. `matrix` is (3, 4)."""
    for corners, label in zip(_box_corners(boxes), labels, strict=True):
        projected = corners @ matrix[:, :3].T + matrix[:, 3]
        for edge in _BOX_EDGES if (projected[:, 2] > _NEAREST_DEPTH).all() else ():
            line(projected[edge, :2] / projected[edge, 2:], label)


class BirdsEye:
    """It spans the boxes and nearly all points, (N, 3). A cross marks the origin."""

    def __init__(self, points: Array, boxes: Array, labels: Sequence[int], size: int, legend: Legend) -> None:
        self._points, self._legend = points.astype(np.float64), legend
        self._corners, self._box_labels = _box_corners(boxes), labels
        low, self._high = self._bounds()
        self._extent = self._high - low
        self._scale = size / self._extent.max()
        self._shape = np.maximum(np.rint(self._extent * self._scale), 1).astype(int)

    def points(self, labels: Array | None, ignore_index: int) -> Panel:
        points = self._points
        if labels is None:
            colors = ramp(stretched(points[:, 2]))
            colors = blended(colors, NO_VALUE, 0.5) if self._box_labels else colors  # so that the boxes stand out
        else:
            colors = self._legend.colored(labels, ignore_index)
        title = f"{len(points):,} points, {self._extent[0]:.3g} x {self._extent[1]:.3g} from above"
        return Panel(title, self._drawn(points, colors, np.ones(2, int)))

    def values(self, values: Array) -> Image.Image:
        """The points in the colours of `values`, (N, C): three columns as RGB, and else the first on a ramp."""
        fractions = stretched(values.astype(np.float64))
        colors = np.nan_to_num(255 * fractions).astype(np.uint8) if values.shape[1] == 3 else ramp(fractions[:, 0])
        return self._drawn(self._points, colors, np.ones(2, int))

    def voxels(self, centers: Array, counts: Array, size: Sequence[float]) -> Panel:
        cell = np.maximum(np.ceil(np.array(size[:2]) * self._scale - 1e-6), 1).astype(int)
        picture = self._drawn(centers, ramp(np.log(counts) / np.log(counts.max(initial=2))), cell)
        return Panel(f"{len(counts):,} voxels of 1 to {counts.max(initial=1)} points", picture)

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

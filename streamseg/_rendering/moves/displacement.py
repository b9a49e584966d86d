"""A smooth distortion."""

from typing import Any

import numpy as np

from streamseg._kernels.displacements import displaced
from streamseg._rendering.box import Box
from streamseg._rendering.moves.general import GeneralMove, pixel_centres
from streamseg._typing import Array, Shape


class Displacement(GeneralMove, frozen=True, tag="displacement"):
    """A new pixel comes from its own place plus an offset, which is bilinear between the nodes of a grid.

    Attributes:
        offsets: Little-endian float32 of shape (*nodes, 2), with x first, in pixels.
        nodes: At least 2 × 2.
        spans_corners: The outer nodes lie on the canvas's edges, and not in the middle of equal cells.
        keeps_edges: Every pixel is known to come from inside the canvas.
        is_inverse: It is the way back through such a grid.
    """

    offsets: bytes
    nodes: Shape
    spans_corners: bool = False
    keeps_edges: bool = False
    is_inverse: bool = False

    def __post_init__(self) -> None:
        if min(self.nodes) < 2 or len(self.offsets) != 8 * self.nodes[0] * self.nodes[1] or self.before != self.after:
            raise ValueError("a displacement grid does not have its stated size")

    def __repr__(self) -> str:
        return f"Displacement(before={self.before}, nodes={self.nodes})"

    def inverse(self) -> "Displacement":
        return Displacement(
            self.after, self.before, self.offsets, self.nodes, self.spans_corners, False, not self.is_inverse
        )

    @property
    def mirrors(self) -> bool:
        return False

    def moved_box(self, box: Box) -> Box | None:
        return box if self.keeps_edges and box == (0, 0, *self.before) else super().moved_box(box)

    def _own_grid(self) -> tuple[Array, Array]:
        axes = zip(self.nodes[::-1], self.before[::-1], strict=True)
        frame = [((count - 1) / size, 0) if self.spans_corners else (count / size, -0.5) for count, size in axes]
        return np.frombuffer(self.offsets, "<f4").reshape(*self.nodes, 2), np.array(frame, np.float64)

    def grid(self) -> tuple[Array, Array, float]:
        offsets, frame = self._own_grid()
        if self.is_inverse:
            centres = pixel_centres(np.maximum(self.after, 2))
            offsets, frame = (self.sources(centres) - centres).astype(np.float32), np.array([(1, -0.5), (1, -0.5)])
        return offsets, frame, float(max(offsets.max(), -offsets.min()))

    def _through(self, xy: Any, forwards: bool) -> Array:
        points = np.array(xy, np.float64, order="C")
        return displaced(*self._own_grid(), points.reshape(-1, 2), forwards).reshape(points.shape)

    def _forwards(self, xy: Array) -> Array:
        return self._through(xy, not self.is_inverse)

    def sources(self, xy: Any) -> Array:
        return self._through(xy, self.is_inverse)

    def _source_bounds(self, low: Array, high: Array) -> tuple[Array, Array]:
        offsets = self._own_grid()[0]
        reach = max(offsets.max(), -offsets.min())
        return low - reach, high + reach

"""A crop, a pad, or both."""

from typing import TYPE_CHECKING

from torch import Tensor

from streamseg._kernels import labels
from streamseg._rendering.box import Box, box_of
from streamseg._rendering.moves.move import Affine, Move

if TYPE_CHECKING:
    from streamseg._rendering.smooth import SmoothRaster


class Window(Move, frozen=True, tag="window"):
    """A crop where the window lies inside the canvas, and padding where it sticks out."""

    top: int
    left: int
    fill: tuple[float, ...] = (0.0,)

    is_exact = can_cut = True

    def inverse(self) -> "Window":
        return Window(self.after, self.before, -self.top, -self.left)

    def affine(self) -> Affine:
        return (1, 0, -self.left), (0, 1, -self.top)

    def instruction(self) -> tuple[int, ...]:
        return labels.SHIFT, self.before[0], self.top, 1, self.before[1], self.left, 1

    def moved_box(self, box: Box) -> Box:
        (top, left, bottom, right), (height, width), y, x = box, self.after, self.top, self.left
        top, left = top - y if top > y else 0, left - x if left > x else 0
        bottom, right = bottom - y, right - x
        return box_of((top, left, bottom if bottom < height else height, right if right < width else width))

    def pending_on(self, raster: "SmoothRaster", fill: tuple[float, ...], may_overshoot: bool) -> "SmoothRaster":
        (height, width), top, left = self.after, self.top, self.left
        pads = top < 0 or left < 0 or top + height > self.before[0] or left + width > self.before[1]
        return raster.windowed(top, left, self.after, fill if pads else None)

    def undone(self, planes: Tensor, fill: float, align_corners: bool) -> Tensor:
        (height, width), top, left = self.before, self.top, self.left
        y, x = max(top, 0), max(left, 0)
        inside = planes[:, y - top : max(height - top, 0), x - left : max(width - left, 0)]
        if inside.shape[-2:] == self.before:
            return inside
        restored = planes.new_full((len(planes), height, width), fill)
        restored[:, y : y + inside.shape[1], x : x + inside.shape[2]] = inside
        return restored

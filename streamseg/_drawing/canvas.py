"""What a sample's fields draw on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from streamseg._drawing.birds_eye import BirdsEye
from streamseg._drawing.colors import Legend, blended, ramp, stretched
from streamseg._drawing.sheet import Panel
from streamseg._drawing.text import LINE, text_image
from streamseg._rendering.geometry import Geometry
from streamseg._typing import Array, Color

_BLANK = 60
_UNLABELLED: Color = (255, 230, 0)


class Canvas:
    """The picture of one sample, as `Field.draw` gets it. Coordinates are (x, y) in the sample's own pixels."""

    def __init__(self, geometry: Geometry | None, scale: float, size: int, legend: Legend, ignore_index: int) -> None:
        """Panels on the canvas are `scale` times its size. Others have a longer side of `size`."""
        self.legend, self.size, self.ignore_index, self.has_pixels = legend, size, ignore_index, geometry is not None
        self.matrix = np.eye(3) if geometry is None else geometry.matrix()
        self.facts: list[str] = []
        self.is_stretched = False
        """Whether `rgb` has had to stretch some values."""
        self.name = ""
        """Of the extra that is being drawn. It begins its panels' titles."""
        self.birds_eye: BirdsEye | None = None
        padding = np.zeros((1, 1), np.bool_) if geometry is None else geometry.padding()
        height, width = self._shape = max(round(len(padding) * scale), 1), max(round(padding.shape[1] * scale), 1)
        self._factors = np.array([width / padding.shape[1], height / len(padding)])
        self.padding = self.picked(padding)
        self.background: Array = np.full((height, width, 3), _BLANK, np.uint8)
        self._main: Array | None = None
        self._strokes: list[Callable[[Image.Image], object]] = []
        self._panels: list[Panel] = []

    def line(self, xy: Any, label: int | None = None) -> None:
        """Join points (N, 2) on the image, in the colour of the class `label`."""
        places, color = self._places(xy).ravel().tolist(), self._color(label)
        self._stroke(lambda picture: ImageDraw.Draw(picture).line(places, color, 2))

    def dots(self, xy: Any, label: int | None = None) -> None:
        """Mark points (N, 2) on the image, in the colour of the class `label`."""
        places, color = self._places(xy).tolist(), self._color(label)

        def stroke(picture: Image.Image) -> None:
            for x, y in places:
                ImageDraw.Draw(picture).ellipse((x - 2, y - 2, x + 2, y + 2), color, "white")

        self._stroke(stroke)

    def panel(self, title: str, values: Any) -> None:
        """Show (H, W) or (H, W, C) beside the image: three channels as RGB, and fewer on a colour ramp."""
        values = np.atleast_3d(values)
        if values.shape[2] >= 3:
            self.add(title, self.rgb(self.averaged(values), values.dtype == np.uint8))
        else:
            self.add(title, ramp(stretched(self.picked(values[..., 0]).astype(np.float64), ~self.padding)))

    def box(self, xyxy: Sequence[float], label: int, is_named: bool, turned: Array | None = None) -> None:
        """`turned`, (4, 2), are the corners of a rotated box, which is drawn in the upright one's place."""
        (left, top), (right, bottom) = self._places(np.reshape(xyxy, (2, 2))).tolist()
        corners, color = (left, top, max(right - 1, left), max(bottom - 1, top)), self.legend.color(label)
        if turned is None:
            self._stroke(lambda picture: ImageDraw.Draw(picture).rectangle(corners, outline=color, width=2))
        else:
            self.line(turned[[0, 1, 2, 3, 0]], label)
        if is_named:
            ink = (0, 0, 0) if np.dot(color, (0.3, 0.6, 0.1)) > 130 else (255, 255, 255)
            tag = text_image(self.legend.name(label), 100, ink, color)
            if tag.width <= 1.5 * (right - left):  # else it would hide small objects
                self._stroke(lambda picture: picture.paste(tag, (int(max(left, 0)), int(max(top - LINE, 0)))))

    def tint(self, mask: Array, label: int) -> None:
        main, where = self._main_pixels(), self.picked(mask).astype(np.bool_)
        main[where] = blended(main[where], self.legend.color(label, 0), 0.5)

    def hatch(self, mask: Array, meaning: str) -> None:
        self._main = self.legend.marked(self._main_pixels(), self.picked(mask), meaning)

    def show_image(self, pixels: Array) -> None:
        """`pixels`, (h, w, 3) uint8, lie under all that is drawn later."""
        self.background, self._main = pixels, pixels.copy()

    def add(self, title: str, picture: Array | Image.Image) -> None:
        """A further panel. An array, (h, w, 3) uint8, lies on the canvas, so its padding is marked."""
        title = ", ".join(filter(None, (self.name, title)))
        self._panels.append(Panel(title, self._marked(picture) if isinstance(picture, np.ndarray) else picture))

    def picked(self, values: Array) -> Array:
        """(H, W, ...) at the panel's size, by the nearest pixel."""
        pairs = zip(self._shape, values.shape, strict=False)
        rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for new, old in pairs)
        picked: Array = values[rows[:, None], columns]
        return picked

    def averaged(self, values: Array) -> Array:
        """(H, W, C) at the panel's size, as float32. Enlarged pixels stay sharp."""
        values = values.astype(np.float32)
        if self._shape[0] >= len(values):
            return self.picked(values)
        planes = torch.from_numpy(values).permute(2, 0, 1)
        return torch.nn.functional.adaptive_avg_pool2d(planes, self._shape).permute(1, 2, 0).numpy()

    def rgb(self, values: Array, is_eight_bit: bool) -> Array:
        """What is not 8-bit is stretched, and of many bands the first three are shown."""
        values = values[..., :3] if values.shape[2] >= 3 else values[..., [0, 0, 0]]
        self.is_stretched |= not is_eight_bit
        levels = values if is_eight_bit else 255 * stretched(values, ~self.padding)
        eight_bit: Array = np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)
        return eight_bit

    def panels(self) -> list[Panel]:
        if self._main is None or not self.has_pixels:
            return self._panels
        main = self._marked(self._main)
        for stroke in self._strokes:
            stroke(main)
        return [Panel("", main), *self._panels]

    def _places(self, xy: Any) -> Array:
        places: Array = np.asarray(xy, np.float64).reshape(-1, 2) * self._factors
        return places[np.isfinite(places).all(1)].clip(-1e6, 1e6)

    def _color(self, label: int | None) -> Color:
        return _UNLABELLED if label is None else self.legend.color(int(label))

    def _stroke(self, stroke: Callable[[Image.Image], object]) -> None:
        self._main_pixels()
        self._strokes.append(stroke)

    def _main_pixels(self) -> Array:
        if self._main is None:
            self._main = self.background.copy()
        return self._main

    def _marked(self, pixels: Array) -> Image.Image:
        return Image.fromarray(self.legend.marked(pixels, self.padding, "padding"))

"""The panels that lie on a sample's canvas: image, label map, objects and dense extras."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from streamseg._inspection.pictures.birds_eye import box_corners
from streamseg._inspection.pictures.colors import Legend, blended, ramp, stretched
from streamseg._inspection.pictures.sheet import Panel
from streamseg._inspection.pictures.text import LINE, text_image
from streamseg._rendering.geometry import Geometry
from streamseg._structures.batch import Batch
from streamseg._typing import Array, Color, Shape

_BLANK = 60
_MOST_NAMED_OBJECTS = 12
_NEAREST_DEPTH = 0.1
_BOX_EDGES = [(a + up, (a + 1) % 4 + up) for a in range(4) for up in (0, 4)] + [(a, a + 4) for a in range(4)]


class Canvas:
    """Sample `row` of a batch, at `scale` times its size."""

    def __init__(self, batch: Batch, row: int, geometry: Geometry, scale: float, legend: Legend) -> None:
        self._batch, self._row, self._legend = batch, row, legend
        rows, columns = batch.images.tensors.shape[-2:] if "images" in batch._fields else geometry.shape
        self._full: Shape = rows, columns
        height, width = (max(round(side * scale), 1) for side in self._full)
        self._shape, self._factors = (height, width), np.array([width / self._full[1], height / self._full[0]])
        mask = batch.images.mask if "images" in batch._fields else None
        self._padding = self._picked(torch.from_numpy(geometry.padding()) if mask is None else mask[row])

    def panels(self) -> list[Panel]:
        fields, row = self._batch._fields, self._row
        image = self._image() if "images" in fields else np.full((*self._shape, 3), _BLANK, np.uint8)
        panels = []
        if "images" in fields and not fields.keys() & {"instances", "lidar_to_image"}:
            panels.append(Panel("", self._finished(self._with_hidden_patches(image))))
        if "instances" in fields or ("images" in fields and "lidar_to_image" in fields):
            panels.append(Panel("", self._objects(self._with_hidden_patches(image))))
        if "semantic" in fields:
            panels.append(Panel("", self._labels(image, self._picked(fields["semantic"][row]))))
        for name, values in self._batch.extras.items():
            if isinstance(values, Tensor) and values.ndim in (3, 4) and values.shape[-2:] == self._full:
                panels.append(Panel(name, self._finished(self._dense(values[row]))))
        return panels

    def _picked(self, values: Tensor) -> Array:
        """(..., H, W) to the panel's size, by the nearest pixel."""
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for new, old in zip(self._shape, values.shape[-2:], strict=True)
        )
        picked: Array = _array(values)[..., rows[:, None], columns]
        return picked

    def _smoothly(self, planes: Tensor) -> Array:
        """(C, H, W) to (h, w, C) float32. Enlarged pixels stay sharp."""
        planes = planes.detach().cpu().float()
        if self._shape[0] >= self._full[0]:
            return self._picked(planes).transpose(1, 2, 0)
        return torch.nn.functional.adaptive_avg_pool2d(planes, self._shape).permute(1, 2, 0).numpy()

    def _image(self) -> Array:
        """With `normalize` undone. What is not 8-bit is stretched, and of many bands the first three are shown."""
        planes, meta = self._batch.images.tensors[self._row], self._batch.meta[self._row]
        values, is_eight_bit = self._smoothly(planes), planes.dtype == torch.uint8
        if planes.is_floating_point() and meta.mean and meta.std and len(meta.mean) == len(planes):
            values = values * meta.std + meta.mean
            low, high = np.percentile(np.nan_to_num(values), (1, 99))
            is_eight_bit = low > -64 and 2 < high < 320  # with room for noise added since
        return self._rgb(values, is_eight_bit)

    def _rgb(self, values: Array, is_eight_bit: bool) -> Array:
        values = values[..., :3] if values.shape[2] >= 3 else values[..., [0, 0, 0]]
        levels = values if is_eight_bit else 255 * stretched(values, ~self._padding)
        eight_bit: Array = np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)
        return eight_bit

    def _dense(self, values: Tensor) -> Array:
        if values.ndim == 3 and len(values) >= 3:
            return self._rgb(self._smoothly(values), values.dtype == torch.uint8)
        plane = self._picked(values if values.ndim == 2 else values[0])
        return ramp(stretched(plane.astype(np.float64), ~self._padding))

    def _with_hidden_patches(self, image: Array) -> Array:
        if "patch_mask" not in self._batch._fields:
            return image
        return self._legend.marked(image, self._picked(self._batch.patch_mask[self._row]), "hidden patch")

    def _labels(self, image: Array, ids: Array) -> Image.Image:
        ignore_index = self._batch.ignore_index
        ids = np.where(self._padding, ignore_index, ids.astype(np.int64))
        is_ignored = ids == ignore_index
        overlay = np.where(is_ignored[..., None], image, blended(image, self._legend.colored(ids, ignore_index), 0.7))
        return self._finished(self._legend.marked(overlay, is_ignored & ~self._padding, "ignored"))

    def _objects(self, image: Array) -> Image.Image:
        fields, legend = self._batch._fields, self._legend
        instances = fields["instances"][self._row] if "instances" in fields else None
        labels = [] if instances is None else instances.labels.tolist()
        colors = [legend.color(label) for label in labels]
        image = image.copy()
        for mask, color in zip(getattr(instances, "masks", ()), colors, strict=False):
            where = self._picked(mask).astype(bool)
            image[where] = blended(image[where], color, 0.5)
        picture = self._finished(image)
        draw = ImageDraw.Draw(picture)
        if "instances3d" in fields and "lidar_to_image" in fields:
            self._draw_boxes3d(draw)
        if instances is None:
            return picture
        boxes = _array(instances.boxes) * np.tile(self._factors, 2)
        for (left, top, right, bottom), color in zip(boxes.tolist(), colors, strict=True):
            draw.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=color, width=2)
        for points, color in zip(getattr(instances, "keypoints", ()), colors, strict=False):
            for x, y in (_array(points[points[:, 2] > 0, :2]) * self._factors).tolist():
                draw.ellipse((x - 2, y - 2, x + 2, y + 2), color, "white")
        for number in np.argsort(boxes[:, 0] - boxes[:, 2])[:_MOST_NAMED_OBJECTS].tolist():
            left, top, right, _ = boxes[number]
            tag = text_image(legend.name(labels[number]), 100, _ink(colors[number]), colors[number])
            if tag.width <= 1.5 * (right - left):  # else it would hide small objects
                picture.paste(tag, (int(max(left, 0)), int(max(top - LINE, 0))))
        return picture

    def _draw_boxes3d(self, draw: ImageDraw.ImageDraw) -> None:
        instances, matrix = self._batch.instances3d[self._row], _array(self._batch.lidar_to_image[self._row])
        for corners, label in zip(box_corners(_array(instances.boxes)), instances.labels.tolist(), strict=True):
            projected = corners @ matrix[:, :3].T + matrix[:, 3]
            if (projected[:, 2] > _NEAREST_DEPTH).all():
                points = (projected[:, :2] / projected[:, 2:] * self._factors).tolist()
                for start, end in _BOX_EDGES:
                    draw.line((*points[start], *points[end]), self._legend.color(label))

    def _finished(self, pixels: Array) -> Image.Image:
        return Image.fromarray(self._legend.marked(pixels, self._padding, "padding"))


def _array(values: Tensor) -> Array:
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _ink(paper: Color) -> Color:
    return (0, 0, 0) if np.dot(paper, (0.3, 0.6, 0.1)) > 130 else (255, 255, 255)

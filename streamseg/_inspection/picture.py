"""A batch as one picture."""

import numpy as np
from PIL import Image

from streamseg._structures.batch import Batch
from streamseg._structures.classes import voc_palette
from streamseg._structures.meta import Meta
from streamseg._typing import Array, Color

_GAP = 4
_CHECKER = 8


def batch_picture(batch: Batch, palette: tuple[Color, ...] | None, most: int = 8) -> Image.Image:
    """A column for each sample: its image, and below it the labels over the image. Padding is chequered."""
    pixels, padding = (tensor.cpu() for tensor in batch.images.decompose())
    rows, columns = np.indices(padding.shape[1:]) // _CHECKER
    checker = np.where((rows + columns) % 2, 200, 240).astype(np.uint8)[..., None]
    cells = []
    for i, meta in enumerate(batch.meta[:most]):
        image = _displayable(pixels[i].float().numpy(), meta)
        panels = [image, _overlay(image, batch.semantic[i].cpu().numpy(), palette, batch.ignore_index)]
        panels = [np.where(padding[i].numpy()[..., None], checker, panel) for panel in panels]
        cells.append(
            np.vstack([np.pad(panel, ((0, _GAP), (0, _GAP), (0, 0)), constant_values=255) for panel in panels])
        )
    return Image.fromarray(np.hstack(cells)[:-_GAP, :-_GAP])


def _displayable(planes: Array, meta: Meta) -> Array:
    """(C, H, W) to (H, W, 3) uint8, with `normalize` undone."""
    image = planes.transpose(1, 2, 0)
    if meta.mean is not None and meta.std is not None:
        image = image * meta.std + meta.mean
    image = image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]
    eight_bit: Array = np.rint(image.clip(0) * min(255 / max(image.max(), 1), 1)).astype(np.uint8)
    return eight_bit


def _overlay(image: Array, ids: Array, palette: tuple[Color, ...] | None, ignore_index: int) -> Array:
    colors = np.array(palette or voc_palette(256))
    blended = (0.35 * image + 0.65 * colors[ids % len(colors)]).astype(np.uint8)
    return np.where((ids == ignore_index)[..., None], image, blended)

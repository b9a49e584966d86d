"""A small made-up data set: coloured shapes on a noisy background."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASS_NAMES = ("background", "disc", "box", "triangle")
_COLORS = np.array([(110, 110, 110), (215, 70, 60), (70, 180, 90), (70, 100, 220)])


def write_shapes(folder: Path, count: int, seed: int = 0) -> None:
    """Write `images/*.jpg` of several sizes, and `labels/*.png` with ids into CLASS_NAMES."""
    rng = np.random.default_rng(seed)
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        width, height = rng.integers(160, 320, 2).tolist()
        label = Image.new("L", (width, height))
        for class_id in rng.integers(1, len(CLASS_NAMES), 6).tolist():
            x, y, r = int(rng.integers(width)), int(rng.integers(height)), int(rng.integers(20, 50))
            _draw_shape(ImageDraw.Draw(label), class_id, x, y, r)
        pixels = (_COLORS + rng.normal(0, 12, _COLORS.shape))[np.asarray(label)] + rng.normal(0, 10, (height, width, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / "images" / f"{index:04}.jpg", quality=90)
        label.save(folder / "labels" / f"{index:04}.png")


def _draw_shape(draw: ImageDraw.ImageDraw, class_id: int, x: int, y: int, r: int) -> None:
    if CLASS_NAMES[class_id] == "triangle":
        draw.polygon([(x, y - r), (x + r, y + r), (x - r, y + r)], class_id)
    else:
        (draw.ellipse if CLASS_NAMES[class_id] == "disc" else draw.rectangle)((x - r, y - r, x + r, y + r), class_id)

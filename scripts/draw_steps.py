"""Draws the pictures of docs/steps.md from a made-up scene: python scripts/draw_steps.py [FOLDER]"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import streamseg as ss
from streamseg._drawing.colors import Legend
from streamseg._drawing.sheet import Card, Panel, sheet
from streamseg._structures.pictures import card

HEIGHT, WIDTH, SIZE = 132, 176, 176
CLASSES = ("sky", "field", "house", "tree", "sun")
SQUARE = {"height": 110, "width": 110}

GEOMETRY = {
    "random_resize": {"short": 90, "scale": (0.8, 1.2)},
    "random_crop": SQUARE,
    "random_size_crop": {"min_size": 70, "max_size": 130},
    "random_area_crop": {},
    "random_resized_crop": SQUARE,
    "random_iou_crop": {"min_ious": (0.3,)},
    "large_scale_jitter": SQUARE,
    "letterbox": {"height": 140, "width": 140},
    "random_pad": {"height": 160, "width": 200},
    "random_zoom_out": {"scale": (1.5, 2), "p": 1},
    "random_flip": {"p": 1},
    "random_quarter_turn": {},
    "random_symmetry": {},
    "random_transpose": {"p": 1},
    "random_rotate": {"degrees": (15, 30)},
    "random_affine": {"degrees": 20, "scale": (0.7, 0.9), "shear": (15, 20)},
    "random_perspective": {},
    "random_elastic": {"magnitude": 3, "sigma": 9},
    "random_grid_distortion": {"distortion": 0.7},
    "mosaic": {"height": 264, "width": 352},
    "mixup": {"alpha": 32},
    "cutmix": {"alpha": 8},
    "copy_paste": {},
}
COLOURS = {
    "random_brightness_contrast": {"brightness": (0.15, 0.25)},
    "random_gamma": {"gamma": (1.8, 2.2)},
    "random_hsv_shift": {"hue_degrees": (40, 60)},
    "random_channel_shift": {"shift": 0.25},
    "random_channel_shuffle": {},
    "random_invert": {},
    "random_posterize": {"bits": 2},
    "random_solarize": {},
    "random_grayscale": {},
    "color_jitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1},
    "photometric_distortion": {},
    "random_autocontrast": {},
    "random_equalize": {},
    "random_clahe": {"clip_limit": (3, 4)},
    "random_gaussian_blur": {"sigma": (1.5, 2)},
    "random_box_blur": {"sizes": (5,)},
    "random_median_blur": {"sizes": (7,)},
    "random_motion_blur": {"sizes": (11,)},
    "random_sharpen": {},
    "random_sharpness": {"factor": (4, 5)},
    "random_gaussian_noise": {"std": (0.08, 0.1)},
    "random_multiplicative_noise": {"factor": (0.7, 1.3)},
    "random_jpeg_artifacts": {"quality": (5, 10)},
    "random_erase": {},
    "random_holes": {"count": (3, 5)},
    "rand_augment": {"magnitude": 15},
    "trivial_augment": {},
}


def scene() -> ss.Sample:
    labels = Image.new("L", (WIDTH, HEIGHT))
    draw = ImageDraw.Draw(labels)
    draw.rectangle((0, 84, WIDTH, HEIGHT), 1)
    draw.polygon([(20, 108), (20, 70), (48, 44), (76, 70), (76, 108)], 2)
    draw.polygon([(104, 118), (128, 52), (152, 118)], 3)
    draw.ellipse((132, 10, 160, 38), 4)
    ids, (rows, columns) = np.array(labels), np.indices((HEIGHT, WIDTH))
    colours = np.array([(110, 160, 215), (135, 165, 85), (185, 85, 65), (45, 105, 70), (225, 200, 90)])[ids]
    is_seam = ((rows % 12 == 0) | (columns % 12 == 0)) & (ids < 3) & (ids > 0)
    shading = (rows - HEIGHT / 2) * 0.5 * (ids == 0) - 25 * is_seam
    masks = [ids == label for label in (2, 3, 4)]
    boxes = [Image.fromarray(mask).getbbox() for mask in masks]
    image = (colours + shading[..., None]).astype(np.uint8)
    return ss.Sample(image=image, semantic=ids, instances=ss.Instances(boxes, [2, 3, 4], masks=masks))


def gallery(steps: dict[str, dict], shows_labels: bool, **common: float) -> Image.Image:
    legend, first = Legend(CLASSES, None), scene()
    source = ss.sources.samples([first, first.warp([[-1, 0, WIDTH], [0, 1, 0]])]).seed(3)
    samples = {"the original": first} | {name: getattr(source, name)(**common, **own)[0] for name, own in steps.items()}
    cards = []
    for name, sample in samples.items():
        scaled = min(max(sample.meta.pad_shape), SIZE)
        picture = card(sample, scaled, legend).panels[0].picture if shows_labels else Image.fromarray(sample.image)
        framed = Image.new("RGB", (SIZE, picture.height), "white")
        framed.paste(picture)
        cards.append(Card(name, "", [Panel("", framed)]))
    return sheet(cards, Legend(None, None), SIZE)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "docs")
    gallery(GEOMETRY, shows_labels=True).save(folder / "geometry.webp", quality=85)
    gallery(COLOURS, shows_labels=False, p=1).save(folder / "colours.webp", quality=85)

"""mmsegmentation's training recipe in the peers: files in, collated batches out."""

from dataclasses import dataclass

import cv2
import numpy as np
from timing import Pass
from torch.utils.data import default_collate

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


@dataclass(frozen=True)
class Recipe:
    short: int
    crop: tuple[int, int]
    reduce_zero_label: bool
    batch_size: int
    long: int = 2048


def in_batches(load, items, size, collate=default_collate) -> Pass:
    def run():
        for start in range(0, len(items), size):
            collate([load(item) for item in items[start : start + size]])
        return len(items)

    return run


def mmsegmentation(pairs, recipe: Recipe) -> Pass:
    from mmseg.datasets import pipelines

    steps = pipelines.Compose(
        [
            pipelines.LoadImageFromFile(),
            pipelines.LoadAnnotations(reduce_zero_label=recipe.reduce_zero_label),
            pipelines.Resize((recipe.long, recipe.short), ratio_range=(0.5, 2.0)),
            pipelines.RandomCrop(recipe.crop, cat_max_ratio=0.75),
            pipelines.RandomFlip(0.5),
            pipelines.PhotoMetricDistortion(),
            pipelines.Normalize(MEAN, STD),
            pipelines.Pad(recipe.crop),
            pipelines.formatting.DefaultFormatBundle(),
        ]
    )

    def load(pair):
        result = steps({"img_info": {"filename": pair[0]}, "ann_info": {"seg_map": pair[1]}, "seg_fields": []})
        return result["img"].data, result["gt_semantic_seg"].data

    return in_batches(load, pairs, recipe.batch_size)


def albumentations(pairs, recipe: Recipe) -> Pass:
    """As a careful user would write it: OpenCV for files, resizing and the class-aware crop."""
    import albumentations as A

    rng = np.random.default_rng(0)
    table = (np.arange(256) - recipe.reduce_zero_label).astype(np.uint8)
    table[255] = 255
    height, width = recipe.crop
    finish = A.Compose(
        [
            A.HorizontalFlip(),
            A.RandomBrightnessContrast(0.125, 0),
            A.RandomBrightnessContrast(0, 0.5),
            A.HueSaturationValue(18, 50, 0, p=0.75),
            A.Normalize(),
            A.PadIfNeeded(height, width, position="top_left", fill=0, fill_mask=255),
            A.ToTensorV2(),
        ]
    )

    def load(pair):
        image = cv2.imread(pair[0], cv2.IMREAD_COLOR_RGB)
        label = cv2.LUT(cv2.imread(pair[1], cv2.IMREAD_UNCHANGED), table)
        scale = rng.uniform(0.5, 2) * min(recipe.long / max(label.shape), recipe.short / min(label.shape))
        rows, columns = (int(side * scale + 0.5) for side in label.shape)
        image = cv2.resize(image, (columns, rows))
        label = cv2.resize(label, (columns, rows), interpolation=cv2.INTER_NEAREST)
        for _ in range(11):
            top, left = rng.integers(max(rows - height, 0) + 1), rng.integers(max(columns - width, 0) + 1)
            window = np.s_[top : top + height, left : left + width]
            counts = cv2.calcHist([label[window]], [0], None, [255], [0, 255])
            if counts.max() < 0.75 * counts.sum():
                break
        result = finish(image=image[window], mask=label[window])
        return result["image"], result["mask"].long()

    return in_batches(load, pairs, recipe.batch_size)

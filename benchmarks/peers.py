"""The training recipes in the peers: files in, collated batches out."""

import contextlib
import io
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from timing import Pass
from torch.utils.data import DataLoader, Dataset, default_collate

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


@dataclass(frozen=True)
class Recipe:
    short: int
    crop: tuple[int, int]
    reduce_zero_label: bool
    batch_size: int
    long: int = 2048


class Batches(Dataset):
    """Calling it makes a pass on this thread."""

    def __init__(self, load, items, size, collate):
        self.load, self.items, self.size, self.collate = load, items, size, collate

    def __getitem__(self, index):
        return self.load(self.items[index])

    def __call__(self):
        for start in range(0, len(self.items), self.size):
            self.collate([self.load(item) for item in self.items[start : start + self.size]])
        return len(self.items)

    def on_workers(self, workers, repeats) -> Pass:
        """Through torch's DataLoader, whose processes stay from pass to pass."""
        indices = [*range(len(self.items))] * repeats
        loader = DataLoader(
            self,
            self.size,
            sampler=indices,
            num_workers=workers,
            collate_fn=self.collate,
            persistent_workers=True,
            multiprocessing_context="fork",
        )

        def run():
            for _ in loader:
                pass
            return len(indices)

        return run


def in_batches(load, items, size, collate=default_collate) -> Batches:
    return Batches(load, items, size, collate)


def mmsegmentation(pairs, recipe: Recipe) -> Batches:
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


def albumentations(pairs, recipe: Recipe) -> Batches:
    """As a careful user would write it: OpenCV for files, resizing and the class-aware crop."""
    augment = albumentations_steps(recipe)

    def load(pair):
        return augment(cv2.imread(pair[0], cv2.IMREAD_COLOR_RGB), cv2.imread(pair[1], cv2.IMREAD_UNCHANGED))

    return in_batches(load, pairs, recipe.batch_size)


def albumentations_steps(recipe: Recipe):
    """From a decoded image and its stored label to two tensors."""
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

    def augment(image, stored):
        label = cv2.LUT(stored, table)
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

    return augment


def torchvision_v2(images, annotations, masks):
    """On its fast uint8 path, in batches of 2 with a padding mask. It fails on images without objects."""
    from torchvision import datasets
    from torchvision.transforms import v2

    rng = np.random.default_rng(0)
    resize = v2.RandomShortestSize(list(range(480, 801, 32)), 1333)

    def crop(image, target):
        return v2.RandomCrop([int(rng.integers(384, min(side, 600) + 1)) for side in image.shape[-2:]])(image, target)

    steps = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomHorizontalFlip(),
            v2.RandomChoice([resize, v2.Compose([v2.RandomShortestSize([400, 500, 600]), crop, resize])]),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([mean / 255 for mean in MEAN], [std / 255 for std in STD], inplace=True),
        ]
    )
    with contextlib.redirect_stdout(io.StringIO()):
        coco = datasets.CocoDetection(images, str(annotations), transforms=steps)
    labelled = [index for index, image_id in enumerate(coco.ids) if coco.coco.getAnnIds(image_id)]
    dataset = datasets.wrap_dataset_for_transforms_v2(coco, target_keys=["boxes", "labels", *["masks"] * masks])

    def collate(samples):
        height, width = np.max([image.shape[1:] for image, _ in samples], axis=0)
        pixels = torch.zeros(len(samples), 3, height, width)
        padding = torch.ones(len(samples), height, width, dtype=torch.bool)
        for i, (image, _) in enumerate(samples):
            pixels[i, :, : image.shape[1], : image.shape[2]] = image
            padding[i, : image.shape[1], : image.shape[2]] = False
        return pixels, padding, [target for _, target in samples]

    return lambda count: in_batches(dataset.__getitem__, labelled[:count], 2, collate)


def simclr_albumentations(paths, batch_size) -> Batches:
    import albumentations as A

    view = A.Compose(
        [
            A.RandomResizedCrop((224, 224)),
            A.HorizontalFlip(),
            A.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
            A.ToGray(p=0.2),
            A.GaussianBlur(sigma_limit=(0.1, 2)),
            A.Normalize(),
            A.ToTensorV2(),
        ]
    )

    def load(path):
        image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        return [view(image=image)["image"] for _ in range(2)]

    return in_batches(load, paths, batch_size)

"""Two-view SimCLR beside albumentations: files to batches, on one thread, with no cache."""

import argparse
from pathlib import Path

from timing import drain, machine, report, time_in_turns

# isort: split
import albumentations as A
import cv2
from torch.utils.data import default_collate

import streamseg as ss

BATCH_SIZE = 16


def albumentations(paths):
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

    def run():
        for start in range(0, len(paths), BATCH_SIZE):
            default_collate([load(path) for path in paths[start : start + BATCH_SIZE]])
        return len(paths)

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of photos, such as COCO's val2017")
    parser.add_argument("--files", type=int, default=200, help="use at most this many")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    files = ss.sources.images(arguments.images).take(arguments.files)
    source = files.repeat(max(64 // len(files), 1))
    loader, decoding = ss.recipes.simclr(source).batch(BATCH_SIZE).loader(workers=0), source.decode()
    passes = {
        "streamseg": lambda: drain(loader),
        "albumentations": albumentations([sample.path for sample in source]),
        "decoding alone": lambda: sum(1 for _ in decoding),
    }
    print(machine())
    report(f"SimCLR, {len(files)} files, {arguments.rounds} rounds", time_in_turns(passes, arguments.rounds))


if __name__ == "__main__":
    main()

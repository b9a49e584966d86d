"""The recipes that combine samples, against Ultralytics and timm: files to batches, on one thread.

The set repeats a COCO set's images under 1,536 names, which is three times as many as our memo keeps, and twelve times
as many as Ultralytics' does. Each contender goes on through its epochs from round to round.
"""

import argparse
import json
import os
import shutil
import tempfile
from itertools import count, islice
from pathlib import Path

import numpy as np
import psutil
import torch
from timing import machine, report, time_in_turns

import streamseg as ss

BATCH = 16
YOLO_SETTINGS = {
    "boxes": ("detect", {}),
    "turned boxes": ("detect", {"degrees": 10}),
    "masks": ("segment", {}),
    "mixed masks": ("segment", {"mixup": 0.15, "copy_paste": 0.3}),
}


def write_set(images, annotations, root, files, masks):
    """In YOLO's layout. An object of several polygons keeps its longest."""
    coco = json.loads(annotations.read_text())
    classes = {category["id"]: number for number, category in enumerate(coco["categories"])}
    chosen = coco["images"][:files]
    sizes, rows = {i["id"]: (i["width"], i["height"]) for i in chosen}, {i["id"]: [] for i in chosen}
    for one in (one for one in coco["annotations"] if one["image_id"] in rows and not one["iscrowd"]):
        left, top, width, height = one["bbox"]
        points = max(one["segmentation"], key=len) if masks else (left + width / 2, top + height / 2, width, height)
        shares = (np.reshape(points, (-1, 2)) / sizes[one["image_id"]]).clip(0, 1).ravel()
        rows[one["image_id"]].append(f"{classes[one['category_id']]} {' '.join(f'{v:.6f}' for v in shares)}\n")
    for folder in ("images", "labels"):
        (root / folder / "train").mkdir(parents=True)
    for number in range(files):
        image = chosen[number % len(chosen)]
        shutil.copy(images / image["file_name"], root / f"images/train/{number}.jpg")
        (root / f"labels/train/{number}.txt").write_text("".join(rows[image["id"]]))
    return root


def shuffled_batches(dataset, collate):
    for epoch in count():
        for indices in np.random.default_rng(epoch).permutation(len(dataset)).reshape(-1, BATCH).tolist():
            yield collate([dataset[index] for index in indices])


def by_ultralytics(root, task, settings):
    from ultralytics.cfg import get_cfg
    from ultralytics.data.build import build_yolo_dataset

    data = {"names": {number: str(number) for number in range(80)}, "nc": 80, "channels": 3}
    config = get_cfg(overrides={"imgsz": 640, "task": task, "augmentations": [], **settings})
    dataset = build_yolo_dataset(config, str(root / "images/train"), BATCH, data)
    return shuffled_batches(dataset, dataset.collate_fn)


def yolo(root, task, settings):
    source = ss.sources.yolo(root, masks=task == "segment").shuffle()
    return endless(ss.recipes.yolo_train(source, **settings).batch(BATCH).map(ss.interop.to_ultralytics))


def by_timm(root):
    from timm.data import ImageDataset, Mixup, create_transform

    settings = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    transform = create_transform(224, is_training=True, interpolation="bicubic", **settings)
    mix = Mixup(0.8, 1.0, label_smoothing=0, num_classes=1000)
    dataset = ImageDataset(str(root / "images"), transform=transform)
    return shuffled_batches(dataset, lambda samples: mix(*torch.utils.data.default_collate(samples)))


def imagenet(root):
    source = ss.sources.classification(root / "images").shuffle()
    return endless(ss.recipes.imagenet_train(source).batch(BATCH, num_classes=1000))


def endless(pipe):
    loader = pipe.loader(workers=0)
    while True:
        yield from loader


def taking(batches, samples):
    return lambda: BATCH * sum(1 for _ in islice(batches, samples // BATCH))


def compare(title, contenders, arguments):
    """The first 384 samples of an epoch decode ahead for the next 128, so the rounds should span whole epochs."""
    passes = {name: taking(batches, arguments.files // 6) for name, batches in contenders.items()}
    times = time_in_turns(passes, arguments.rounds)
    report(title, times)
    ours, theirs = (np.mean(own) for own in times.values())
    print(f"  over all rounds {ours:.2f} against {theirs:.2f} ms: {theirs / ours:.2f}×")


def memory(root):
    batches, sizes = yolo(root, "detect", {}), {}
    for done, samples in ((0, 1000), (1000, 2000), (2000, 10_000)):
        taking(batches, samples - done)()
        sizes[samples] = psutil.Process().memory_info().rss >> 20
    print("Resident memory:", ", ".join(f"{size} MiB after {samples:,} samples" for samples, size in sizes.items()))


def main():
    workloads = [*YOLO_SETTINGS, "imagenet", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="COCO's val2017")
    parser.add_argument("annotations", type=Path, help="its instances_val2017.json")
    parser.add_argument("--only", nargs="+", choices=workloads, default=["boxes", "imagenet"])
    parser.add_argument("--files", type=int, default=1536, help="a multiple of 96")
    parser.add_argument("--rounds", type=int, default=6, help="six make an epoch")
    arguments = parser.parse_args()
    print(machine())
    for name in arguments.only:
        task, settings = YOLO_SETTINGS.get(name, ("detect", {}))
        with tempfile.TemporaryDirectory() as scratch:
            os.environ.update(YOLO_OFFLINE="True", YOLO_VERBOSE="False", YOLO_CONFIG_DIR=scratch)
            root = write_set(arguments.images, arguments.annotations, Path(scratch), arguments.files, task == "segment")
            if name == "memory":
                memory(root)
            elif name == "imagenet":
                compare("imagenet_train", {"streamseg": imagenet(root), "timm": by_timm(root)}, arguments)
            else:
                both = {"streamseg": yolo(root, task, settings), "Ultralytics": by_ultralytics(root, task, settings)}
                compare(f"yolo_train, {name}", both, arguments)


if __name__ == "__main__":
    main()

"""DETR's training recipe beside torchvision v2, the padding that grouping saves, and opening a large JSON file."""

import argparse
import contextlib
import io
import itertools
import json
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import torch
from pycocotools.coco import COCO
from segmentation_peers import MEAN, STD, in_batches
from timing import drain, machine, report, time_in_turns

import streamseg as ss

IMAGES, OBJECTS = 118_000, 860_000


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

    return lambda count: in_batches(dataset.__getitem__, labelled[:count], 2, collate)


def speed(images, annotations, files, rounds):
    for masks in (False, True):
        # The same images and objects as the peer, which keeps crowds.
        source = ss.sources.coco(images, annotations, masks=masks, crowd="keep")
        source = source.filter(lambda sample: len(sample.instances)).take(files)
        loader = ss.recipes.detr_train(source).batch(2).loader(workers=0)
        peer = torchvision_v2(images, annotations, masks)(len(source))
        times = time_in_turns({"streamseg": lambda loader=loader: drain(loader), "torchvision v2": peer}, rounds)
        report(f"DETR with {'masks' if masks else 'boxes'}, {len(source)} files, {rounds} rounds", times)


def padding(images, annotations):
    source = ss.sources.coco(images, annotations).shuffle().repeat().take(1024)
    for recipe, size in itertools.product((ss.recipes.detr_train, ss.recipes.detr_test), (2, 8)):
        shares = []
        for order in (source, source.group_by_aspect()):
            masks = (batch.images.mask for batch in recipe(order).batch(size).loader())
            padded, total = np.sum([(int(mask.sum()), mask.numel()) for mask in masks], axis=0)
            shares.append(padded / total)
        print(f"padding of {recipe.__name__} in batches of {size}: {shares[0]:.1%} shuffled, {shares[1]:.1%} grouped")


def write_large_file(annotations, folder):
    """The given records over and over, under new ids, with an empty file for each image."""
    small = json.loads(Path(annotations).read_text())
    copies = IMAGES // len(small["images"]) or 1
    index_of = {image["id"]: index for index, image in enumerate(small["images"])}
    images = [
        image | {"id": number, "file_name": f"{number:012}.jpg"}
        for number, image in zip(range(IMAGES), itertools.cycle(small["images"]), strict=False)
    ]
    objects = [
        record | {"id": number, "image_id": index_of[record["image_id"]] + number % copies * len(index_of)}
        for number, record in zip(range(OBJECTS), itertools.cycle(small["annotations"]), strict=False)
    ]
    (folder / "large.json").write_text(json.dumps(small | {"images": images, "annotations": objects}, separators=",:"))
    for image in images:
        (folder / image["file_name"]).touch()


def open_with(library, folder):
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        if library == "pycocotools":
            opened = COCO(folder / "large.json")
        else:
            opened = ss.sources.coco(folder, folder / "large.json", masks=library.endswith("masks"))
    seconds, kept = time.perf_counter() - start, psutil.Process().memory_info().rss - before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    del opened
    return seconds, kept / 1e6, peak / 1e6


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def opening(annotations):
    folder = Path(tempfile.mkdtemp())
    try:
        in_fresh_process(write_large_file, annotations, folder)
        print(f"{IMAGES:,} images and {OBJECTS:,} objects in {os.path.getsize(folder / 'large.json') / 1e6:.0f} MB")
        for library in ("pycocotools", "streamseg with boxes", "streamseg with masks"):
            seconds, kept, peak = in_fresh_process(open_with, library, folder)
            print(f"  {library:22}opens in {seconds:5.1f} s and keeps {kept:5.0f} MB, {peak:5.0f} MB at the peak")
    finally:
        shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("annotations")
    parser.add_argument("--only", choices=["speed", "padding", "opening"])
    parser.add_argument("--files", type=int, default=100, help="time at most this many")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    print(machine())
    if arguments.only in (None, "opening"):  # first, since a child inherits this process's peak memory
        opening(arguments.annotations)
    if arguments.only in (None, "speed"):
        speed(arguments.images, arguments.annotations, arguments.files, arguments.rounds)
    if arguments.only in (None, "padding"):
        padding(arguments.images, arguments.annotations)


if __name__ == "__main__":
    main()

"""The padding that grouping saves, and opening a large COCO file."""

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
from pycocotools.coco import COCO
from timing import machine

import streamseg as ss

IMAGES, OBJECTS = 118_000, 860_000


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
    parser.add_argument("--only", choices=["padding", "opening"])
    arguments = parser.parse_args()
    print(machine())
    if arguments.only in (None, "opening"):  # first, since a child inherits this process's peak memory
        opening(arguments.annotations)
    if arguments.only in (None, "padding"):
        padding(arguments.images, arguments.annotations)


if __name__ == "__main__":
    main()

"""Resident memory over many epochs of the DETR training recipe, and the part of it that is kept for batches."""

import argparse
import gc
from pathlib import Path

import psutil
from timing import drain, machine

import streamseg as ss


def resident_mb():
    return psutil.Process().memory_info().rss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="the folder with val2017 and annotations")
    parser.add_argument("--epochs", type=int, default=480)
    parser.add_argument("--masks", action="store_true")
    arguments = parser.parse_args()
    print(machine())
    files = arguments.coco / "val2017", arguments.coco / "annotations/instances_val2017.json"
    source = ss.sources.coco(*files, masks=arguments.masks).take(30)
    with ss.recipes.detr_train(source.shuffle()).batch(2).loader(2) as loader:
        for epoch in range(1, arguments.epochs + 1):
            drain(loader)
            if epoch % 40 == 0:
                gc.collect()
                print(f"epoch {epoch}: {resident_mb():.0f} MB, {len(gc.get_objects())} objects", flush=True)
    print(f"after close(), which frees the batches' memory: {resident_mb():.0f} MB")


if __name__ == "__main__":
    main()

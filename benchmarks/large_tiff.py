"""512×512 crops of tiled TIFFs of growing size, beside tifffile's whole read and its own windows through zarr."""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

from timing import drain, machine, report, time_in_turns

# isort: split
import numpy as np
import tifffile
from PIL import Image

import streamseg as ss

CROP, TILE, CROPS = 512, 256, 64


def write_scene(photo, side, folder):
    """The photo, repeated, and a 0/255 mask with a small square in every 40th tile."""
    pixels = np.asarray(Image.open(photo).convert("RGB").resize((3 * TILE, 3 * TILE)))
    corners = [(y, x) for y in range(0, side, TILE) for x in range(0, side, TILE)]
    mask = np.zeros((2, TILE, TILE), np.uint8)
    mask[1, :50, :50] = 255
    options = {"dtype": np.uint8, "tile": (TILE, TILE), "compression": "zlib", "compressionargs": {"level": 1}}
    tiles = (pixels[y % 768 :, x % 768 :][:TILE, :TILE] for y, x in corners)
    tifffile.imwrite(folder / f"{side}.tif", tiles, shape=(side, side, 3), **options)
    tiles = (mask[int(number % 40 == 0)] for number in range(len(corners)))
    tifffile.imwrite(folder / f"{side}_mask.tif", tiles, shape=(side, side), **options)


def crops(folder, side, **options):
    rows = [{"image": f"{side}.tif", "label": f"{side}_mask.tif"}]
    source = ss.sources.table(rows, root=folder, label_map={255: 1}, num_classes=2).repeat(CROPS).decode()
    loader = source.random_crop(height=CROP, width=CROP, **options).batch(4).loader(workers=0)
    return lambda: drain(loader)


def zarr_crops(folder, side):
    import zarr

    arrays = [zarr.open(tifffile.imread(folder / f"{side}{end}.tif", aszarr=True), mode="r") for end in ("", "_mask")]
    rng = np.random.default_rng(0)

    def run():
        for y, x in rng.integers(0, side - CROP, (CROPS, 2)):
            [array[y : y + CROP, x : x + CROP] for array in arrays]
        return CROPS

    return run


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def first_use(folder, side, is_whole):
    """Seconds, and megabytes by which the process grew. A small scene has loaded the kernels."""
    crops(folder, 1024, containing=1)()
    Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far
    before, start = peak_megabytes(), time.process_time()
    if is_whole:
        [tifffile.imread(folder / f"{side}{end}.tif", maxworkers=1) for end in ("", "_mask")]
    else:
        crops(folder, side, containing=1)()
    return time.process_time() - start, peak_megabytes() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, help="any photo; the scenes, about 1 GB, are made of it")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side in (1024, 2500, 20000):
            write_scene(arguments.photo, side, folder)
        for side, is_whole in ((2500, False), (20000, False), (20000, True)):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                seconds, megabytes = pool.apply(first_use, (folder, side, is_whole))
            work = "tifffile reads both files" if is_whole else f"check the label, then {CROPS} crops"
            print(f"{side}², {work}: {seconds:.2f} s, {megabytes:.0f} MB more at the peak")
        passes = {
            "20,000²": crops(folder, 20000),
            "2,500²": crops(folder, 2500),
            "containing=1": crops(folder, 20000, containing=1),
            "tifffile + zarr": zarr_crops(folder, 20000),
        }
        report("Crops of image and label", time_in_turns(passes, arguments.rounds), ours="20,000²")


if __name__ == "__main__":
    main()

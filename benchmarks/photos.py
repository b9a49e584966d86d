"""12-megapixel JPEGs to batches of 384 × 512 uint8, on one thread, beside Pillow's draft mode.

python benchmarks/photos.py FOLDER_OF_JPEGS
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import drain, machine, report, time_in_turns

import streamseg as ss

HEIGHT, WIDTH, BATCH = 384, 512, 4


def camera_photos(originals, folder):
    """4000 × 3000 at quality 90. Each is 25 real photos, so that it has a photo's detail."""
    paths = [folder / f"{number}.jpg" for number in range(BATCH)]
    for number, path in enumerate(paths):
        photo = Image.new("RGB", (4000, 3000))
        for place in range(25):
            part = Image.open(originals[(number + place) % len(originals)]).convert("RGB")
            photo.paste(part.resize((800, 600), Image.BICUBIC), (place % 5 * 800, place // 5 * 600))
        photo.save(path, quality=90)
    return paths


def pillow_draft(paths):
    def load(path):
        with Image.open(path) as photo:
            photo.draft("RGB", (WIDTH, HEIGHT))
            return torch.from_numpy(np.array(photo.resize((WIDTH, HEIGHT), Image.BILINEAR))).permute(2, 0, 1)

    return lambda: len(torch.stack([load(path) for path in paths]))


def photos(originals, folder):
    """The contenders. `originals` is a folder of ordinary JPEGs, and `folder` an empty one for the large ones."""
    paths = camera_photos(sorted(Path(originals).glob("*.jpg")), Path(folder))

    def ours(reduced):
        pipe = ss.sources.images(folder).decode(reduced=reduced).resize(height=HEIGHT, width=WIDTH)
        loader = pipe.batch(BATCH).loader(workers=0)
        return lambda: drain(loader)

    return {"streamseg": ours(True), "Pillow draft": pillow_draft(paths), "not reduced": ours(False)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("originals", help="a folder of JPEGs, such as COCO's val2017")
    parser.add_argument("--rounds", type=int, default=15)
    given = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        report("12-megapixel photos", time_in_turns(photos(given.originals, scratch), given.rounds))

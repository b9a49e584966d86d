"""The plan at large sizes: resuming, the listing's memory, and a thousand ranks."""

import argparse
import gc
import itertools
import os
import shutil
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from timing import drain, machine, ratio, time_in_turns

import streamseg as ss


class Numbered:
    """Samples that hold nothing, so that only the plan is measured."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return ss.Sample(str(index))


def resuming(count):
    pipe = ss.sources.samples(Numbered(count)).shuffle().batch(16)
    start = pipe.loader().state_dict()

    def resume_at(position):
        def run():
            for _ in range(50):
                loader = pipe.loader(0)
                loader.load_state_dict(start | {"position": position})
                next(iter(loader))
            return 50

        return run

    times = time_in_turns({"start": resume_at(0), "end": resume_at(count - 32)}, 11, time.perf_counter)
    print(
        f"resuming among {count:,} samples, to the first batch: {np.median(times['start']):.2f} ms at the start, "
        f"{np.median(times['end']):.2f} ms at the end, {ratio(times['end'], times['start'])}"
    )


def many_ranks(count, world_size):
    source = ss.sources.samples(Numbered(count)).shuffle()
    seen, steps, fillers = np.zeros(count, np.int64), set(), 0
    for rank in range(world_size):
        batches = list(source.shard(rank, world_size).batch(16))
        steps.add(len(batches))
        for batch in batches:
            np.add.at(seen, np.array(batch.keys, np.int64)[~batch.is_filler.numpy()], 1)
            fillers += int(batch.is_filler.sum())
    print(
        f"{world_size} ranks over {count:,} samples: each is seen {seen.min()} to {seen.max()} times; "
        f"steps on a rank: {sorted(steps)}; fillers: {fillers}"
    )


def write_pairs(folder, count):
    """Hard links to small files, with names as long as Cityscapes'."""
    Image.new("L", (8, 8)).save(folder / "pixel.png")
    for kind, suffix in (("images", "_leftImg8bit.png"), ("labels", "_gtFine_labelIds.png")):
        for first in range(0, count, 10_000):
            city = folder / kind / f"city{first // 10_000:05}"
            city.mkdir(parents=True)
            original = shutil.copy(folder / "pixel.png", city / ".original")
            for index in range(first, min(first + 10_000, count)):
                os.link(original, f"{city}/{city.name}_{index:07}_000019{suffix}")


def listing(folder, count):
    write_pairs(folder, count)

    def source():
        suffixes = {"image_suffix": "_leftImg8bit.png", "label_suffix": "_gtFine_labelIds.png"}
        return ss.sources.segmentation(folder / "images", folder / "labels", **suffixes)

    start = time.perf_counter()
    source()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    pipe = source()
    gc.collect()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(
        f"{count:,} pairs: listed in {seconds:.1f} s; {kept / count:.0f} bytes a sample, {peak / count:.0f} at the peak"
    )
    for start_method in ("fork", "spawn"):
        small, large = (worker_memory(part.shuffle().batch(250), start_method) for part in (tiny(folder), pipe))
        print(f"  {start_method}: private MB of each of 4 workers through an epoch {large}; on few files {small}")


def tiny(folder):
    return ss.sources.images(folder / "images/city00000").repeat(4)


def worker_memory(pipe, start_method):
    with pipe.loader(4, executor="processes", start_method=start_method) as loader:
        batches, sizes = iter(loader), []
        for _ in range(4):
            drain(itertools.islice(batches, len(loader) // 4))
            children = sorted(child.memory_full_info().uss for child in psutil.Process().children())
            sizes.append(round(np.mean(children[-4:]) / 1e6))
    return sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", help="where to make two million hard links (default: the temporary folder)")
    parser.add_argument("--files", type=int, default=1_000_000)
    arguments = parser.parse_args()
    print(machine())
    resuming(10_000_000)
    many_ranks(1_000_003, 1024)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
        listing(Path(folder), arguments.files)


if __name__ == "__main__":
    main()

"""CPU seconds from after importing torch to a recipe's first batch, with no compiled kernel and with all cached."""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
# The recipe, its source, and its batch's size.
WORKLOADS = {
    "ade20k": ("ade20k_train", "ade20k(f'{data}/ade20k', 'validation')", "4, stride=32"),
    "detr": ("detr_train", "coco(f'{data}/coco/val2017', f'{data}/coco/annotations/instances_val2017.json')", "2"),
    "simclr": ("simclr", "images(f'{data}/coco/val2017')", "16"),
    "pointpillars": ("pointpillars_train", "kitti(f'{data}/kitti')", "4"),
}
_PROGRAM = """
import sys, time, torch
data, start = sys.argv[1], time.process_time()
import streamseg as ss
batches = iter(ss.recipes.{}(ss.sources.{}.shuffle().repeat()).batch({}).loader(workers=0))
next(batches)
print(time.process_time() - start, flush=True)
"""


def program(workload):
    """It takes the data's folder, prints its time, and leaves the iterator in `batches`."""
    return _PROGRAM.format(*WORKLOADS[workload])


def measure(workload, data, rounds, checkouts=(PROJECT,)):
    """For each checkout, in turns: the first run's time, and the median of `rounds` later ones."""
    command = [sys.executable, "-c", program(workload) + "del batches", str(Path(data).resolve())]
    times = [[] for _ in checkouts]
    for checkout in checkouts:
        compileall.compile_dir(checkout / "streamseg", quiet=1)  # as pip does when it installs
    with tempfile.TemporaryDirectory() as kernels:
        variables = os.environ | {"NUMBA_CACHE_DIR": kernels}
        variables.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)  # it could lead to kernels from before
        for _ in range(1 + rounds):
            for checkout, own in zip(checkouts, times, strict=True):
                own.append(float(subprocess.check_output(command, cwd=checkout, env=variables)))
    return [(first, statistics.median(later)) for first, *later in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds ade20k, coco and kitti")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--against", type=Path, nargs="+", default=[], help="other checkouts, such as a release's")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    checkouts = [PROJECT, *given.against]
    for workload in given.only:
        print(workload)
        for checkout, times in zip(checkouts, measure(workload, given.data, given.rounds, checkouts), strict=True):
            print("  {:16}{:6.2f} s with no compiled kernel, {:.2f} s later".format(checkout.name, *times), flush=True)


if __name__ == "__main__":
    main()

"""Every workload beside its peers, and the chart for the README.

The folder of data holds ade20k, cityscapes, coco, kitti, scannet, nuscenes, spacenet and nifti, as docs/benchmarks.md
lays them out. A part that fails, as it does without its data or its peer, is named at the end.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
import traceback
from functools import partial
from pathlib import Path

import decoders
import interpreter
import voxels
import workloads
from timing import machine, report, time_in_turns

COLORS = {"streamseg": "#1f6feb", "floor": "#c9d1d9"}
PEER_COLOR = "#d29922"
RECIPES = {
    "ADE20K": lambda data, files: workloads.ade20k(data / "ade20k", files),
    "Cityscapes": lambda data, files: workloads.cityscapes(data / "cityscapes", files),
    "DETR, boxes": lambda data, files: workloads.detr(data / "coco", files, masks=False),
    "DETR, masks": lambda data, files: workloads.detr(data / "coco", files, masks=True),
    "SimCLR": lambda data, files: workloads.simclr(data / "coco", files),
}


def recipes(given, rounds):
    """Each contender's median milliseconds, and how many times ours that is."""
    bars = {}
    for title, build in RECIPES.items():
        report(title, times := time_in_turns(build(given.data, given.files).on_one_thread(), rounds))
        ratios = {name: [a / b for a, b in zip(own, times["streamseg"], strict=True)] for name, own in times.items()}
        bars[title] = {name: (statistics.median(times[name]), statistics.median(ratios[name])) for name in times}
    return bars


def voxelization(given, rounds):
    means = voxels.against_spconv(voxels.read_scans(given.data / "kitti/training/velodyne"), rounds)
    print("Voxels, geometric means:", ", ".join(f"{name} {ms:.2f} ms" for name, ms in means.items()))
    return {"Voxels": {name: (ms, ms / means["streamseg"]) for name, ms in means.items()}}


def end_to_end(given, rounds):
    for title in ("ADE20K", "DETR, boxes", "SimCLR"):
        passes = RECIPES[title](given.data, given.files).on_workers(2, 300)
        report(f"{title}, on two workers, by the wall clock", time_in_turns(passes, rounds, time.perf_counter))


def other_decoders(given, rounds):
    for kind, titles in (("JPEG", ("ADE20K", "DETR, boxes", "SimCLR")), ("PNG", ("ADE20K", "Cityscapes"))):
        for title in titles:
            passes = decoders.contenders(RECIPES[title](given.data, given.files), kind)
            report(f"{title}, by its {kind} decoder", time_in_turns(passes, rounds))


def python_itself(given, rounds):
    print(f"Under the GIL: {interpreter.gil_share(given.data):.0%} of the time")


def script(name, *words, folder_option=None, needs_openmmlab=False, launcher=()):
    """A part that another file runs. Its `words` are options, or patterns of paths in the data."""

    def path_of(pattern, data):
        if not (found := [data] if pattern == "." else sorted(data.glob(pattern))):
            raise FileNotFoundError(data / pattern)
        return found[0]

    def run(given, rounds):
        command = [sys.executable, *launcher, Path(__file__).with_name(f"{name}.py"), f"--rounds={rounds}"]
        command += [word if word.startswith("--") else path_of(word, given.data) for word in words]
        if folder_option and (folder := getattr(given, folder_option)):
            command.append(f"--{folder_option}={folder}")
        paths = [str(given.openmmlab) if needs_openmmlab else None, os.environ.get("PYTHONPATH")]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))})

    return run


with_openmmlab = partial(script, needs_openmmlab=True)
PARTS = {  # what runs it, and its rounds
    "recipes": (recipes, 11),
    "voxels": (voxelization, 15),
    "end-to-end": (end_to_end, 5),
    "decoders": (other_decoders, 7),
    "interpreter": (python_itself, 3),
    "first-batch": (script("first_batch", "."), 3),
    "workers": (script("workers", "ade20k"), 11),
    "ray": (script("cluster", "ade20k", launcher=[Path(__file__).parents[1] / "scripts/private_ray.py"]), 7),
    "everyday": (script("everyday", "ade20k", folder_option="albumentationsx"), 3),
    "photos": (script("photos", "coco/val2017"), 7),
    "mosaics": (script("mosaics", "coco/val2017", "coco/annotations/instances_val2017.json"), 6),
    "parquet": (script("parquet", "ade20k"), 5),
    "lidar": (with_openmmlab("lidar", "--kitti", "kitti", "--room", "scannet/points/*", folder_option="pointcept"), 7),
    "nuscenes": (with_openmmlab("nuscenes_speed", "--scan", "nuscenes/samples/LIDAR_TOP/*"), 5),
    "aerial": (script("aerial", "spacenet"), 5),
    "slices": (script("slices", "nifti/ct/*_ct_*", "nifti/ct/*_seg*"), 3),
    "large-tiff": (script("large_tiff", "coco/val2017/*"), 7),
    "storage": (script("storage", "--ade20k", "ade20k", "--cityscapes", "cityscapes"), 4),
}


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.7 + 0.25 * sum(len(bars) + 0.6 for bars in results.values())), layout="constrained")
    axes, y, ticks = figure.subplots(), 0, {}
    for title, bars in results.items():
        ticks[y + (len(bars) - 1) / 2] = title
        for name, (milliseconds, ratio) in bars.items():
            drawn = axes.barh(y, ratio, color=COLORS.get(name, PEER_COLOR))
            text = f"{name}, {milliseconds:.1f} ms" + ("" if name in COLORS else f": {ratio:.1f}×")
            axes.bar_label(drawn, [text], padding=4, fontsize=9)
            y += 1
        y += 0.6
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlabel="CPU time for a sample, in multiples of streamseg's; shorter is better", ylim=(y - 0.8, -0.8))
    axes.set_xlim(0, 1.45 * max(ratio for bars in results.values() for _, ratio in bars.values()))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--files", type=int, default=100, help="the training recipes use at most this many of a set")
    parser.add_argument("--rounds", type=int, help="in place of each part's own number; at least 2")
    parser.add_argument("--chart", type=Path, help="where to draw the recipes and voxels, such as docs/speed.png")
    parser.add_argument("--albumentationsx", help="the folder that it was installed into, with pip's --target")
    parser.add_argument("--openmmlab", default=Path(sys.prefix, "openmmlab"), help="the folder with mmdetection3d")
    parser.add_argument("--pointcept", help="a checkout of Pointcept")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # to stay in order with the scripts' lines
    print(machine())
    bars, failed = {}, []
    for name in given.only:
        (run, rounds), start = PARTS[name], time.perf_counter()
        print(f"\n# {name}")
        try:
            bars |= run(given, given.rounds or rounds) or {}
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"({time.perf_counter() - start:.0f} s)")
    if given.chart and bars:
        draw(bars, given.chart)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

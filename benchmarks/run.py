"""Every workload beside its peers and its floor, and the chart for the README."""

import argparse
import statistics
from pathlib import Path

import interpreter
import voxels
import workloads
from timing import machine, report, time_in_turns

COLORS = {"streamseg": "#1f6feb", "floor": "#c9d1d9"}
PEER_COLOR = "#d29922"


def measure(arguments):
    """Each workload's contenders: their median milliseconds, and how many times ours that is."""
    files, coco = arguments.files, arguments.coco
    planned = {
        "ADE20K": (arguments.ade20k, lambda: workloads.ade20k(arguments.ade20k, files)),
        "Cityscapes": (arguments.cityscapes, lambda: workloads.cityscapes(arguments.cityscapes, files)),
        "DETR, boxes": (coco, lambda: workloads.detr(coco, files, masks=False)),
        "DETR, masks": (coco, lambda: workloads.detr(coco, files, masks=True)),
        "SimCLR": (coco, lambda: workloads.simclr(coco, files)),
    }
    results = {}
    for title in (title for title, (folder, _) in planned.items() if folder):
        report(title, times := time_in_turns(planned[title][1](), arguments.rounds))
        results[title] = {
            name: (
                statistics.median(own),
                statistics.median(a / b for a, b in zip(own, times["streamseg"], strict=True)),
            )
            for name, own in times.items()
        }
    if arguments.kitti:
        means = voxels.against_spconv(voxels.read_scans(arguments.kitti / "training/velodyne"), arguments.rounds)
        print("Voxels, geometric means:", ", ".join(f"{name} {ms:.2f} ms" for name, ms in means.items()))
        results["Voxels"] = {name: (ms, ms / means["streamseg"]) for name, ms in means.items()}
    return results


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
    parser.add_argument("--ade20k", type=Path, help="the folder ADEChallengeData2016; its validation files are used")
    parser.add_argument("--cityscapes", type=Path, help="the folder with leftImg8bit and gtFine; train is used")
    parser.add_argument("--coco", type=Path, help="the folder with val2017 and annotations")
    parser.add_argument("--kitti", type=Path, help="the folder with training/velodyne")
    parser.add_argument("--files", type=int, default=100, help="use at most this many of each set")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--chart", type=Path, help="where to draw it, such as docs/speed.png")
    arguments = parser.parse_args()
    if not (arguments.ade20k or arguments.cityscapes or arguments.coco or arguments.kitti):
        parser.error("give at least one data set")
    print(machine())
    results = measure(arguments)
    if arguments.chart:
        draw(results, arguments.chart)
    if arguments.ade20k:
        print(
            "First batch: {:.1f} s on the first run ever, {:.2f} s later".format(
                *interpreter.first_batch(arguments.ade20k)
            )
        )
        print(f"Under the GIL: {interpreter.gil_share(arguments.ade20k):.0%} of the time")


if __name__ == "__main__":
    main()

"""Voxelization beside spconv's CPU voxelizer, and how it grows with the points and the grid."""

import argparse
import resource
import statistics
from pathlib import Path

import numpy as np
import torch
from peers import in_batches
from timing import machine, ratio, time_in_turns

import streamseg as ss

SETTINGS = {  # voxel size, range, points in a voxel, voxels
    "PointPillars": ([0.16, 0.16, 4], [0, -39.68, -3, 69.12, 39.68, 1], 32, 16000),
    "SECOND": ([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 5, 40000),
    "CenterPoint": ([0.075, 0.075, 0.2], [-54, -54, -5, 54, 54, 3], 10, 120000),
}


def against_spconv(scans, rounds):
    from spconv.pytorch.utils import PointToVoxel

    rng, speedups, medians = np.random.default_rng(0), [], {}
    for name, (size, bounds, points, voxels) in SETTINGS.items():
        ours, theirs = ss.Voxelization(size, bounds, points, voxels), PointToVoxel(size, bounds, 4, voxels, points)
        for order, clouds in (("in file order", scans), ("shuffled", [rng.permutation(scan) for scan in scans])):
            tensors = [torch.from_numpy(cloud) for cloud in clouds]
            torch.testing.assert_close(ours(tensors[0]), theirs(tensors[0]), rtol=0, atol=0)
            passes = {
                who: in_batches(run, tensors * 2, 1, list) for who, run in (("streamseg", ours), ("spconv", theirs))
            }
            times = time_in_turns(passes | {"floor": floor(clouds * 2, list(map(ours, tensors * 2)))}, rounds)
            for who, values in times.items():
                medians.setdefault(who, []).append(np.median(values))
            speedups.append(np.median(np.divide(times["spconv"], times["streamseg"])))
            shown = f"{np.median(times['streamseg']):.2f} ms against {np.median(times['spconv']):.2f} ms"
            print(f"{name} {order}: {shown}, {ratio(times['spconv'], times['streamseg'])}")
    print(f"geometric mean {statistics.geometric_mean(speedups):.2f}×, worst {min(speedups):.2f}×")
    return {who: statistics.geometric_mean(values) for who, values in medians.items()}


def floor(clouds, outputs):
    """Read each point once, and write as many bytes as the result has."""
    buffers = [np.ones(sum(part.nbytes for part in output), np.uint8) for output in outputs]

    def run():
        for cloud, buffer in zip(clouds, buffers, strict=True):
            cloud.max()
            buffer.fill(0)
        return len(clouds)

    return run


def read_scans(folder):
    return [np.fromfile(path, np.float32).reshape(-1, 4) for path in sorted(folder.glob("*.bin"))[:20]]


def growth(scan, rounds):
    """A grid of 100,000 cells on each axis, with no cap on the voxels; copies of a scan lie side by side."""
    voxelize = ss.Voxelization([0.05] * 3, [-2500] * 3 + [2500] * 3, 5, 10**8)
    clouds = {
        n: torch.from_numpy(np.vstack([scan + np.float32([200 * i, 0, 0, 0]) for i in range(n)])) for n in (1, 10)
    }
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    times = time_in_turns(
        {n: in_batches(voxelize, [cloud] * (10 // n), 1, list) for n, cloud in clouds.items()}, rounds
    )
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3
    print(
        f"a 100,000³ grid: {len(scan):,} points take {np.median(times[1]):.2f} ms, and ten times as many "
        f"{ratio(times[10], times[1])} that; peak memory grew by {grown:.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("velodyne", type=Path, help="a folder of KITTI scans; the first 20 are used")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    scans = read_scans(arguments.velodyne)
    print(machine())
    ss.Voxelization(*SETTINGS["SECOND"])(torch.from_numpy(scans[0][:9]))  # so that compiling is not counted as memory
    growth(scans[0], arguments.rounds)
    against_spconv(scans, arguments.rounds)


if __name__ == "__main__":
    main()

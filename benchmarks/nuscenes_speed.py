"""nuScenes on generated tables: a ten-sweep CenterPoint sample beside mmdetection3d, and opening beside the devkit.

Put both on PYTHONPATH, as scripts/install-peers leaves them in .venv/openmmlab.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
from lidar import each, ours, their_pipeline
from timing import machine, report, time_in_turns

import streamseg as ss
from streamseg.sources._nuscenes_splits import official_scenes

sys.path.append(str(Path(__file__).resolve().parents[1] / "fuzz"))
sys.modules["mmcv._ext"] = MagicMock(__spec__=ModuleSpec("mmcv._ext", None))  # mmcv-lite has no compiled operators

from nuscenes_set import make_tables, write_nuscenes, write_tables  # noqa: E402

SAMPLES_IN_A_ROUND = 8
GRID = [0.1, 0.1, 0.2], [-51.2, -51.2, -5, 51.2, 51.2, 3]
# With 40 key frames and 44 objects a scene, these give as many records in each table as the real set has.
REAL_RATES = {"LIDAR_TOP": 10} | {f"CAM_{n}": 6 for n in range(6)} | {f"RADAR_{n}": 6 + n % 2 for n in range(5)}
OPENING = """
import json, re, sys, time
{}
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
def held(): return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
before, start = held(), time.process_time()
opened = {}
print(json.dumps([time.process_time() - start, peak() - before, held() - before]))
"""


def opening(folder, count):
    """Each in a new process. Memory is counted from after the imports."""
    tables = make_tables(sorted(official_scenes("train") + official_scenes("val"))[:count], 40, 44, REAL_RATES)
    del tables["lidarseg"]
    write_tables(folder, tables, "v1.0-trainval")
    sizes = ", ".join(f"{len(tables[name]):,} {name}" for name in ("sample", "sample_data", "sample_annotation"))
    print(f"Opening {sum(path.stat().st_size for path in folder.rglob('*.json')) / 1e6:,.0f} MB of tables: {sizes}")
    del tables
    calls = {
        "streamseg": ("import streamseg as ss", "ss.sources.nuscenes(sys.argv[1], 'all')"),
        "with cameras": ("import streamseg as ss", "ss.sources.nuscenes(sys.argv[1], 'all', cameras='all')"),
        "devkit": ("from nuscenes import NuScenes", "NuScenes('v1.0-trainval', sys.argv[1], verbose=False)"),
    }
    for name, call in calls.items():
        printed = subprocess.check_output([sys.executable, "-c", OPENING.format(*call), folder])
        print("  {:16}{:8.2f} s, {:,.0f} MB at the peak, {:,.0f} MB kept".format(name, *json.loads(printed)))


def mmdetection3d(source, folder, store):
    """On records that are parsed already."""
    from mmdet3d.structures import Box3DMode, LiDARInstance3DBoxes

    config = "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py"
    pipeline, frames = their_pipeline(config, source, folder, store), []
    for listed in source:
        own, sweeps = listed.decoder, []
        for path, pose, lag in zip(own.sweeps, own.poses[1:], own.lags[1:], strict=True):
            matrix = np.linalg.inv(pose) @ own.poses[0]
            sweeps.append({"timestamp": -lag, "lidar_points": {"lidar_path": path, "lidar2sensor": matrix.tolist()}})
        frames.append((listed.path, sweeps, listed.decoded().instances3d))

    def run(frame):
        path, sweeps, found = frame
        boxes = {"gt_bboxes_3d": LiDARInstance3DBoxes(found.boxes.copy(), 9), "gt_labels_3d": found.labels.copy()}
        record = {"lidar_points": {"lidar_path": path}, "lidar_sweeps": sweeps, "timestamp": 0, "ann_info": boxes}
        return pipeline(record | {"box_type_3d": LiDARInstance3DBoxes, "box_mode_3d": Box3DMode.LIDAR})

    return run, frames


def centerpoint(scan, folder, rounds):
    """Each sweep is the real scan with 2 cm of noise, seen from a vehicle that drives at 6 m/s."""
    from spconv.pytorch.utils import PointToVoxel

    points, voxelize = np.fromfile(scan, np.float32).reshape(-1, 5), PointToVoxel(*GRID, 5, 90000, 10)

    def noisy(rng):
        return points + rng.normal(0, (0.02, 0.02, 0.02, 0, 0), points.shape).astype(np.float32)

    write_nuscenes(folder, make_tables(["a"], SAMPLES_IN_A_ROUND + 1, 60, {"LIDAR_TOP": 10}), scan=noisy)
    source = ss.sources.nuscenes(folder, "all").filter(lambda sample: len(sample.decoder.sweeps) == 9)
    # The made-up boxes hold few of the scan's points, so for the store they are put on some.
    held = ss.build_object_store(source.repeat(2).decode().random_map(on_points), store := folder / "objects.npz")
    first = ss.recipes.nuscenes_train(source).batch(1)[0]
    print(f"{len(first.points.features):,} points in range, {len(first.voxels):,} voxels, a store of {held}")
    for title, own in (("CenterPoint", None), ("CenterPoint with pasting", store)):
        run, frames = mmdetection3d(source, folder, own)
        passes = {
            "streamseg": ours(ss.recipes.nuscenes_train, source, SAMPLES_IN_A_ROUND, 4, store=own),
            "mmdet3d": each(run, frames),
            "and spconv": each(lambda frame, run=run: voxelize(run(frame)["inputs"]["points"]), frames),
        }
        report(title, time_in_turns(passes, rounds))


def on_points(sample, rng):
    found = sample.instances3d
    boxes = found.boxes.copy()
    boxes[:, :3] = sample.points[rng.integers(len(sample.points), size=len(boxes)), :3] - (0, 0, 0.2)
    return sample.replace(instances3d=found.replace(boxes=boxes)[np.hypot(boxes[:, 0], boxes[:, 1]) > 12])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scan", type=Path, help="one real .pcd.bin, from which all sweeps are made")
    parser.add_argument("--scenes", type=int, default=40, help="in the tables to open; the full set has 850")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        if arguments.scan:
            centerpoint(arguments.scan, Path(name, "drive"), arguments.rounds)
        if arguments.scenes:
            opening(Path(name, "tables"), arguments.scenes)


if __name__ == "__main__":
    main()

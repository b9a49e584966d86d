"""Whole point cloud recipes, from files to batches on one thread, beside their references.

mmdetection3d is compared if it can be imported. Pointcept has no package, so give the path of a checkout.
"""

import argparse
import importlib.util
import pickle
import runpy
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from timing import drain, machine, ratio, report, time_in_turns
from voxels import SETTINGS, read_scans

import streamseg as ss

SCANS_IN_A_ROUND, ROOMS_IN_A_ROUND = 24, 4


def each(run, items):
    def one_pass():
        for item in items:
            run(item)
        return len(items)

    return one_pass


def ours(recipe, source, count, size, **options):
    """A loader goes on to the next epoch in each round, so the draws differ as the references' do."""
    loader = recipe(source.repeat(-(-count // len(source))).take(count), **options).batch(size).loader(0)
    return lambda: drain(loader)


def spconv_alone(scans, rng=None):
    from spconv.pytorch.utils import PointToVoxel

    size, bounds, points, voxels = SETTINGS["PointPillars"]
    clouds = [torch.from_numpy(scan if rng is None else rng.permutation(scan)) for scan in scans]
    return each(PointToVoxel(size, bounds, 4, voxels, points), clouds * (SCANS_IN_A_ROUND // len(clouds)))


def their_pipeline(config, source, folder, store):
    """That of one of mmdetection3d's own configs, which pastes from our `store`. It leaves the voxels to the model."""
    import mmdet3d.datasets
    from mmengine import Config, MMLogger, init_default_scope
    from mmengine.dataset import Compose

    MMLogger.get_current_instance().setLevel("ERROR")
    init_default_scope("mmdet3d")
    steps = Config.fromfile(Path(mmdet3d.__file__).parent / ".mim/configs" / config).train_pipeline
    (pasting,) = [step for step in steps if step.type == "ObjectSample"]
    if store is None:
        steps.remove(pasting)
    else:
        pasting.use_ground_plane = False
        held = np.load(store)["names"].tolist()
        pasting.db_sampler.sample_groups = {
            name: n for name, n in pasting.db_sampler.sample_groups.items() if name in held
        }
        pasting.db_sampler.update(data_root=str(folder), info_path=their_store(store, folder, source.class_names))
    return Compose(steps)


def mmdetection3d(source, folder, store, is_cut):
    """On boxes that are parsed already."""
    from mmdet3d.structures import Box3DMode, LiDARInstance3DBoxes

    config = "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py"
    pipeline, frames = their_pipeline(config, source, folder, store), []
    for sample in source.decode().filter_camera_view():
        if is_cut:
            sample.points.tofile(folder / f"{sample.key}.bin")
        frames.append((str(folder / f"{sample.key}.bin") if is_cut else sample.path, sample.instances3d))

    def run(frame):
        path, found = frame
        boxes = {"gt_bboxes_3d": LiDARInstance3DBoxes(found.boxes.copy()), "gt_labels_3d": found.labels.copy()}
        kinds = {"box_type_3d": LiDARInstance3DBoxes, "box_mode_3d": Box3DMode.LIDAR}
        return pipeline({"lidar_points": {"lidar_path": path}, "ann_info": boxes, **kinds})

    return each(run, frames * (SCANS_IN_A_ROUND // len(frames)))


def their_store(store, folder, class_names):
    objects, infos = np.load(store), {name: [] for name in class_names}
    clouds = np.split(objects["points"], objects["offsets"][1:-1])
    for row, (name, box, points) in enumerate(zip(objects["names"].tolist(), objects["boxes"], clouds, strict=True)):
        (points - np.pad(box[:3], (0, points.shape[1] - 3))).tofile(folder / f"object_{row}.bin")
        info = {"name": name, "path": f"object_{row}.bin", "box3d_lidar": box, "num_points_in_gt": len(points)}
        infos[name].append(info | {"difficulty": 0})
    (folder / "objects.pkl").write_bytes(pickle.dumps(infos))
    return str(folder / "objects.pkl")


def pointpillars(root, folder, rounds):
    source, scans = ss.sources.kitti(root).take(20), read_scans(root / "training/velodyne")
    # A few scans hold few objects, so the store is filled with copies that lie elsewhere.
    scattered = (
        source.repeat(60 // len(source)).decode().random_rotate_points((-0.6, 0.6)).random_translate_points((4, 4, 0))
    )
    held = ss.build_object_store(scattered, store := folder / "objects.npz")
    for title, own in (("PointPillars", None), (f"PointPillars with pasting from {held}", store)):
        passes = {"streamseg": ours(ss.recipes.pointpillars_train, source, SCANS_IN_A_ROUND, 4, store=own)}
        if own is None:
            passes |= {"spconv, as read": spconv_alone(scans)}
            passes |= {"spconv, shuffled": spconv_alone(scans, np.random.default_rng(0))}
        if importlib.util.find_spec("mmdet3d"):
            passes |= {"mmdet3d": mmdetection3d(source, folder, own, is_cut=False)}
            passes |= {"mmdet3d, cut": mmdetection3d(source, folder, own, is_cut=True)}
        report(title, time_in_turns(passes, rounds))


def growth(title, recipe, small, large, rounds):
    times = time_in_turns({1: ours(recipe, small, 10, 1), 10: ours(recipe, large, 2, 1)}, rounds)
    print(f"{title}: {np.median(times[1]):.2f} ms, and with ten times the points {ratio(times[10], times[1])} that")


def denser(points, times, spread):
    """Each point is followed by copies near it, as a finer scanner would give them."""
    copies = np.repeat(points, times, 0)
    copies[:, :3] += np.random.default_rng(0).normal(0, spread, (len(copies), 3))
    return copies


def kitti_with(root, folder, times):
    first = min((root / "training/velodyne").glob("*.bin")).stem
    for file in (root / "training").glob(f"*/{first}.*"):
        (target := folder / file.relative_to(root)).parent.mkdir(parents=True)
        shutil.copyfile(file, target)
    scan = folder / f"training/velodyne/{first}.bin"
    denser(np.fromfile(scan, np.float32).reshape(-1, 4), times, 0.03).tofile(scan)
    return ss.sources.kitti(folder)


def room_with(points, folder, times):
    """In Pointcept's layout. The labels and the normals are made up, which costs neither side any time."""
    (room := folder / "train/scene0000_00").mkdir(parents=True)
    points, rng = denser(points, times, 0.015), np.random.default_rng(0)
    normals = rng.normal(size=(len(points), 3)).astype(np.float32)
    arrays = {"coord": points[:, :3], "color": points[:, 3:].astype(np.uint8)}
    arrays |= {"normal": normals / np.linalg.norm(normals, axis=1, keepdims=True)}
    arrays |= {"segment20": rng.integers(-1, 20, len(points)), "instance": rng.integers(-1, 40, len(points))}
    for name, array in arrays.items():
        np.save(room / f"{name}.npy", array)
    return room


def pointcept(checkout, room):
    """Its own config's transforms. Its data set class needs CUDA libraries, so the files are read here, as it does.

    The last one, Collect, is done here too, since it spends half of the time in a needless loop over the points.
    """
    sys.path += [str(checkout), str(checkout / "pointcept/datasets")]
    steps = runpy.run_path(f"{checkout}/configs/scannet/semseg-pt-v3m1-0-base.py")["data"]["train"]["transform"]
    transform = importlib.import_module("transform").Compose([step for step in steps if step["type"] != "Collect"])

    def run(folder):
        arrays = {name: np.load(folder / f"{name}.npy").astype(np.float32) for name in ("coord", "color", "normal")}
        arrays |= {"segment": np.load(folder / "segment20.npy").astype(np.int32)}
        arrays |= {"instance": np.load(folder / "instance.npy").astype(np.int32)}
        with warnings.catch_warnings(action="ignore"):
            done = transform(arrays)
        features = torch.cat([done["color"], done["normal"]], 1)
        return [torch.cat([values]) for values in (features, done["coord"], done["grid_coord"], done["segment"])]

    return each(run, [room] * ROOMS_IN_A_ROUND)


def scannet(file, checkout, folder, rounds):
    def unmixed(pipe):
        return ss.recipes.scannet_train(pipe, mix=0)

    points, sources = np.fromfile(file, np.float32).reshape(-1, 6), {}
    for times in (1, 4, 10):
        room = room_with(points, folder / str(times), times)
        sources[times] = ss.sources.rooms(folder / str(times), "train")
        if checkout and times < 10:
            passes = {
                "streamseg": ours(unmixed, sources[times], ROOMS_IN_A_ROUND, 1),
                "Pointcept": pointcept(checkout, room),
            }
            report(f"ScanNet, {times * len(points):,} points", time_in_turns(passes, rounds))
    growth("ScanNet", unmixed, sources[1], sources[10], rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kitti", type=Path, help="the folder with training/velodyne; the first 20 scans are used")
    parser.add_argument("--room", type=Path, help="a ScanNet room in mmdetection3d's form: a .bin of xyz and rgb")
    parser.add_argument("--pointcept", type=Path, help="a checkout of Pointcept, whose transforms are run")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if not (arguments.kitti or arguments.room):
        parser.error("give --kitti, --room or both")
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.kitti:
            pointpillars(arguments.kitti, folder, arguments.rounds)
            small, large = (kitti_with(arguments.kitti, folder / f"kitti{n}", n) for n in (1, 10))
            growth("PointPillars", ss.recipes.pointpillars_train, small, large, arguments.rounds)
        if arguments.room:
            scannet(arguments.room, arguments.pointcept, folder, arguments.rounds)


if __name__ == "__main__":
    main()

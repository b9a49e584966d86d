"""nuScenes' devkit and mmdetection3d on generated tables, beside us: lidar_peers.py FOLDER

It runs apart, since the other tests use mmcv 1. FOLDER/results.json gets a pair of theirs and ours for each figure.
"""

# ruff: noqa: E402
import json
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock

# mmcv-lite has no compiled operators, and this model calls none.
sys.modules["mmcv._ext"] = MagicMock(__spec__=ModuleSpec("mmcv._ext", None))
sys.modules["transformers"] = None  # mmdetection would take seconds to import it

import mmdet3d.models
import numpy as np
import torch
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
from mmengine import Config, DefaultScope
from mmengine.model import BaseDataPreprocessor
from mmengine.optim import OptimWrapper
from mmengine.structures import InstanceData
from nuscenes import NuScenes
from nuscenes.eval.common.utils import quaternion_yaw
from nuscenes.eval.detection.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.eval.detection.utils import category_to_detection_name
from nuscenes.eval.lidarseg.evaluate import LidarSegEval
from nuscenes.eval.lidarseg.utils import LidarsegClassMapper
from nuscenes.utils import splits
from nuscenes.utils.data_classes import LidarPointCloud
from nuscenes_set import RATES, make_tables, write_nuscenes
from pyquaternion import Quaternion

import streamseg as ss
from streamseg.sources._nuscenes_splits import official_scenes

ROOT, results = Path(sys.argv[1]), {}
write_nuscenes(ROOT, make_tables(splits.mini_val, frames=6, objects=46, rates=RATES | {"LIDAR_TOP": 6}))
devkit = NuScenes("v1.0-mini", str(ROOT), verbose=False)
source = ss.sources.nuscenes(ROOT, "mini_val", drop_close="all")


def their_frame(token):
    """Points, boxes about their centres, and labels."""
    record, boxes, labels = devkit.get("sample", token), [], []
    cloud, lags = LidarPointCloud.from_file_multisweep(devkit, record, "LIDAR_TOP", "LIDAR_TOP", nsweeps=10)
    for box in devkit.get_sample_data(record["data"]["LIDAR_TOP"])[1]:
        row, name = devkit.get("sample_annotation", box.token), category_to_detection_name(box.name)
        if name and row["num_lidar_pts"] + row["num_radar_pts"]:
            to_lidar = box.orientation * Quaternion(row["rotation"]).inverse
            velocity = to_lidar.rotate(np.nan_to_num(devkit.box_velocity(box.token)) * (1, 1, 0))
            boxes.append([*box.center, *box.wlh[[1, 0, 2]], quaternion_yaw(box.orientation), *velocity[:2]])
            labels.append(source.class_names.index(name))
    return (
        np.vstack([cloud.points, lags]).T.astype(np.float32),
        LiDARInstance3DBoxes(boxes, 9, origin=(0.5,) * 3),
        labels,
    )


def compare_frames():
    frames, samples = [their_frame(sample.key) for sample in source], list(source.decode())
    results["points"] = np.vstack([frame[0] for frame in frames]), np.vstack([sample.points for sample in samples])
    results["boxes"] = np.vstack([f[1].tensor for f in frames]), np.vstack([s.instances3d.boxes for s in samples])
    results["labels"] = np.hstack([f[2] for f in frames]), np.hstack([s.instances3d.labels for s in samples])
    for split in ("train", "val", "test", "mini_train", "mini_val"):
        results[split] = [
            sorted(int(name[6:]) for name in own) for own in (getattr(splits, split), official_scenes(split))
        ]


def compare_cameras_and_point_labels():
    sample = ss.sources.nuscenes(ROOT, "mini_val", lidarseg=True, cameras="CAM_BACK").decode()[3]
    data = devkit.get("sample", sample.key)["data"]
    stored = np.fromfile(ROOT / devkit.get("lidarseg", data["LIDAR_TOP"])["filename"], np.uint8)
    results["lidarseg"] = LidarsegClassMapper(devkit).convert_label(stored), sample.point_labels
    projected = sample.points[:, :3] @ sample.lidar_to_image[:, :3].T + sample.lidar_to_image[:, 3]
    pixels = projected[:, :2] / projected[:, 2:]
    is_seen = (projected[:, 2] > 1) & ((pixels > 1) & (pixels < np.subtract(sample.image.shape[1::-1], 1))).all(1)
    theirs = devkit.explorer.map_pointcloud_to_image(data["LIDAR_TOP"], data["CAM_BACK"])[0][:2].T
    results["pixels in hundreds"] = theirs / 100, pixels[is_seen] / 100  # they round to float32 in the world's frame


def score_the_truth():
    pipe = source.decode().random_rotate_points().random_flip_points().random_scale_points().batch(5)
    with ss.writers.Nuscenes(pipe, ROOT / "boxes.json") as writer:
        for batch in pipe:
            writer.add(batch, [one.replace(scores=torch.ones(len(one))) for one in batch.instances3d])
    config = config_factory("detection_cvpr_2019")
    scoring = DetectionEval(devkit, config, str(ROOT / "boxes.json"), "mini_val", str(ROOT), False)
    scores, present = scoring.evaluate()[0], {box.detection_name for box in scoring.gt_boxes.all}
    results["AP"] = [1] * 9, [scores.mean_dist_aps[name] for name in present]  # one class has no box in range
    kinds = ("trans_err", "scale_err", "orient_err", "vel_err")
    results["largest error"] = 0, np.nanmax([scores.get_label_tp(name, kind) for name in present for kind in kinds])
    pipe = ss.sources.nuscenes(ROOT, "mini_val", lidarseg=True, sweeps=2).decode().shuffle_points().batch(5)
    with ss.writers.NuscenesLidarseg(pipe, ROOT / "segments", "mini_val") as writer:
        for batch in pipe:
            writer.add(batch, batch.points.labels.clamp(min=1))
    results["mIoU"] = 1, LidarSegEval(devkit, str(ROOT / "segments"), "mini_val").evaluate()["miou"]


def slim_centerpoint(grid):
    name = "centerpoint/centerpoint_pillar02_second_secfpn_head-circlenms_8xb4-cyclic-20e_nus-3d.py"
    config = Config.fromfile(Path(mmdet3d.__file__).parent / ".mim/configs" / name).model
    config.pts_voxel_encoder.voxel_size, config.pts_middle_encoder.output_shape = grid[0], (64, 64)
    config.train_cfg.pts.update(grid_size=[64, 64, 1], voxel_size=grid[0])
    config.pts_bbox_head.bbox_coder.update(voxel_size=grid[0][:2], max_num=20)
    config.pts_backbone.layer_nums = [0, 0, 0]
    DefaultScope.get_instance("lidar", scope_name="mmdet3d")
    torch.manual_seed(0)
    model = MODELS.build(config)
    model.data_preprocessor.voxel_layer = layer = ss.Voxelization(*grid)  # theirs is compiled
    layer.voxel_size, layer.point_cloud_range = grid[:2]
    return model


def compare_losses():
    grid = (1.6, 1.6, 8), (-51.2, -51.2, -5, 51.2, 51.2, 3), 20, 3000
    model, pipe = slim_centerpoint(grid), source.decode().voxelize(*grid).batch(2)
    optimizer = OptimWrapper(torch.optim.SGD(model.parameters(), lr=0))

    def loss(data):
        return model.train().train_step(data, optimizer)["loss"].item()

    frames = list(map(their_frame, pipe[1].keys))
    truths = [InstanceData(bboxes_3d=boxes, labels_3d=torch.tensor(labels)) for _, boxes, labels in frames]
    points = [torch.from_numpy(frame[0]) for frame in frames]
    theirs = loss({"inputs": {"points": points}, "data_samples": [Det3DDataSample(gt_instances_3d=t) for t in truths]})
    results["loss"] = theirs, loss(ss.interop.to_mmdet3d(pipe[1]))
    model.data_preprocessor = BaseDataPreprocessor()
    results["loss on our voxels"] = theirs, loss(list(pipe.map(ss.interop.to_mmdet3d).loader(1, device="cpu"))[1])


compare_frames()
compare_cameras_and_point_labels()
score_the_truth()
compare_losses()
(ROOT / "results.json").write_text(json.dumps(results, default=np.ndarray.tolist))

"""mmdetection3d's inputs."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from streamseg._arguments import flag, integer
from streamseg._structures.batch import Batch
from streamseg.interop._batches import require_batch
from streamseg.interop._openmmlab import data_elements


def to_mmdet3d(batch: Batch, *, ignore_index: int | None = None, plain: bool | None = None) -> dict[str, Any]:
    """`inputs` and `data_samples` as mmdetection3d's preprocessor gives them, for `model(**result, mode="loss")`.

    `inputs` has `points`, a list, and perhaps `imgs` and `voxels`: a dict of `voxels`, `coors`, `num_points` and
    `voxel_centers`. In dynamic mode that has just each point, and its `coors`, with −1 outside the range.
    Each sample's `metainfo` has one more key, `is_filler`.

    Args:
        ignore_index: What unlabelled points hold there. If the batch ignores 0 and this is not 0, the classes move
            down to begin at 0. SemanticKITTI's is 19, which is the default on a batch that a pipe has yielded. In
            a `map`, or for another source that ignores 0, it must be given.
        plain: Give each sample as a dict of tensors, and not as a `Det3DDataSample`. By default it does so only if
            mmdetection3d is not installed.
    """
    require_batch(batch, "to_mmdet3d")
    points = batch.points
    inputs: dict[str, Any] = {"points": points.split()}
    if hasattr(batch, "images"):
        inputs["imgs"] = batch.images.tensors
    if (voxels := getattr(batch, "voxels", None)) is not None and voxels.is_dynamic:
        coors = torch.cat([voxels.coords, voxels.coords.new_full((1, 4), -1)])[voxels.point_voxels]
        coors[:, 0] = torch.repeat_interleave(points.offsets.diff())
        inputs["voxels"] = {"voxels": points.features, "coors": coors}
    elif voxels is not None:
        inputs["voxels"] = {"voxels": voxels.features, "coors": voxels.coords, "num_points": voxels.counts}
        inputs["voxels"]["voxel_centers"] = voxels.centers()
    samples: list[dict[str, Any]] = [
        {"metainfo": {"sample_idx": meta.key, "lidar_path": meta.path, "is_filler": is_filler}}
        for meta, is_filler in zip(batch.meta, batch.is_filler.tolist(), strict=True)
    ]
    for sample, instances in zip(samples, getattr(batch, "instances3d", ()), strict=False):
        sample["gt_instances_3d"] = {"bboxes_3d": instances.boxes, "labels_3d": instances.labels}
    for sample, matrix in zip(samples, getattr(batch, "lidar_to_image", ()), strict=False):
        sample["metainfo"]["lidar2img"] = torch.cat([matrix, matrix.new_tensor([[0, 0, 0, 1]])])
    if "lidar_to_cameras" in (extras := getattr(batch, "extras", {})):
        inputs["imgs"] = extras["cameras"]
        for sample, *matrices in zip(samples, extras["lidar_to_cameras"], extras["camera_intrinsics"], strict=True):
            sample["metainfo"] |= _camera_matrices(*matrices)
    labels = None if points.labels is None else _their_labels(batch, points.labels, ignore_index)
    for name, values in (("pts_semantic_mask", labels), ("pts_instance_mask", points.instance_ids)):
        for sample, own in zip(samples, [] if values is None else points.split(values), strict=False):
            sample.setdefault("gt_pts_seg", {})[name] = own
    is_plain = find_spec("mmdet3d") is None if plain is None else flag("plain", plain)
    return {"inputs": inputs, "data_samples": samples if is_plain else list(map(_data_sample, samples))}


def _camera_matrices(lidar_to_cameras: Tensor, intrinsics: Tensor) -> dict[str, Tensor]:
    """(cameras, 4, 4) each."""
    square = torch.nn.functional.pad(intrinsics, (0, 1, 0, 1))
    square[:, 3, 3] = 1
    matrices = {"lidar2cam": lidar_to_cameras, "cam2img": square, "lidar2img": square @ lidar_to_cameras}
    return {name: matrix.float() for name, matrix in matrices.items()}


def _data_sample(plain: dict[str, Any]) -> Any:
    theirs = import_module("mmdet3d.structures")
    metainfo = {name: v.numpy(force=True) if isinstance(v, Tensor) else v for name, v in plain["metainfo"].items()}
    kinds = {"box_type_3d": theirs.LiDARInstance3DBoxes, "box_mode_3d": theirs.Box3DMode.LIDAR}
    sample, empty = theirs.Det3DDataSample(metainfo=metainfo | kinds), data_elements().InstanceData
    sample.gt_instances_3d, sample.gt_instances = empty(), empty()
    sample.gt_pts_seg = theirs.PointData(**plain.get("gt_pts_seg", {}))
    if found := plain.get("gt_instances_3d"):
        sample.gt_instances_3d.bboxes_3d = theirs.LiDARInstance3DBoxes(found["bboxes_3d"], found["bboxes_3d"].shape[1])
        sample.gt_instances_3d.labels_3d = found["labels_3d"]
    return sample


def _their_labels(batch: Batch, labels: Tensor, given: int | None) -> Tensor:
    own, renumbered = batch.points.ignore_index, batch.classes.category_ids
    if given is None and own == 0 and renumbered is None:
        raise ValueError(
            "the batch's unlabelled points are 0, which is a class in mmdetection3d; give to_mmdet3d your config's "
            "ignore_index=, which is 19 for SemanticKITTI"
        )
    default = len(renumbered) - 1 if own == 0 and renumbered else own
    wanted = default if given is None else integer("ignore_index", given)
    if wanted == own:
        return labels
    is_ignored, theirs = labels == own, labels - 1 if own == 0 else labels
    if ((theirs == wanted) & ~is_ignored).any():
        raise ValueError(f"ignore_index={wanted} is one of the batch's classes; give a value that is none")
    return theirs.masked_fill(is_ignored, wanted)

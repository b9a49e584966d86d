"""Ultralytics' batches."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from streamseg._arguments import flag, integer, option
from streamseg._fields.instances import Instances
from streamseg._structures.batch import Batch
from streamseg._structures.meta import Meta
from streamseg.interop._batches import require_batch

_TASK_FIELDS = {"detect": "boxes", "segment": "masks", "pose": "keypoints", "obb": "rotated_boxes"}


def to_ultralytics(
    batch: Batch, *, task: str | None = None, mask_ratio: int = 4, overlap_mask: bool = True
) -> dict[str, Any]:
    """What Ultralytics' loader yields: `img` as uint8, and a row for each of the whole batch's n objects.

    Rows have `batch_idx` (n,), `cls` (n, 1) and `bboxes` (n, 4) as (cx, cy, w, h) over the batch's size, all float32.
    Its models number classes from 0: see `contiguous_ids`. Its validators also read `im_file`, `ori_shape`,
    `resized_shape` and `ratio_pad`, which is None for a sample that is more than resized and padded. One more key,
    `is_filler`, is (B,) bool.

    Args:
        task: "segment" adds `masks` and `sem_masks`, "pose" adds `keypoints` over the batch's size, and "obb" makes
            `bboxes` (n, 5), with the angle of the longer side. "detect" does none of these. By default it is the one
            that the objects' fields are for.
        mask_ratio: Masks are smaller than the images by this factor.
        overlap_mask: One map for each image, in which k marks its k-th row. Rows are then sorted by falling area, and
            smaller objects lie on top. With False there is a mask for each object. Give your model's setting.
    """
    require_batch(batch, "to_ultralytics")
    images, task = batch.images.tensors, _chosen_task(batch.instances[0], task)
    if images.dtype != torch.uint8:
        raise ValueError(
            f"Ultralytics divides 8-bit images by 255 itself, but these are {images.dtype}; leave out normalize"
        )
    names = {"boxes", "labels", _TASK_FIELDS[task]}
    objects = [{name: getattr(instances, name) for name in names} for instances in batch.instances]
    result: dict[str, Any] = {"img": images}
    if task == "segment":
        result |= _mask_targets(objects, integer("mask_ratio", mask_ratio, 1), flag("overlap_mask", overlap_mask))
    rows = {name: torch.cat([own[name] for own in objects]) for name in names - {"masks"}}
    boxes, size = rows["boxes"], rows["boxes"].new_tensor(images.shape[:1:-1])
    if task == "obb":
        result["bboxes"] = _longer_side_first(rows["rotated_boxes"], size)
    else:
        result["bboxes"] = torch.cat(
            [(boxes[:, :2] + boxes[:, 2:]) / 2 / size, (boxes[:, 2:] - boxes[:, :2]) / size], 1
        )
    if task == "pose":
        result["keypoints"] = torch.cat([rows["keypoints"][..., :2] / size, rows["keypoints"][..., 2:]], 2)
    counts = rows["labels"].new_tensor([len(own["labels"]) for own in objects])
    return result | {
        "batch_idx": torch.repeat_interleave(counts).float(),
        "cls": rows["labels"].float()[:, None],
        "im_file": [history.identity.path or history.identity.key for history in batch.histories],
        "ori_shape": [history.geometry and history.geometry.original for history in batch.histories],
        "resized_shape": [tuple(images.shape[2:])] * len(batch),
        "ratio_pad": [
            _ratio_pad(history.meta()) if history.geometry and history.geometry.is_restorable else None
            for history in batch.histories
        ],
        "is_filler": batch.is_filler,
    }


def _chosen_task(instances: Instances, task: str | None) -> str:
    if task is not None:
        return option("task", task, _TASK_FIELDS)
    fitting = [name for name, field in _TASK_FIELDS.items() if field in instances.fields]
    if len(fitting) > 2:
        raise ValueError(f"these objects serve the tasks {fitting}; choose one with task=")
    return fitting[-1]


def _ratio_pad(meta: Meta) -> tuple[tuple[float, float], tuple[float, float]] | None:
    """The gains along y and x, and the padding at the left and the top."""
    if meta.matrix is None:
        return None
    (a, b, left), (d, e, top) = meta.matrix
    return ((e, a), (left, top)) if b == d == 0 and min(a, e) > 0 else None


def _longer_side_first(rotated: Tensor, size: Tensor) -> Tensor:
    """The angle runs from −π/4 up to 3π/4."""
    sides = rotated[:, 2:4].sort(1, descending=True).values
    angles = rotated[:, 4:] + (rotated[:, 2:3] < rotated[:, 3:4]) * (math.pi / 2)
    return torch.cat([rotated[:, :2] / size, sides / size, (angles + math.pi / 4) % math.pi - math.pi / 4], 1)


def _mask_targets(objects: list[dict[str, Tensor]], ratio: int, overlap: bool) -> dict[str, Tensor]:
    """With `overlap`, it also reorders each image's rows in `objects`."""
    import cv2  # slow to import

    device, (height, width) = objects[0]["masks"].device, (side // ratio for side in objects[0]["masks"].shape[1:])
    if not height or not width:
        raise ValueError(f"mask_ratio={ratio} leaves nothing of masks of {tuple(objects[0]['masks'].shape[1:])}")
    most = max(len(own["labels"]) for own in objects)
    numbers, classes, each = np.zeros((len(objects), height, width), np.uint8 if most < 256 else np.int32), [], []
    for own, own_numbers in zip(objects, numbers, strict=True):
        masks = [cv2.resize(mask, (width, height)) for mask in own.pop("masks").numpy(force=True).view(np.uint8)]
        order = sorted(range(len(masks)), key=lambda row: -np.count_nonzero(masks[row]))
        for number, row in enumerate(order, 1):
            np.copyto(own_numbers, number, where=masks[row].view(np.bool_))
        classes.append(np.array([0, *own["labels"][order].tolist()], np.float32).take(own_numbers))
        own.update({name: values[order] for name, values in own.items()} if overlap else {})
        each += masks
    targets = numbers if overlap else np.array(each, np.uint8).reshape(-1, height, width)
    return {"masks": torch.from_numpy(targets).to(device), "sem_masks": torch.from_numpy(np.stack(classes)).to(device)}

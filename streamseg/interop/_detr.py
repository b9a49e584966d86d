"""DETR's targets."""

import torch
from torch import Tensor

from streamseg._fields.nested_tensor import NestedTensor
from streamseg._formats.coco_records import plain_id
from streamseg._rendering.geometry import Geometry
from streamseg._structures.batch import Batch
from streamseg._structures.restore import BoxFrame, frame_of
from streamseg.interop._batches import require_batch


def to_detr(batch: Batch) -> tuple[NestedTensor, list[dict[str, Tensor]]]:
    """What DETR's and DINO's loaders yield: the images, whose mask is true on padding, and a target for each.

    A target has `boxes` as (cx, cy, w, h) over the **unpadded** size, `labels`, `image_id`, `area`, `iscrowd`,
    `orig_size`, `size` and `is_filler`; also `masks`, and `keypoints` in pixels, if the source reads them.
    An image id that is no number becomes −1, as do those of joined pipes; `to_coco_results` names such images.

    DETR's loss pads the masks to the largest, and stretches a prediction for the whole batch over that. So they are
    unpadded only if that puts them back in place; after `stride=` or `pad`, they have the batch's size.
    """
    require_batch(batch, "to_detr")
    return batch.images, detr_targets(batch, "image")


def image_numbers(batch: Batch) -> list[int]:
    """Each sample's image id; −1 where results name it by text."""
    identities = (history.identity for history in batch.histories)
    ids = [-1 if own.image_id is None or own.parts else plain_id(own.image_id) for own in identities]
    return [number if isinstance(number, int) else -1 for number in ids]


def detr_targets(batch: Batch, frame: BoxFrame) -> list[dict[str, Tensor]]:
    frames = [frame_of(history.geometry or Geometry.of((0, 0)), frame) for history in batch.histories]
    tops, lefts, bottoms, rights = zip(*frames, strict=True)
    targets, extent = [], (max(tops), max(lefts), max(bottoms), max(rights))
    for i, (instances, meta, number) in enumerate(zip(batch.instances, batch.meta, image_numbers(batch), strict=True)):
        top, left, bottom, right = frames[i]
        boxes, labels = instances.boxes, instances.labels
        corner, size = boxes.new_tensor([left, top]), boxes.new_tensor([right - left, bottom - top])
        sides = boxes[:, 2:] - boxes[:, :2]
        target = {
            "boxes": torch.cat([((boxes[:, :2] + boxes[:, 2:]) / 2 - corner) / size, sides / size], 1),
            "labels": labels,
            "image_id": labels.new_tensor([number]),
            "area": getattr(instances, "areas", sides.prod(1)),
            "iscrowd": getattr(instances, "is_crowd", torch.zeros_like(labels)).long(),
            "orig_size": labels.new_tensor(meta.ori_shape),
            "size": labels.new_tensor([bottom - top, right - left]),
            "is_filler": batch.is_filler[i : i + 1],
        }
        if "masks" in instances.fields:
            masks = instances.masks
            target["masks"] = masks[:, :bottom, :right] if extent == (0, 0, *masks.shape[1:]) else masks
        if "keypoints" in instances.fields:
            points = instances.keypoints
            target["keypoints"] = torch.cat([points[..., :2] - corner, points[..., 2:]], -1) * (points[..., 2:] > 0)
        targets.append(target)
    return targets

"""The arguments of torchvision's detection models."""

from typing import Any

import torch
from torch import Tensor

from streamseg._arguments import flag, integer
from streamseg._fields.instances import Instances
from streamseg._structures.batch import Batch
from streamseg.interop._batches import own_shapes, require_batch


def to_torchvision(
    batch: Batch, *, label_offset: int | None = None, normalized: bool = False
) -> tuple[list[Tensor], list[dict[str, Any]]]:
    """`images` and `targets` for torchvision's detection models, which normalise and pad by themselves.

    Each image is (C, H, W) from 0 to 1, without the batch's padding. Each target has `image_id` and `is_filler`.
    If the batch has objects, it also has xyxy `boxes`, `labels`, `area` and `iscrowd`, and perhaps uint8 `masks` and
    `keypoints`. Predicted boxes are in the batch's pixels, as `restore_boxes` takes them.

    Args:
        label_offset: What to add to each label. The R-CNNs and SSD take 0 as the background, so give 1 if your
            classes start at 0. By default nothing is added, and an object of class 0 is refused.
        normalized: Accept normalised images, for a model that was built with `image_mean` 0 and `image_std` 1.
    """
    require_batch(batch, "to_torchvision")
    offset = 0 if label_offset is None else integer("label_offset", label_offset)
    pixels, shapes = _from_0_to_1(batch, flag("normalized", normalized)), own_shapes(batch)
    targets = []
    for row, (history, shape) in enumerate(zip(batch.histories, shapes, strict=True)):
        target = {"image_id": history.identity.result_id, "is_filler": batch.is_filler[row]}
        if hasattr(batch, "instances"):
            if label_offset is None and (batch.instances[row].labels == 0).any():
                raise ValueError(
                    f"{batch.keys[row]!r} has an object of class 0, which most of torchvision's models take as "
                    "background; give label_offset=1 and the model one more class, or label_offset=0 for RetinaNet "
                    "and FCOS"
                )
            target |= _objects(batch.instances[row], offset, *shape)
        targets.append(target)
    return [image[:, :height, :width] for image, (height, width) in zip(pixels, shapes, strict=True)], targets


def _from_0_to_1(batch: Batch, normalized: bool) -> Tensor:
    pixels, meta = batch.images.tensors, batch.meta[0]
    if meta.mean is not None and any(meta.mean) and not normalized:
        raise ValueError(
            "torchvision's detection models would normalise these images a second time; leave out normalize(), "
            "or build the model with image_mean 0 and image_std 1 and give normalized=True"
        )
    return pixels if pixels.is_floating_point() else pixels.float().div_(torch.iinfo(pixels.dtype).max)


def _objects(objects: Instances, offset: int, height: int, width: int) -> dict[str, Tensor]:
    boxes, labels = objects.boxes, objects.labels
    target = {
        "boxes": boxes,
        "labels": labels + offset,
        "area": getattr(objects, "areas", (boxes[:, 2:] - boxes[:, :2]).prod(1)),
        "iscrowd": getattr(objects, "is_crowd", torch.zeros_like(labels)).long(),
    }
    if "masks" in objects.fields:
        target["masks"] = objects.masks[:, :height, :width].view(torch.uint8)
    if "keypoints" in objects.fields:
        target["keypoints"] = objects.keypoints
    return target

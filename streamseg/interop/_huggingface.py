"""The arguments of Hugging Face's vision models."""

from typing import Any, Literal, get_args

from streamseg._arguments import option
from streamseg._structures.batch import Batch
from streamseg._structures.batch_restoring import BoxFrame
from streamseg.interop._detr import detr_targets

Task = Literal["detection", "instance", "panoptic", "semantic", "semantic_masks"]


def to_huggingface(batch: Batch, task: Task, *, relative_to: BoxFrame = "batch") -> dict[str, Any]:
    """Keyword arguments for `model(**...)`. `pixel_mask` is int64 and **1 on real pixels**.

    A batch without targets gives the pixels alone.

    Args:
        task: "detection" (DETR) gives `labels` with `class_labels` and (cx, cy, w, h) `boxes`.
            "instance" and "panoptic" (Mask2Former) give float `mask_labels` and `class_labels`; "instance"
            leaves out stuff. "semantic_masks" gives those from a label map, one mask for each class in it.
            "semantic" (SegFormer) gives the label map as `labels`, and no `pixel_mask`.
        relative_to: What boxes are fractions of. "batch" is the padded size, as Hugging Face's processor has
            it. "image" is the unpadded size, which DETR's published weights were trained on.
    """
    option("task", task, get_args(Task))
    option("relative_to", relative_to, get_args(BoxFrame))
    pixels, padding = batch.images.decompose()
    inputs: dict[str, Any] = {"pixel_values": pixels} | (
        {} if task == "semantic" else {"pixel_mask": (~padding).long()}
    )
    if not hasattr(batch, "semantic") and not hasattr(batch, "instances"):
        return inputs
    if task == "semantic":
        return inputs | {"labels": batch.semantic}
    if task == "detection":
        targets = detr_targets(batch, relative_to)
        for target in targets:
            target["class_labels"] = target.pop("labels")
        return inputs | {"labels": targets}
    if task == "semantic_masks":
        classes = [ids[ids != batch.ignore_index].unique() for ids in batch.semantic]
        masks = [ids == present[:, None, None] for ids, present in zip(batch.semantic, classes, strict=True)]
    else:
        objects = [
            one[one.is_thing] if task == "instance" and "is_thing" in one.fields else one for one in batch.instances
        ]
        classes, masks = [one.labels for one in objects], [one.masks for one in objects]
    return inputs | {"mask_labels": [mask.float() for mask in masks], "class_labels": classes}

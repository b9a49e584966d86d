"""The arguments of Hugging Face's vision models."""

from collections.abc import Callable
from typing import Any, Literal, get_args

from torch import Tensor

from streamseg._arguments import integer, option
from streamseg._structures.batch import Batch
from streamseg._structures.restore import BoxFrame
from streamseg._structures.tree import map_tensors
from streamseg.interop._batches import require_batch
from streamseg.interop._detr import detr_targets

Task = Literal["detection", "instance", "panoptic", "semantic", "semantic_masks"]
_THEIR_IGNORE_INDEX = 255


class ModelInputs(dict[str, Any]):
    """`is_filler` is an attribute and no key, since a model may refuse a keyword that it does not know."""

    is_filler: Tensor

    def map_tensors(self, convert: Callable[[Any], Any], also: str | None = None) -> "ModelInputs":
        moved = ModelInputs(map_tensors(dict(self), convert, also))
        vars(moved).update(map_tensors(vars(self), convert, also))
        return moved


def to_huggingface(
    batch: Batch, task: Task, *, relative_to: BoxFrame = "batch", ignore_index: int | None = None
) -> ModelInputs:
    """Keyword arguments for `model(**...)`. `pixel_mask` is int64 and **1 on real pixels**.

    A batch without targets gives the pixels alone. The result is a dict with the attribute `is_filler`, (B,) bool.

    Args:
        task: "detection" (DETR) gives `labels` with `class_labels`, (cx, cy, w, h) `boxes` and `is_filler`.
            "instance" and "panoptic" (Mask2Former) give float `mask_labels` and `class_labels`; "instance"
            leaves out stuff. "semantic_masks" gives those from a label map, one mask for each class in it.
            "semantic" (SegFormer) gives the label map as `labels`, and no `pixel_mask`.
        relative_to: What boxes are fractions of. "batch" is the padded size, as Hugging Face's processor has
            it. "image" is the unpadded size, which DETR's published weights were trained on.
        ignore_index: For "semantic", what ignored pixels hold: the config's `semantic_loss_ignore_index`. By default
            it is 255, as there, or the batch's if that is higher.
    """
    require_batch(batch, "to_huggingface")
    option("task", task, get_args(Task))
    option("relative_to", relative_to, get_args(BoxFrame))
    if ignore_index is not None and task != "semantic":
        raise ValueError(f"ignore_index is for task='semantic'; {task!r} gives no label map")
    inputs = ModelInputs(_arguments(batch, task, relative_to, ignore_index))
    inputs.is_filler = batch.is_filler
    return inputs


def _arguments(batch: Batch, task: Task, relative_to: BoxFrame, ignore_index: int | None) -> dict[str, Any]:
    pixels, padding = batch.images.decompose()
    inputs: dict[str, Any] = {"pixel_values": pixels} | (
        {} if task == "semantic" else {"pixel_mask": (~padding).long()}
    )
    if not hasattr(batch, "semantic") and not hasattr(batch, "instances"):
        return inputs
    if task == "semantic":
        return inputs | {"labels": _label_map(batch, ignore_index)}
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


def _label_map(batch: Batch, given: int | None) -> Tensor:
    wanted = max(batch.ignore_index, _THEIR_IGNORE_INDEX) if given is None else integer("ignore_index", given)
    if wanted == batch.ignore_index:
        return batch.semantic
    if (batch.semantic == wanted).any():
        raise ValueError(
            f"the model would ignore {wanted}, which is a class here; give ignore_index={batch.ignore_index}, "
            "and that value to the config's semantic_loss_ignore_index"
        )
    return batch.semantic.masked_fill(batch.semantic == batch.ignore_index, wanted)

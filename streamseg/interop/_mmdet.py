"""mmdetection's batches."""

from typing import Any

import torch
from torch import Tensor

from streamseg._arguments import flag
from streamseg._fields.instances import Instances
from streamseg._structures.batch import Batch
from streamseg._structures.meta import History, Meta
from streamseg.interop._batches import own_shapes, require_batch
from streamseg.interop._openmmlab import data_elements, pixels_of, plain_meta


def to_mmdet(batch: Batch, *, test: bool | None = None) -> dict[str, Any]:
    """What PackDetInputs and mmdetection 3's loader give. It needs mmengine.

    `inputs` is a list of (3, H, W) without the batch's padding: BGR until they are normalised, and then RGB. Each of
    `data_samples` has `gt_instances`, with xyxy `bboxes`, `labels` and perhaps `masks`. Crowds and difficult objects
    are in `ignored_instances`, and stuff only in `gt_sem_seg`. A batch with views gives lists of views.
    Its models expect classes from 0: see `contiguous_ids`.

    Args:
        test: Give the form for scoring: boxes in the original's pixels, also as `instances` for CocoMetric, and no
            masks or label map. By default it is true for a batch that has views or has no `instances`.
    """
    require_batch(batch, "to_mmdet")
    is_test = not hasattr(batch, "instances") or hasattr(batch, "views") if test is None else flag("test", test)
    if not hasattr(batch, "views"):
        return _packed(batch, is_test)
    packed = [_packed(view, is_test) for view in batch.views]
    return {key: [view[key] for view in packed] for key in packed[0]}


def _packed(batch: Batch, is_test: bool) -> dict[str, Any]:
    elements, pixels, shapes = data_elements(), pixels_of(batch), own_shapes(batch)
    samples = [
        elements.det_sample_class()(metainfo=_metainfo(history, is_test) | {"img_shape": shape, "is_filler": is_filler})
        for history, shape, is_filler in zip(batch.histories, shapes, batch.is_filler.tolist(), strict=True)
    ]
    if hasattr(batch, "instances"):
        boxes = [objects.boxes for objects in batch.instances]
        boxes = batch.restore_boxes(boxes) if is_test else boxes
        for sample, objects, own in zip(samples, batch.instances, boxes, strict=True):
            _add_objects(sample, objects, own, is_test)
    if hasattr(batch, "semantic") and not is_test:
        for sample, ids, (height, width) in zip(samples, batch.semantic, shapes, strict=True):
            ignored = {"ignore_index": batch.ignore_index}
            sample.gt_sem_seg = elements.PixelData(sem_seg=ids[None, :height, :width].contiguous(), metainfo=ignored)
    inputs = [image[:, :height, :width].contiguous() for image, (height, width) in zip(pixels, shapes, strict=True)]
    return {"inputs": inputs, "data_samples": samples}


def _metainfo(history: History, is_test: bool) -> dict[str, Any]:
    metainfo = plain_meta(meta := history.meta()) | {"img_id": history.identity.result_id}
    if not _is_only_scaled(meta):
        if is_test:
            raise ValueError(
                f"mmdetection takes predictions back by their scale alone, but {meta.key!r} was also shifted or "
                "turned; for scoring, only resize, and pad on the right and at the bottom"
            )
        del metainfo["scale_factor"]  # so that a model refuses to predict, where it would misplace its boxes
    return metainfo


def _is_only_scaled(meta: Meta) -> bool:
    """Apart from flips, which DetTTAModel undoes."""
    if meta.matrix is None:
        return False
    (a, b, c), (d, e, f) = meta.matrix
    height, width = meta.ori_shape
    return max(map(abs, (b, d, min(c, c + a * width), min(f, f + e * height)))) < 1e-6


def _add_objects(sample: Any, objects: Instances, boxes: Tensor, is_test: bool) -> None:
    elements, none = data_elements(), torch.zeros_like(objects.labels, dtype=torch.bool)
    is_ignored = getattr(objects, "is_crowd", none).bool() | getattr(objects, "is_difficult", none).bool()
    is_thing = getattr(objects, "is_thing", ~none).bool()
    for name, chosen in (("gt_instances", is_thing & ~is_ignored), ("ignored_instances", is_thing & is_ignored)):
        group = elements.InstanceData(bboxes=boxes[chosen], labels=objects.labels[chosen])
        if "masks" in objects.fields and not is_test:
            height, width = sample.img_shape
            masks = objects.masks[:, :height, :width][chosen]
            group.masks = elements.bitmap_masks(masks.view(torch.uint8).numpy(force=True))
        setattr(sample, name, group)
    if is_test:
        rows = zip(*(column[is_thing].tolist() for column in (boxes, objects.labels, is_ignored.int())), strict=True)
        records = [{"bbox": box, "bbox_label": label, "ignore_flag": ignored} for box, label, ignored in rows]
        sample.set_metainfo({"instances": records})

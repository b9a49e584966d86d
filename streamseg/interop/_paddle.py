"""PaddleDetection's batches."""

from typing import Any, Literal

import numpy as np
from torch import Tensor

from streamseg._arguments import flag, integer, option
from streamseg._fields.instances import Instances, with_tensors
from streamseg._structures.batch import Batch
from streamseg._typing import Array
from streamseg.interop._batches import require_batch
from streamseg.interop._detr import detr_targets, image_numbers
from streamseg.writers._outlines import outlines

# Our field: Paddle's key, its type, and whether it is a column.
_TARGETS = {
    "boxes": ("gt_bbox", np.float32, False),
    "labels": ("gt_class", np.int32, True),
    "is_crowd": ("is_crowd", np.int32, True),
    "is_difficult": ("difficult", np.int32, True),
    "masks": ("gt_segm", np.uint8, False),
    "keypoints": ("gt_joints", np.float32, False),
    "is_valid": ("pad_gt_mask", np.float32, True),
}


def to_paddle(
    batch: Batch,
    *,
    pad_gt: bool = False,
    minimum_gtnum: int = 0,
    boxes: Literal["xyxy", "cxcywh"] = "xyxy",
    gt_poly: bool = False,
) -> Any:
    """NumPy arrays under the keys of PadBatch and PadMaskBatch; for a batch of views, a list of such dicts.

    `pad_mask` is **1 on real pixels**, and `scale_factor` is (y, x). As in Paddle, `semantic` is float32 and padded
    with **0**. Paddle's models expect classes from 0: see `contiguous_ids`. One more key, `is_filler`, is (B, 1) bool.

    Args:
        pad_gt: Stack the targets as PadGT does, with `pad_gt_mask`, for PP-YOLOE+. Otherwise each is a list.
        minimum_gtnum: With `pad_gt`, the fewest rows.
        boxes: `gt_bbox` is "xyxy" in pixels, or "cxcywh" over the unpadded size. RT-DETR needs the second, as does
            every model whose reader has NormalizeBox and BboxXYXY2XYWH.
        gt_poly: Give masks as `gt_poly` in place of `gt_segm`, for Mask R-CNN: lists by image, object and part, of
            x, y in pixels. They are the masks' exact outlines.
    """
    require_batch(batch, "to_paddle")
    flag("pad_gt", pad_gt)
    integer("minimum_gtnum", minimum_gtnum, 0)
    option("boxes", boxes, ("xyxy", "cxcywh"))
    flag("gt_poly", gt_poly)
    if hasattr(batch, "views"):
        return [
            to_paddle(view, pad_gt=pad_gt, minimum_gtnum=minimum_gtnum, boxes=boxes, gt_poly=gt_poly)
            for view in batch.views
        ]
    pixels, padding = batch.images.decompose()
    result: dict[str, Any] = {
        "image": _array(pixels.float(), np.float32),
        "pad_mask": _array(~padding, np.float32),
        "im_id": np.array(image_numbers(batch), np.int64)[:, None],
        "is_filler": _array(batch.is_filler[:, None], np.bool_),
        "im_shape": np.array([meta.img_shape for meta in batch.meta], np.float32),
        "scale_factor": np.array([(meta.scale_y, meta.scale_x) for meta in batch.meta], np.float32),
    }
    if hasattr(batch, "semantic"):
        result["semantic"] = _array(batch.semantic.masked_fill(padding, 0)[:, None], np.float32)
    if hasattr(batch, "instances"):
        if boxes == "cxcywh":
            pairs = zip(batch.instances, detr_targets(batch, "image"), strict=True)
            batch = batch.replace(instances=[_with_boxes(objects, target["boxes"]) for objects, target in pairs])
        if gt_poly:
            result["gt_poly"] = [list(map(_rings, _array(own.masks, np.uint8))) for own in batch.instances]
        groups = [batch.pad_instances(max(minimum_gtnum, *map(len, batch.instances)))] if pad_gt else batch.instances
        for name in (_TARGETS.keys() & set(groups[0].fields)) - ({"masks"} if gt_poly else set()):
            key, dtype, is_column = _TARGETS[name]
            arrays = [_array(getattr(group, name), dtype)[(..., None) if is_column else ...] for group in groups]
            result[key] = arrays[0] if pad_gt else arrays
    return dict(sorted(result.items()))


def _rings(mask: Array) -> list[list[float]]:
    """pycocotools refuses an object without a ring."""
    return [ring.ravel().astype(float).tolist() for ring in outlines(mask)] or [[0.0] * 6]


def _with_boxes(objects: Instances, boxes: Tensor) -> Instances:
    """Unlike `replace`, this does not take them for corners."""
    return with_tensors(objects, lambda column: boxes if column is objects.boxes else column)


def _array(tensor: Tensor, dtype: Any) -> Array:
    return tensor.numpy(force=True).astype(dtype, copy=False)

"""Batches and predictions in other libraries' forms. None of those libraries needs to be installed."""

from streamseg.interop._coco import to_coco_panoptic, to_coco_results
from streamseg.interop._detr import to_detr
from streamseg.interop._huggingface import to_huggingface
from streamseg.interop._lidar import to_kitti_results, to_mmdet3d
from streamseg.interop._paddle import to_paddle

__all__ = [
    "to_coco_panoptic",
    "to_coco_results",
    "to_detr",
    "to_huggingface",
    "to_kitti_results",
    "to_mmdet3d",
    "to_paddle",
]

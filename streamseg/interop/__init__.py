"""Other libraries' configs, transforms, batches and predictions. None of them is imported until it is needed."""

from typing import TYPE_CHECKING

from streamseg._lazy import deferred_exports

if TYPE_CHECKING:
    from streamseg.interop._albumentations import from_albumentations
    from streamseg.interop._coco import to_coco_panoptic, to_coco_results, to_coco_truth
    from streamseg.interop._detr import to_detr
    from streamseg.interop._huggingface import to_huggingface
    from streamseg.interop._huggingface_trainer import TrainerMixin
    from streamseg.interop._kitti import to_kitti_results
    from streamseg.interop._mmdet import to_mmdet
    from streamseg.interop._mmdet3d import to_mmdet3d
    from streamseg.interop._mmseg import to_mmseg
    from streamseg.interop._mmseg_datasets import from_mmseg
    from streamseg.interop._mmselfsup import to_mmselfsup
    from streamseg.interop._openpcdet import to_openpcdet
    from streamseg.interop._paddle import to_paddle
    from streamseg.interop._pointcept import to_pointcept
    from streamseg.interop._torchvision import from_torchvision
    from streamseg.interop._torchvision_detection import to_torchvision
    from streamseg.interop._ultralytics import to_ultralytics
else:
    __getattr__, __dir__ = deferred_exports(__name__)

__all__ = [
    "TrainerMixin",
    "from_albumentations",
    "from_mmseg",
    "from_torchvision",
    "to_coco_panoptic",
    "to_coco_results",
    "to_coco_truth",
    "to_detr",
    "to_huggingface",
    "to_kitti_results",
    "to_mmdet",
    "to_mmdet3d",
    "to_mmseg",
    "to_mmselfsup",
    "to_openpcdet",
    "to_paddle",
    "to_pointcept",
    "to_torchvision",
    "to_ultralytics",
]

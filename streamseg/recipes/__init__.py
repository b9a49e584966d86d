"""Published augmentation pipelines, with their references' numbers and rounding rules.

Each takes a source pipe, decoded or not, and returns an unbatched pipe. None shuffles or shards.
"""

from typing import TYPE_CHECKING

from streamseg._lazy import deferred_exports

if TYPE_CHECKING:
    from streamseg.recipes._classification import imagenet_test, imagenet_train
    from streamseg.recipes._detection import copy_paste_train, detr_test, detr_train, rtdetr_test, rtdetr_train
    from streamseg.recipes._lidar import (
        centerpoint_test,
        centerpoint_train,
        pointpillars_test,
        pointpillars_train,
        second_test,
        second_train,
    )
    from streamseg.recipes._nuscenes import nuscenes_test, nuscenes_train
    from streamseg.recipes._rooms import s3dis_test, s3dis_train, scannet_test, scannet_train
    from streamseg.recipes._segmentation import (
        ade20k_test,
        ade20k_train,
        cityscapes_test,
        cityscapes_train,
        voc_test,
        voc_train,
    )
    from streamseg.recipes._self_supervised import (
        beit,
        byol,
        dino,
        dinov2,
        mae,
        moco_v2,
        relative_location,
        rotation,
        simclr,
        simmim,
    )
    from streamseg.recipes._yolo import yolo_test, yolo_train
else:
    __getattr__, __dir__ = deferred_exports(__name__)

__all__ = [
    "ade20k_test",
    "ade20k_train",
    "beit",
    "byol",
    "centerpoint_test",
    "centerpoint_train",
    "cityscapes_test",
    "cityscapes_train",
    "copy_paste_train",
    "detr_test",
    "detr_train",
    "dino",
    "dinov2",
    "imagenet_test",
    "imagenet_train",
    "mae",
    "moco_v2",
    "nuscenes_test",
    "nuscenes_train",
    "pointpillars_test",
    "pointpillars_train",
    "relative_location",
    "rotation",
    "rtdetr_test",
    "rtdetr_train",
    "s3dis_test",
    "s3dis_train",
    "scannet_test",
    "scannet_train",
    "second_test",
    "second_train",
    "simclr",
    "simmim",
    "voc_test",
    "voc_train",
    "yolo_test",
    "yolo_train",
]

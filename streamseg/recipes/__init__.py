"""Published augmentation pipelines, with their references' numbers and rounding rules.

Each takes a source pipe, decoded or not, and returns an unbatched pipe. None shuffles or shards.
"""

from streamseg.recipes._detection import detr_test, detr_train
from streamseg.recipes._lidar import (
    centerpoint_test,
    centerpoint_train,
    pointpillars_test,
    pointpillars_train,
    second_test,
    second_train,
)
from streamseg.recipes._segmentation import (
    ade20k_test,
    ade20k_train,
    cityscapes_test,
    cityscapes_train,
    voc_test,
    voc_train,
)
from streamseg.recipes._self_supervised import beit, byol, dino, moco_v2, relative_location, rotation, simclr, simmim

__all__ = [
    "ade20k_test",
    "ade20k_train",
    "beit",
    "byol",
    "centerpoint_test",
    "centerpoint_train",
    "cityscapes_test",
    "cityscapes_train",
    "detr_test",
    "detr_train",
    "dino",
    "moco_v2",
    "pointpillars_test",
    "pointpillars_train",
    "relative_location",
    "rotation",
    "second_test",
    "second_train",
    "simclr",
    "simmim",
    "voc_test",
    "voc_train",
]

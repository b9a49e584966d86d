"""Where a pipe starts. A source lists its samples once and reads none of them."""

from typing import TYPE_CHECKING

from streamseg._lazy import deferred_exports

if TYPE_CHECKING:
    from streamseg.sources._classification import classification
    from streamseg.sources._coco import coco, coco_panoptic
    from streamseg.sources._dataset import dataset
    from streamseg.sources._dota import dota
    from streamseg.sources._folders import files, images
    from streamseg.sources._geojson import geojson
    from streamseg.sources._huggingface import huggingface
    from streamseg.sources._kitti import kitti, semantic_kitti
    from streamseg.sources._labelme import labelme
    from streamseg.sources._memory import samples, stream
    from streamseg.sources._named import ade20k, cityscapes, voc
    from streamseg.sources._nuscenes import nuscenes
    from streamseg.sources._parquet import parquet
    from streamseg.sources._point_clouds import point_clouds
    from streamseg.sources._rooms import rooms
    from streamseg.sources._segmentation import segmentation
    from streamseg.sources._shards import shards
    from streamseg.sources._slices import slices
    from streamseg.sources._table import table
    from streamseg.sources._voc_detection import voc_detection
    from streamseg.sources._yolo import yolo
else:
    __getattr__, __dir__ = deferred_exports(__name__)

__all__ = [
    "ade20k",
    "cityscapes",
    "classification",
    "coco",
    "coco_panoptic",
    "dataset",
    "dota",
    "files",
    "geojson",
    "huggingface",
    "images",
    "kitti",
    "labelme",
    "nuscenes",
    "parquet",
    "point_clouds",
    "rooms",
    "samples",
    "segmentation",
    "semantic_kitti",
    "shards",
    "slices",
    "stream",
    "table",
    "voc",
    "voc_detection",
    "yolo",
]

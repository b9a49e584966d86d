"""Writing predictions as files, under their samples' keys."""

from typing import TYPE_CHECKING

from streamseg._lazy import deferred_exports

if TYPE_CHECKING:
    from streamseg.writers._coco import Coco
    from streamseg.writers._geotiffs import GeoTiffs
    from streamseg.writers._label_maps import LabelMaps
    from streamseg.writers._nuscenes import Nuscenes, NuscenesLidarseg
    from streamseg.writers._volumes import Volumes
    from streamseg.writers._writer import Writer
    from streamseg.writers._yolo import Yolo
else:
    __getattr__, __dir__ = deferred_exports(__name__)

__all__ = ["Coco", "GeoTiffs", "LabelMaps", "Nuscenes", "NuscenesLidarseg", "Volumes", "Writer", "Yolo"]

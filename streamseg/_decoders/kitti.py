"""A KITTI frame: points, a calibration, and perhaps objects and the camera's image."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np

from streamseg._decoders.cloud import CloudDecoder
from streamseg._decoders.image import with_image
from streamseg._decoders.schema import ShapeAlone, Strict
from streamseg._errors import DataError
from streamseg._fields.instances import Instances, Instances3d, objects_of, viewed
from streamseg._fields.objects import Objects
from streamseg._fields.provenance import Camera
from streamseg._formats import kitti
from streamseg._formats.images import read_shape
from streamseg._formats.limits import require_objects_within
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.points import PointOptions
from streamseg._rendering.coordinates import box_areas, clip_boxes
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample

_SCAN = CloudDecoder(PointOptions(origin=(0.0, 0.0, 0.0)))
_LARGEST_FLOAT32 = 3e38


class KittiRules(Strict, frozen=True):
    class_names: tuple[str, ...] = ()
    reads_image: bool = False


class _Settings(Strict, frozen=True):
    kitti: KittiRules = KittiRules()


@dataclass
class KittiDecoder(Decoder):
    rules: KittiRules
    calibration: str
    image: str | None
    objects: str | None

    stored_as = "kitti"
    main_role = "points"

    @phased
    def decode(self, sample: Sample, decoding: Decoding) -> Phases[Sample]:
        sample = yield from phases_of(_SCAN.decode)(sample, decoding)
        lidar_to_camera, camera_to_lidar, projection = kitti.read_calibration(self.calibration, decoding.reads)
        shape = None
        if self.image is not None:
            sample = with_image(sample, self.image, decoding)[0] if self.rules.reads_image else sample
            shape = sample.geometry.shape if sample.geometry else read_shape(self.image, decoding.reads)
        camera = Camera(lidar_to_camera, projection, shape)
        cloud = sample.movable_cloud().with_provenance(camera=camera, class_names=self.rules.class_names)
        if self.objects is None:
            return sample.with_field("cloud", cloud)

        objects, matrix = kitti.read_objects(self.objects, decoding.reads), camera_to_lidar.tolist()
        require_objects_within(self.objects, len(objects), decoding.max_instances)
        labels, boxes = self._labels(objects), [own.lidar_box(matrix) for own in objects]
        if not sum(map(abs, chain(*boxes))) < _LARGEST_FLOAT32:
            raise DataError(
                self.calibration, "it puts objects out of all range", kind="invalid", fix="replace the file"
            )
        ids = [row for row, label in enumerate(labels) if label >= 0]
        kept, others = [objects[row] for row in ids], [box for box, n in zip(boxes, labels, strict=True) if n < 0]
        columns = {
            "boxes": np.array([boxes[row] for row in ids], np.float32).reshape(-1, 7),
            "labels": np.array([labels[row] for row in ids], np.int64),
            "difficulty": np.array([own.difficulty() for own in kept], np.int64),
            "ids": np.array(ids, np.int64),
            "truncation": np.array([own.truncation for own in kept], np.float32),
            "occlusion": np.array([own.occlusion for own in kept], np.int64),
        }
        instances, obstacles = viewed(Instances3d, Objects(columns)), np.array(others, np.float32).reshape(-1, 7)
        if self.rules.reads_image and shape is not None:
            flat = clip_boxes(np.array([own.flat for own in kept]).reshape(-1, 4), shape)
            rows = np.flatnonzero(box_areas(flat) > 0)
            in_image = Instances(flat[rows], instances.labels[rows], ids=instances.ids[rows])
            sample = sample.with_field("instances", objects_of(in_image))
        cloud = cloud.having(instances=instances, obstacles=obstacles)
        return sample.with_field("cloud", cloud).with_dropped(other_classes=len(others))

    def _labels(self, objects: list[kitti.KittiObject]) -> list[int]:
        """−1 for another class."""
        names = [*map(str.lower, self.rules.class_names)]
        return [names.index(name) if (name := own.name.lower()) in names else -1 for own in objects]

    def listed_classes(self) -> frozenset[int] | None:
        return None if self.objects is None else frozenset(self._labels(kitti.read_objects(self.objects))) - {-1}

    def files(self) -> Mapping[str, str]:
        paths = {"calibration": self.calibration, "image": self.image, "objects": self.objects}
        return {role: path for role, path in paths.items() if path is not None}

    def settings(self) -> dict[str, Any]:
        return {"kitti": msgspec.structs.asdict(self.rules)}

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        rules = msgspec.convert(settings, _Settings).kitti
        msgspec.convert(row, ShapeAlone)
        image = files["image"] if rules.reads_image else files.get("image")
        return cls(rules, files["calibration"], image, files.get("objects"))

    def require_classes(self, count: int) -> None:
        if len(self.rules.class_names) > count:
            raise ValueError("it names more classes than the set has")

"""A KITTI frame: points, a calibration, and perhaps objects and the camera's image."""

from collections.abc import Mapping
from dataclasses import dataclass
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
from streamseg._formats.points import PointOptions
from streamseg._rendering.coordinates import box_areas, clip_boxes
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample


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

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        sample = CloudDecoder(PointOptions(origin=(0.0, 0.0, 0.0))).decode(sample, decoding)
        lidar_to_camera, camera_to_lidar, projection = kitti.read_calibration(self.calibration, decoding.reads)
        shape = None
        if self.image is not None:
            sample = with_image(sample, self.image, decoding)[0] if self.rules.reads_image else sample
            shape = sample.geometry.shape if sample.geometry else read_shape(self.image, decoding.reads)
        camera = Camera(lidar_to_camera, projection, shape)
        cloud = sample.movable_cloud().with_provenance(camera=camera, class_names=self.rules.class_names)
        if self.objects is None:
            return sample.with_field("cloud", cloud)

        objects, names = kitti.read_objects(self.objects, decoding.reads), [*map(str.lower, self.rules.class_names)]
        require_objects_within(self.objects, len(objects.names), decoding.max_instances)
        labels = np.array([names.index(n.lower()) if n.lower() in names else -1 for n in objects.names], np.int64)
        boxes, values, is_wanted = objects.lidar_boxes(camera_to_lidar), objects.values, labels >= 0
        if not np.isfinite(boxes).all():
            raise DataError(
                self.calibration, "it puts objects out of all range", kind="invalid", fix="replace the file"
            )
        columns = {"boxes": boxes, "labels": labels, "difficulty": objects.difficulty(), "ids": np.arange(len(labels))}
        columns |= {"truncation": values[:, 0].astype(np.float32), "occlusion": values[:, 1].astype(np.int64)}
        obstacles = boxes[~is_wanted]
        if len(obstacles):
            columns = {name: column[is_wanted] for name, column in columns.items()}
        instances = viewed(Instances3d, Objects(columns))
        if self.rules.reads_image and shape is not None:
            flat = clip_boxes(values[is_wanted, 3:7], shape)
            rows = np.flatnonzero(box_areas(flat) > 0)
            in_image = Instances(flat[rows], instances.labels[rows], ids=instances.ids[rows])
            sample = sample.with_field("instances", objects_of(in_image))
        cloud = cloud.having(instances=instances, obstacles=obstacles)
        return sample.with_field("cloud", cloud).with_dropped(other_classes=len(obstacles))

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

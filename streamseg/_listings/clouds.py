"""Decoding samples that are a point file, alone or with labels, boxes and a camera."""

import os
from functools import partial
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats import kitti
from streamseg._formats.images import read_shape
from streamseg._formats.labels import LabelCoding
from streamseg._formats.limits import require_objects_within
from streamseg._formats.options import DecodeOptions
from streamseg._formats.picture import Picture
from streamseg._formats.points import PointOptions, read_point_labels, read_points
from streamseg._listings.decoding import with_image
from streamseg._listings.files import FileListing
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._rendering.coordinates import box_areas, clip_boxes
from streamseg._storage import isdir, walk
from streamseg._structures.cloud import Camera, Cloud
from streamseg._structures.instances import Instances, Instances3d
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape


def decode_cloud(
    reading: PointOptions, label_path: str | None, coding: LabelCoding | None, sample: Sample, options: DecodeOptions
) -> Sample:
    path = sample.path or sample.key
    points, columns, origin, labels = read_points(path, reading, options.max_points, options.reads)
    per_point: dict[str, Array] = {}
    if label_path is not None:
        labels, instance_ids = read_point_labels(label_path, options.reads)
        if len(labels) != len(points):
            raise DataError(
                label_path,
                f"it has {len(labels)} labels, but {path} has {len(points)} points",
                kind="size_mismatch",
                fix="replace one",
            )
        per_point |= {} if instance_ids is None else {"instance_ids": instance_ids}
    if labels is not None and coding is not None:
        if labels.dtype.kind == "f":  # a point that is dropped needs no valid label
            labels = np.where(np.isfinite(points).all(1), labels, coding.ignore_index)
        as_row = Picture(np.ascontiguousarray(labels).reshape(1, -1, 1))
        per_point["labels"] = coding.class_ids(as_row, label_path or path, "point")[0].astype(np.int64)
    return sample._with(_decoder=None)._with_finite_cloud(Cloud.of(points, per_point, columns, origin))


class KittiReading(NamedTuple):
    class_names: tuple[str, ...]
    reads_image: bool


class KittiFiles(NamedTuple):
    """Those beside a frame's points."""

    calibration: str
    image: str | None
    objects: str | None


class KittiListing(Listing):
    def __init__(self, scans: FileListing, folder: str, reading: KittiReading, has_labels: bool) -> None:
        """`folder` holds `calib`, and perhaps `image_2` and `label_2`."""
        self._scans, self._folder, self._has_labels = scans, folder, has_labels
        self.is_remote, self.reader = scans.is_remote, partial(_listed_frame, reading)
        images = os.path.join(folder, "image_2")
        present, lacking = set(walk(images) if isdir(images) else ()), ".png" if reading.reads_image else ""
        keys = (scans.record(index)[0] for index in range(len(scans)))
        self._image_endings = Strings(
            next((e for e in (".png", ".jpg") if key + e in present), lacking) for key in keys
        )

    def __len__(self) -> int:
        return len(self._scans)

    def record(self, index: int) -> tuple[str, str, KittiFiles]:
        (key, path, _), ending = self._scans.record(index), self._image_endings[index]
        calibration, image, objects = (
            os.path.join(self._folder, kind, key) for kind in ("calib", "image_2", "label_2")
        )
        return (
            key,
            path,
            KittiFiles(
                f"{calibration}.txt", image + ending if ending else None, f"{objects}.txt" if self._has_labels else None
            ),
        )

    def files(self, record: tuple[str, str, KittiFiles]) -> list[str]:
        return [record[1], *filter(None, record[2])]

    def shape(self, index: int) -> Shape:
        return self._scans.shape(index)

    def _digest(self) -> str:
        return self._scans.digest


def _listed_frame(reading: KittiReading, record: tuple[str, str, KittiFiles]) -> Sample:
    return Sample._of(_key=record[0], _path=record[1], _decoder=partial(decode_kitti, reading, record[2]))


def decode_kitti(reading: KittiReading, files: KittiFiles, sample: Sample, options: DecodeOptions) -> Sample:
    sample = decode_cloud(PointOptions(origin=(0.0, 0.0, 0.0)), None, None, sample, options)
    lidar_to_camera, projection = kitti.read_calibration(files.calibration, options.reads)
    image_path = files.image
    if reading.reads_image:
        sample = with_image(sample._with(_path=image_path), options)[0]._with(_path=sample.path)
    shape = (
        sample._geometry.shape
        if sample._geometry
        else None
        if image_path is None
        else read_shape(image_path, options.reads)
    )
    cloud = sample._movable_cloud()
    frame = cloud.frame._replace(camera=Camera(lidar_to_camera, projection, shape), class_names=reading.class_names)
    if files.objects is None:
        return sample._with_cloud(cloud._replace(frame=frame))

    objects, names = kitti.read_objects(files.objects, options.reads), [name.lower() for name in reading.class_names]
    require_objects_within(files.objects, len(objects.names), options.max_instances)
    labels = np.array([names.index(name.lower()) if name.lower() in names else -1 for name in objects.names], np.int64)
    boxes, values, is_wanted = objects.lidar_boxes(lidar_to_camera), objects.values, labels >= 0
    details = {"truncation": values[:, 0].astype(np.float32), "occlusion": values[:, 1].astype(np.int64)}
    instances = Instances3d(boxes, labels, difficulty=objects.difficulty(), ids=np.arange(len(labels)), **details)[
        is_wanted
    ]
    if reading.reads_image and shape is not None:
        flat = clip_boxes(values[is_wanted, 3:7], shape)
        rows = np.flatnonzero(box_areas(flat) > 0)
        sample = sample._with(_instances=Instances(flat[rows], instances.labels[rows], ids=instances.ids[rows]))
    cloud = cloud._replace(frame=frame, instances=instances, obstacles=boxes[~is_wanted].astype(np.float32))
    return sample._with_cloud(cloud, other_classes=int((~is_wanted).sum()))

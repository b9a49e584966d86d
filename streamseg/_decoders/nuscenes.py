"""A key frame of nuScenes: its scan with earlier sweeps, and perhaps boxes, point labels and cameras."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta

from streamseg._decoders.cloud import class_ids_of
from streamseg._decoders.image import with_image
from streamseg._decoders.schema import StoredObjects, Strict, coding_of, stored_objects
from streamseg._errors import DataError
from streamseg._fields.calibration import Calibration
from streamseg._fields.cloud import Cloud
from streamseg._fields.frames import Frames
from streamseg._fields.instances import Instances3d, viewed
from streamseg._fields.objects import Objects
from streamseg._fields.provenance import Camera
from streamseg._formats.labels import LabelCoding
from streamseg._formats.limits import require_objects_within, require_points_within
from streamseg._formats.points import XYZ, PointOptions, PointTable, read_point_labels, read_points
from streamseg._kernels.sweeps import add_sweep
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Array

MOST_SWEEPS = 1000
_SCAN = PointOptions((*XYZ, "intensity", "ring"), origin=(0.0, 0.0, 0.0))
_COLUMNS = (*XYZ, "intensity", "time")
_CANNOT_OVERFLOW = 1e18
_CLOSE = 1.0
"""Metres along x and y within which the LiDAR sees the vehicle itself."""


class NuscenesRules(Strict, frozen=True):
    """`padded_to` is the number of scans up to which the oldest is repeated."""

    class_names: tuple[str, ...]
    drop_close: Literal["sweeps", "all", "none"]
    padded_to: Annotated[int, Meta(ge=0, le=MOST_SWEEPS)]
    keep_empty: bool
    is_camera_image: bool


class _Settings(Strict, frozen=True):
    nuscenes: NuscenesRules
    coding: Any


class _Row(Strict, frozen=True):
    poses: Annotated[list[list[float]], Meta(min_length=1)]
    lags: list[float]
    intrinsics: list[list[float]]
    boxes: StoredObjects | None


@dataclass
class NuscenesDecoder(Decoder):
    """Attributes:
    poses: (1 + sweeps + cameras, 4, 4), from each sensor to the world: the key frame's, the sweeps', the cameras'.
    lags: (1 + sweeps,) seconds before the key frame.
    intrinsics: (cameras, 3, 3).
    boxes: Columns in the key frame's coordinates. The label of another class is −1.
    """

    rules: NuscenesRules
    sweeps: tuple[str, ...]
    cameras: tuple[str, ...]
    poses: Array
    lags: Array
    intrinsics: Array
    boxes: Mapping[str, Array] | None
    label_path: str | None
    coding: LabelCoding | None

    stored_as = "nuscenes"
    main_role = "points"

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        path, rules = sample.path or sample.key, self.rules
        key_frame = read_points(path, _SCAN, decoding.max_points, decoding.reads)
        points, close, is_finite = self._merged(key_frame, sample, decoding)
        cloud = Cloud.of(points, {}, _COLUMNS, (0.0, 0.0, 0.0)).with_provenance(class_names=rules.class_names)
        if self.coding is not None:
            cloud = self._as_key_frame(cloud, len(key_frame.points), self.coding, decoding)
        if self.boxes is not None:
            require_objects_within(path, len(self.boxes["labels"]), decoding.max_instances)
            is_kept, others = self._is_kept(self.boxes), int((self.boxes["labels"] < 0).sum())
            columns = {name: _widened(values[is_kept]) for name, values in self.boxes.items()}
            obstacles = self.boxes["boxes"][~is_kept, :7]
            cloud = cloud.having(instances=viewed(Instances3d, Objects(columns)), obstacles=obstacles)
            sample = sample.with_dropped(other_classes=others, empty_boxes=len(obstacles) - others)
        sample = sample.with_only_extras({**sample.extras, "lidar_to_world": Calibration(self.poses[0], "points")})
        sample = sample.with_field("cloud", cloud) if is_finite else sample.with_cloud(cloud)
        sample = self._with_cameras(sample, decoding).with_dropped(too_close=close)
        if rules.drop_close == "all":  # as a choice, so that their labels go too and predictions can be restored
            cloud = sample.movable_cloud()
            own = cloud.points[: np.isfinite(key_frame.points[:, :4]).all(1).sum(), :2]
            rows = np.delete(np.arange(cloud.point_count), np.flatnonzero((np.abs(own) < _CLOSE).all(1)))
            sample = sample.chosen_points(rows, "too_close")
        return sample

    def _merged(self, key_frame: PointTable, sample: Sample, decoding: Decoding) -> tuple[Array, int, bool]:
        """(N, 5) float32, beginning with the whole key frame; the close points left out; whether all is surely finite.

        Each sweep is merged as soon as it is read, while it is in the CPU's cache.
        """
        matrices = np.linalg.inv(self.poses[0]) @ self.poses[: len(self.lags)]
        matrices[0], reach = np.eye(4), 0.0 if self.rules.drop_close == "none" else _CLOSE
        scans, scan, count, total = max(len(self.lags), self.rules.padded_to), key_frame.points, 0, 0
        largest = [key_frame.largest, np.abs(matrices).max(), *np.abs(self.lags).tolist()]
        points = np.empty((min(scans * len(scan) * 65 // 64, decoding.max_points), 5), np.float32)
        for number in range(scans):
            if 0 < (own := min(number, len(self.sweeps))) == number:
                sweep = _read_sweep(self.sweeps[own - 1], sample.key, decoding)
                scan = sweep.points
                largest.append(sweep.largest)
            require_points_within(sample.path or sample.key, total := total + len(scan), decoding.max_points)
            if count + len(scan) > len(points):
                points = np.concatenate([points[:count], np.empty((count + len(scan), 5), np.float32)])
            count += add_sweep(scan, matrices[own], self.lags[own], reach * (number > 0), points[count:])
        return points[:count], total - count, bool(sum(largest) < _CANNOT_OVERFLOW)

    def _as_key_frame(self, cloud: Cloud, count: int, coding: LabelCoding, decoding: Decoding) -> Cloud:
        """Only the key frame's `count` points are labelled and scored, so the sweeps' are like pasted ones."""
        if (added := cloud.point_count - count) > 0:
            indices = np.concatenate([np.arange(count), np.full(added, -1)], dtype=np.int32)
            cloud = cloud.with_provenance(indices=indices, original_count=count)
        if (path := self.label_path) is None:
            return cloud
        stored = read_point_labels(path, count, decoding.reads)[0]
        if len(stored) != count:
            problem = f"it has {len(stored)} labels, but its scan has {count} points"
            raise DataError(path, problem, kind="size_mismatch", fix="replace one")
        labels = class_ids_of(stored, coding, path)
        padded = np.concatenate([labels, np.full(added, coding.ignore_index)]) if added else labels
        return cloud.with_values(labels=padded).with_provenance(original_labels=labels)

    def _is_kept(self, boxes: Mapping[str, Array]) -> Array:
        """A count of −1 is unknown."""
        is_seen = (boxes["num_lidar_pts"] != 0) | (boxes["num_radar_pts"] > 0)
        is_kept: Array = (boxes["labels"] >= 0) & (is_seen | self.rules.keep_empty)
        return is_kept

    def _with_cameras(self, sample: Sample, decoding: Decoding) -> Sample:
        if not self.cameras:
            return sample
        to_cameras = np.linalg.inv(self.poses[len(self.lags) :]) @ self.poses[0]
        if self.rules.is_camera_image:
            sample = with_image(sample, self.cameras[0], decoding)[0]
            camera = Camera(to_cameras[0], self.intrinsics[0] @ np.eye(3, 4), sample.canvas().shape)
            return sample.with_field("cloud", sample.movable_cloud().with_provenance(camera=camera))
        blank = Sample.listed(Identity(sample.key))
        images = [with_image(blank, path, decoding)[0].pixels() for path in self.cameras]
        for path, image in zip(self.cameras, images, strict=True):
            if repr(image) != repr(images[0]):
                problem = f"it is {image}, but {self.cameras[0]} of the same key frame is {images[0]}"
                raise DataError(path, problem, kind="size_mismatch", fix="give cameras= those of one size")
        return sample.with_extras(
            cameras=Frames(images),
            lidar_to_cameras=Calibration(to_cameras, "points"),
            camera_intrinsics=Calibration(self.intrinsics, "pixels"),
        )

    def listed_classes(self) -> frozenset[int] | None:
        return None if self.boxes is None else frozenset(self.boxes["labels"][self._is_kept(self.boxes)].tolist())

    def files(self) -> Mapping[str, str]:
        files = {f"sweep{number}": path for number, path in enumerate(self.sweeps)}
        files |= {f"camera{number}": path for number, path in enumerate(self.cameras)}
        return files if self.label_path is None else files | {"point_labels": self.label_path}

    def settings(self) -> dict[str, Any]:
        return {"nuscenes": msgspec.structs.asdict(self.rules), "coding": self.coding and self.coding.to_json()}

    def row(self) -> dict[str, Any]:
        return {
            "poses": self.poses[:, :3].reshape(-1, 12).tolist(),
            "lags": self.lags.tolist(),
            "intrinsics": self.intrinsics.reshape(-1, 9).tolist(),
            "boxes": None if self.boxes is None else stored_objects(self.boxes, None),
        }

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        noted, own, label_path = (
            msgspec.convert(settings, _Settings),
            msgspec.convert(row, _Row),
            files.get("point_labels"),
        )
        poses, lags = np.array([[*pose, 0, 0, 0, 1] for pose in own.poses]), np.array(own.lags)
        poses = poses.reshape(len(lags) + len(own.intrinsics), 4, 4)
        intrinsics = np.array(own.intrinsics).reshape(len(own.intrinsics), 3, 3)
        is_sound = len(lags) and all((np.abs(values) < 1e20).all() for values in (poses, lags, intrinsics))
        if not is_sound or (np.abs(np.linalg.det(poses[:, :3, :3]) - 1) > 1e-3).any():
            raise ValueError("its poses are no rigid moves")
        return cls(
            noted.nuscenes,
            tuple(files[f"sweep{number}"] for number in range(len(lags) - 1)),
            tuple(files[f"camera{number}"] for number in range(len(intrinsics))),
            poses,
            lags,
            intrinsics,
            None if own.boxes is None else _checked(own.boxes.arrays(), len(noted.nuscenes.class_names)),
            label_path,
            coding_of(noted.coding, label_path),
        )

    def require_classes(self, count: int) -> None:
        if len(self.rules.class_names) > count or (self.coding and (self.coding.num_classes or 2**63) > count):
            raise ValueError("it names more classes than the set has")


def _read_sweep(path: str, key: str, decoding: Decoding) -> PointTable:
    try:
        return read_points(path, _SCAN, decoding.max_points, decoding.reads)
    except DataError as error:
        if error.kind != "missing":
            raise
        fix = "unpack the sweeps beside the samples, or give sweeps=1"
        raise DataError(path, f"this sweep of the key frame {key} is missing", kind="missing", fix=fix) from error


def _widened(values: Array) -> Array:
    return values.astype(np.int64) if values.dtype.kind == "i" else values


def _checked(columns: dict[str, Array], classes: int) -> dict[str, Array]:
    boxes, labels = columns["boxes"], columns["labels"]
    counts = labels, columns["num_lidar_pts"], columns["num_radar_pts"]
    if boxes.dtype != np.float32 or boxes.shape[1:] not in ((7,), (9,)) or not np.isfinite(boxes).all():
        raise ValueError("its boxes are not 7 or 9 finite float32")
    if any(values.ndim != 1 or values.dtype.kind != "i" for values in counts) or (labels >= classes).any():
        raise ValueError("its boxes' labels or counts are wrong")
    return columns

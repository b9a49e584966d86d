"""The tables of nuScenes' schema. Quaternions are (w, x, y, z), times are in µs, and lengths in metres."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError, some_of
from streamseg._formats.linked_tables import Link, Record, Table, Tables, Token
from streamseg._typing import Array

LIDAR = "LIDAR_TOP"
_Vector = tuple[float, float, float]
_LONGEST_GAP = 1.5
"""Seconds to each neighbour of a box, past which the benchmark knows no velocity."""
_FARTHEST = 1e9
_BOXES_AT_ONCE = 1 << 16
_VISIBILITIES = {str(level): level for level in range(1, 5)}


class Named(Record):
    name: str


class Category(Named):
    index: float = -1


class KeyFrame(Record):
    scene_token: Token
    timestamp: float


class Lidarseg(Record):
    sample_data_token: Token
    filename: str


class _Sensor(Record):
    channel: str


class _Pose(Record):
    translation: _Vector
    rotation: tuple[float, float, float, float]


class _Calibration(_Pose):
    sensor_token: Token
    camera_intrinsic: list[list[float]] | None = None


class _Capture(Record):
    sample_token: Token
    ego_pose_token: Token
    calibrated_sensor_token: Token
    timestamp: float
    is_key_frame: bool
    filename: str
    prev: Link = None


class _Instance(Record):
    category_token: Token


class _Annotation(_Pose):
    sample_token: Token
    instance_token: Token
    size: _Vector
    prev: Link = None
    next: Link = None
    num_lidar_pts: float = -1
    num_radar_pts: float = 0
    visibility_token: str | int | None = None


def rotations(quaternions: Array) -> Array:
    """(N, 3, 3) from (N, 4) of any length."""
    w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    halves = (
        *(0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
        *(x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
        *(x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
    )
    return np.stack([2 * half for half in halves], 1).reshape(-1, 3, 3)


def _require_poses(table: Table) -> None:
    table.require(np.abs(table["rotation"]).max(1) > 1e-6, "has a rotation of length 0")
    table.require(np.abs(table["translation"]).max(1) < _FARTHEST, "has a translation that is out of all range")


def _matrices(table: Table, rows: Array) -> Array:
    matrices = np.zeros((len(rows), 4, 4))
    matrices[:, :3, :3], matrices[:, :3, 3] = rotations(table["rotation"][rows]), table["translation"][rows]
    matrices[:, 3, 3] = 1
    return matrices


class Captures:
    """The rows of sample_data that hold the top LiDAR's scans, or the key frames of `cameras`."""

    def __init__(self, tables: Tables, cameras: Sequence[str] | None) -> None:
        """None takes all cameras, in the order of their names."""
        sensors, calibrations = tables.read("sensor", _Sensor), tables.read("calibrated_sensor", _Calibration)
        channels, numbers = sensors["channel"][calibrations.follow("sensor_token", sensors)], tables.tokens.numbers
        known = sorted(set(channels))
        self.cameras = tuple(name for name in known if name.startswith("CAM")) if cameras is None else tuple(cameras)
        if lacking := [name for name in (LIDAR, *self.cameras) if name not in known]:
            problem = f"there is no calibrated sensor {lacking[0]!r}, only {some_of(known, 12)}"
            raise DataError(sensors.path, problem, kind="missing", fix="check cameras=" * (lacking[0] != LIDAR))
        channel_of = dict(zip(calibrations.tokens(np.arange(len(calibrations))), channels, strict=True))

        def is_wanted(row: _Capture) -> bool:
            channel = channel_of.get(row.calibrated_sensor_token, LIDAR)  # an unknown one is named below
            return channel == LIDAR or (row.is_key_frame and channel in self.cameras)

        self.table = tables.read("sample_data", _Capture, is_wanted)
        self._calibrations, self._calibration = calibrations, self.table.follow("calibrated_sensor_token", calibrations)
        self._channels = channels[self._calibration]
        self._poses = tables.read("ego_pose", _Pose, lambda row: row.token in numbers)
        _require_poses(calibrations)
        _require_poses(self._poses)

    def key_frames(self, channel: str, samples: Table, chosen: Array) -> Array:
        """The row of `channel` for each of the rows `chosen` of `samples`."""
        rows = np.flatnonzero(self.table["is_key_frame"] & (self._channels == channel))
        owners, found = self.table.follow("sample_token", samples, rows), np.full(len(samples), -1)
        counts = np.bincount(owners, minlength=len(samples))[chosen]
        samples.require(counts > 0, f"has no key frame of {channel} in sample_data.json", chosen)
        samples.require(counts < 2, f"has several key frames of {channel} in sample_data.json", chosen)
        found[owners] = rows
        return found[chosen]

    def scans(self, key_frames: Array, count: int) -> Array:
        """(N, at most `count`) rows: each key frame and then ever earlier sweeps, with −1 where its scene begins."""
        columns, times, fix = [key_frames], self.table["timestamp"], ", or give sweeps=1"
        while len(columns) < count and len(places := np.flatnonzero(columns[-1] >= 0)):
            later = columns[-1][places]
            earlier = self.table.follow("prev", self.table, later, fix)
            is_sound = (earlier < 0) | ((times[earlier] < times[later]) & (self._channels[earlier] == LIDAR))
            self.table.require(is_sound, f"has a prev that is no earlier scan of {LIDAR}", later, f"correct it{fix}")
            columns.append(np.full(len(key_frames), -1))
            columns[-1][places] = earlier
        return np.stack(columns, 1)

    def to_world(self, rows: Array) -> Array:
        """(N, 4, 4), from each row's sensor to the world at that row's own time."""
        vehicles = _matrices(self._poses, self.table.follow("ego_pose_token", self._poses, rows))
        matrices: Array = vehicles @ _matrices(self._calibrations, self._calibration[rows])
        return matrices

    def intrinsics(self, rows: Array) -> Array:
        """(N, 3, 3)."""
        used, places = np.unique(self._calibration[rows], return_inverse=True)
        given = self._calibrations["camera_intrinsic"][used]
        is_square = np.array([list(map(len, matrix or ())) == [3, 3, 3] for matrix in given], bool)
        self._calibrations.require(is_square, "has no 3 × 3 camera_intrinsic", used, "name only cameras in cameras=")
        matrices = np.array(given.tolist(), np.float64).reshape(-1, 3, 3)
        is_sound = (np.abs(matrices) < _FARTHEST).all((1, 2))
        self._calibrations.require(is_sound, "has a camera_intrinsic that is out of all range", used)
        return matrices[places]


class Boxes(NamedTuple):
    """All key frames' boxes. Those of frame i lie from `offsets[i]` to `offsets[i + 1]` in each of `columns`."""

    columns: Mapping[str, Array]
    offsets: Array


def read_boxes(
    tables: Tables, samples: Table, chosen: Array, to_lidar: Array, categories: Table, labels: Array, velocities: bool
) -> Boxes:
    """Args:
    chosen: (N,) rows of `samples`.
    to_lidar: (N, 4, 4), from the world to each one's scan.
    labels: For each row of `categories` its label, or −1.
    """
    instances, table = tables.read("instance", _Instance), tables.read("sample_annotation", _Annotation)
    _require_poses(table)
    owners, places = table.follow("sample_token", samples), np.full(len(samples), -1)
    places[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(places[owners] >= 0)
    rows = rows[np.argsort(places[owners[rows]], kind="stable")]
    frames, ids, sizes = places[owners[rows]], table.follow("instance_token", instances, rows), table["size"][rows]
    table.require(((sizes > 0) & (sizes < _FARTHEST)).all(1), "has a size that is not above 0, or absurd", rows)
    columns = {"labels": labels[instances.follow("category_token", categories, ids)], "ids": ids}
    columns |= {
        name: table[name][rows].clip(-1, 2**31 - 1).astype(np.int32) for name in ("num_lidar_pts", "num_radar_pts")
    }
    levels = (_VISIBILITIES.get(str(token), 0) for token in table["visibility_token"][rows])
    columns["visibility"] = np.fromiter(levels, np.int8, len(rows))
    if velocities:
        motions, columns["has_velocity"] = _velocities(table, rows, samples["timestamp"][owners])
    boxes = columns["boxes"] = np.empty((len(rows), 9 if velocities else 7), np.float32)
    for first in range(0, len(rows), _BOXES_AT_ONCE):
        part = slice(first, first + _BOXES_AT_ONCE)
        turns, shifts = np.split(to_lidar[frames[part], :3], [3], axis=2)
        centres = (turns @ table["translation"][rows[part], :, None] + shifts)[..., 0]
        centres[:, 2] -= sizes[part, 2] / 2
        headings = (turns @ rotations(table["rotation"][rows[part]])[:, :, :1])[..., 0]
        boxes[part, :3], boxes[part, 3:6] = centres, sizes[part, [1, 0, 2]]
        boxes[part, 6] = np.arctan2(headings[:, 1], headings[:, 0])
        if velocities:
            boxes[part, 7:] = (turns[:, :2, :2] @ motions[part, :, None])[..., 0]
    return Boxes(columns, np.searchsorted(frames, np.arange(len(chosen) + 1)))


def _velocities(table: Table, rows: Array, times: Array) -> tuple[Array, Array]:
    """(N, 2) m/s in the world, from the box before to the box after; and whether each is known, or else 0."""
    before, after = (table.follow(link, table, rows, ", or give velocities=False") for link in ("prev", "next"))
    first, last = np.where(before < 0, rows, before), np.where(after < 0, rows, after)
    seconds = (times[last] - times[first]) / 1e6
    is_known = (seconds >= 1e-6) & (seconds <= _LONGEST_GAP * (1 + ((before >= 0) & (after >= 0))))
    ways = table["translation"][last, :2] - table["translation"][first, :2]
    return ways / np.where(is_known, seconds, np.inf)[:, None], is_known

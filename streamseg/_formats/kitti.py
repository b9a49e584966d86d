"""KITTI's calibration and label text. Its camera frame has x right, y down and z forward."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES, read_annotation
from streamseg._formats.recent import Recent
from streamseg._formats.text import read_lines
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Array

# Each level's least height in pixels, most occlusion and most truncation.
_DIFFICULTIES = ((40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5))
_LONGEST_KEPT = 1 << 14
_recent: Recent["Calibration"] = Recent(1 << 20, lambda _: _LONGEST_KEPT)
_LARGEST = 1e7  # so that no product of these overflows float32


class KittiObject(NamedTuple):
    """`flat` is the 2D box as xyxy, `size` the height, width and length, and `place` the bottom's centre."""

    name: str
    truncation: float
    occlusion: float
    flat: list[float]
    size: list[float]
    place: list[float]
    rotation_y: float

    def difficulty(self) -> int:
        """0 for easy, 1 moderate, 2 hard, and −1 for harder."""
        for level, (height, occlusion, truncation) in enumerate(_DIFFICULTIES):
            if self.flat[3] - self.flat[1] > height and self.occlusion <= occlusion and self.truncation <= truncation:
                return level
        return -1

    def lidar_box(self, camera_to_lidar: list[list[float]]) -> list[float]:
        """As in mmdetection3d, the yaw leaves out the calibration's slight rotation."""
        x, y, z = self.place
        place = [a * x + b * y + c * z + d for a, b, c, d in camera_to_lidar[:3]]
        return [*place, *self.size[::-1], wrap_angle(-self.rotation_y - math.pi / 2)]


class Calibration(NamedTuple):
    """Between the LiDAR and the rectified camera frame, (4, 4), and from that to the left colour image, (3, 4)."""

    lidar_to_camera: Array
    camera_to_lidar: Array
    projection: Array


def wrap_angle(radians: float) -> float:
    """Into −π to π."""
    return radians - math.tau * ((radians / math.tau + 0.5) // 1)


def _numbers(path: str, number: int, words: list[str], counts: tuple[int, ...]) -> list[float]:
    try:
        values = list(map(float, words))
    except ValueError:
        values = []
    if len(values) not in counts or math.isnan(sum(values)) or max(map(abs, values)) >= _LARGEST:
        problem = f"line {number}: expected {counts[0]} numbers, found {' '.join(words)[:80]!r}"
        raise DataError(path, problem, kind="annotation", fix="correct it")
    return values


def read_calibration(path: str, reads: Reads = DIRECT) -> Calibration:
    """All frames of one day of recording have the same file, so recent contents are not parsed again."""
    data = read_annotation(path, MAX_IMAGE_ANNOTATION_BYTES, reads=reads)
    parse = partial(_calibration, data, path)
    return _recent.get(data, parse) if len(data) <= _LONGEST_KEPT else parse()


def _calibration(data: bytes, path: str) -> Calibration:
    numbered = read_lines(path, MAX_IMAGE_ANNOTATION_BYTES, Reads({path: data}))
    lines = {words[0].lower(): (n, words[1:]) for n, line in numbered if (words := line.replace(":", " ").split())}
    matrices = []
    for name, columns in (("R0_rect", 3), ("Tr_velo_to_cam", 4), ("P2", 4)):
        if name.lower() not in lines:
            problem = f"expected a line for {name}, found {', '.join(lines) or 'none'}"
            raise DataError(path, problem, kind="invalid", fix="replace the file")
        matrices.append(matrix := np.eye(4))
        matrix[:3, :columns] = np.reshape(_numbers(path, *lines[name.lower()], (3 * columns,)), (3, columns))
        if np.linalg.cond(matrix[:3, :3]) > _LARGEST or abs(np.linalg.det(matrix)) < 1e-6:
            raise DataError(path, f"{name} cannot be inverted", kind="invalid", fix="replace the file")
    forwards = matrices[0] @ matrices[1]
    calibration = Calibration(forwards, np.linalg.inv(forwards), matrices[2][:3])
    for matrix in calibration:
        matrix.flags.writeable = False
    return calibration


def read_objects(path: str, reads: Reads = DIRECT) -> list[KittiObject]:
    """Without DontCare regions."""
    objects = []
    for number, line in read_lines(path, MAX_IMAGE_ANNOTATION_BYTES, reads):
        name, *words = line.split()
        if name.lower() != "dontcare":
            row = _numbers(path, number, words, (14, 15))
            if min(row[7:10]) < 1 / _LARGEST:
                problem = f"line {number}: expected a height, width and length above 0, found {row[7:10]}"
                raise DataError(path, problem, kind="annotation", fix="correct it")
            objects.append(KittiObject(name, row[0], row[1], row[3:7], row[7:10], row[10:13], row[13]))
    return objects

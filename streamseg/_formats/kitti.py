"""KITTI's calibration and label text. Its camera frame has x right, y down and z forward."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES
from streamseg._formats.text import read_lines
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Array

# Each level's least height in pixels, most occlusion and most truncation.
_DIFFICULTIES = ((40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5))
_MATRICES = {"R0_rect": 3, "Tr_velo_to_cam": 4, "P2": 4}
_LARGEST = 1e7  # so that no product of these overflows float32


class KittiObjects(NamedTuple):
    """`values` is (N, 14): truncation, occlusion, alpha, 2D xyxy, height, width, length, x, y, z, rotation_y."""

    names: list[str]
    values: Array

    def difficulty(self) -> Array:
        """(N,) 0 for easy, 1 moderate, 2 hard, and −1 for harder."""
        levels = [
            next((n for n, (a, b, c) in enumerate(_DIFFICULTIES) if bottom - top > a and hidden <= b and cut <= c), -1)
            for cut, hidden, _, _, top, _, bottom in self.values[:, :7].tolist()
        ]
        return np.array(levels, np.int64)

    def lidar_boxes(self, camera_to_lidar: Array) -> Array:
        """(N, 7) float32. As in mmdetection3d, the yaw leaves out the calibration's slight rotation."""
        boxes = np.empty((len(self.values), 7), np.float32)
        boxes[:, :3] = self.values[:, 10:13] @ camera_to_lidar[:3, :3].T + camera_to_lidar[:3, 3]
        boxes[:, 3:6], boxes[:, 6] = self.values[:, 9:6:-1], wrap_angle(-self.values[:, 13] - math.pi / 2)
        return boxes


class Calibration(NamedTuple):
    """Between the LiDAR and the rectified camera frame, (4, 4), and from that to the left colour image, (3, 4)."""

    lidar_to_camera: Array
    camera_to_lidar: Array
    projection: Array


def wrap_angle(radians: Array) -> Array:
    """Into −π to π."""
    wrapped: Array = radians - 2 * math.pi * np.floor(radians / (2 * math.pi) + 0.5)
    return wrapped


def _numbers(path: str, number: int, words: list[str], counts: tuple[int, ...]) -> list[float]:
    try:
        values = list(map(float, words))
    except ValueError:
        values = []
    if len(values) not in counts or not all(abs(value) < _LARGEST for value in values):
        problem = f"line {number}: expected {counts[0]} numbers, found {' '.join(words)[:80]!r}"
        raise DataError(path, problem, kind="annotation", fix="correct it")
    return values


def read_calibration(path: str, reads: Reads = DIRECT) -> Calibration:
    numbered = read_lines(path, MAX_IMAGE_ANNOTATION_BYTES, reads)
    lines = {words[0].lower(): (n, words[1:]) for n, line in numbered if (words := line.replace(":", " ").split())}
    values = []
    for name, columns in _MATRICES.items():
        if name.lower() not in lines:
            problem = f"expected a line for {name}, found {', '.join(lines) or 'none'}"
            raise DataError(path, problem, kind="invalid", fix="replace the file")
        values.append(tuple(_numbers(path, *lines[name.lower()], (3 * columns,))))
    if isinstance(found := _calibration(*values), str):
        raise DataError(path, f"{found} cannot be inverted", kind="invalid", fix="replace the file")
    return found


@lru_cache(64)
def _calibration(*values: tuple[float, ...]) -> Calibration | str:
    """Or the name of a matrix that cannot be inverted. All frames of one day of recording share theirs."""
    matrices = []
    for (name, columns), own in zip(_MATRICES.items(), values, strict=True):
        matrices.append(matrix := np.eye(4))
        matrix[:3, :columns] = np.reshape(own, (3, columns))
        if np.linalg.cond(matrix[:3, :3]) > _LARGEST or abs(np.linalg.det(matrix)) < 1e-6:
            return name
    forwards = matrices[0] @ matrices[1]
    calibration = Calibration(forwards, np.linalg.inv(forwards), matrices[2][:3])
    for matrix in calibration:
        matrix.flags.writeable = False
    return calibration


def read_objects(path: str, reads: Reads = DIRECT) -> KittiObjects:
    """Without DontCare regions."""
    numbered = read_lines(path, MAX_IMAGE_ANNOTATION_BYTES, reads)
    lines = [(number, line.split()) for number, line in numbered if line.split()[0].lower() != "dontcare"]
    rows = [_numbers(path, number, words[1:], (14, 15))[:14] for number, words in lines]
    for (number, _), row in zip(lines, rows, strict=True):
        if min(row[7:10]) < 1 / _LARGEST:
            problem = f"line {number}: expected a height, width and length above 0, found {row[7:10]}"
            raise DataError(path, problem, kind="annotation", fix="correct it")
    return KittiObjects([words[0] for _, words in lines], np.array(rows, np.float64).reshape(-1, 14))

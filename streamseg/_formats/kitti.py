"""KITTI's calibration and label text. Its camera frame has x right, y down and z forward."""

import math
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.limits import MAX_IMAGE_ANNOTATION_BYTES
from streamseg._formats.text import read_lines
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Array

# Each level's least height in pixels, most occlusion and most truncation.
_DIFFICULTIES = ((40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5))
_LARGEST = 1e7  # so that no product of these overflows float32


class KittiObjects(NamedTuple):
    """`values` is (N, 14): truncation, occlusion, alpha, 2D xyxy, height, width, length, x, y, z, rotation_y."""

    names: list[str]
    values: Array

    def difficulty(self) -> Array:
        """(N,) 0 for easy, 1 moderate, 2 hard, and −1 for harder."""
        truncation, occlusion, height = self.values[:, 0], self.values[:, 1], self.values[:, 6] - self.values[:, 4]
        meets = [(height > a) & (occlusion <= b) & (truncation <= c) for a, b, c in _DIFFICULTIES]
        return np.select(meets, range(3), -1).astype(np.int64)

    def lidar_boxes(self, lidar_to_camera: Array) -> Array:
        """(N, 7). As in mmdetection3d, the yaw leaves out the calibration's slight rotation."""
        back = np.linalg.inv(lidar_to_camera)
        centres = self.values[:, 10:13] @ back[:3, :3].T + back[:3, 3]
        return np.column_stack([centres, self.values[:, [9, 8, 7]], wrap_angle(-self.values[:, 13] - math.pi / 2)])


def wrap_angle(radians: Array) -> Array:
    """Into −π to π."""
    wrapped: Array = radians - 2 * math.pi * np.floor(radians / (2 * math.pi) + 0.5)
    return wrapped


def _numbers(path: str, number: int, words: list[str], counts: tuple[int, ...]) -> list[float]:
    try:
        values = [float(word) for word in words]
    except ValueError:
        values = []
    if len(values) not in counts or not all(abs(value) < _LARGEST for value in values):
        problem = f"line {number}: expected {counts[0]} numbers, found {' '.join(words)[:80]!r}"
        raise DataError(path, problem, kind="annotation", fix="correct it")
    return values


def read_calibration(path: str, reads: Reads = DIRECT) -> tuple[Array, Array]:
    """LiDAR to the rectified camera frame, (4, 4), and from there to the left colour image, (3, 4)."""
    numbered = read_lines(path, MAX_IMAGE_ANNOTATION_BYTES, reads)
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
    return matrices[0] @ matrices[1], matrices[2][:3]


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

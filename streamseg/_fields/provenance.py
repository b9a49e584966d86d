"""Where a cloud came from, which is all that a batch needs to restore predictions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamseg._fields.arrays import read_only
from streamseg._formats.points import Origin
from streamseg._rendering.points import all_rows
from streamseg._typing import Array, Shape

UNMOVED = read_only(np.eye(4))


class Camera(NamedTuple):
    """In the original frames. `projection`, (3, 4), takes the camera's frame to pixels times depth."""

    lidar_to_camera: Array
    projection: Array
    image_shape: Shape | None


class Provenance(NamedTuple):
    """Attributes:
    matrix: (4, 4) float64, from the original points to the present ones.
    indices: (N,) each point's row in the file, or −1 if it was pasted. None once a map has lost track.
    original_count, original_labels: Of the file, with the points that were dropped since.
    stand_ins: After grid sampling, for each row of the file the row that was kept in its cell, or else its own.
    """

    columns: tuple[str, ...]
    origin: Origin
    matrix: Array
    indices: Array | None
    original_count: int
    original_labels: Array | None
    camera: Camera | None = None
    class_names: tuple[str, ...] | None = None
    stand_ins: Array | None = None

    @property
    def is_whole(self) -> bool:
        """Whether the points are still the file's, in its order."""
        return self.indices is not None and np.array_equal(self.indices, np.arange(self.original_count))

    def stand_ins_with(self, kept: Array) -> Array:
        """`stand_ins`, once the file's row `kept[i]` stands in for the present point i. A pasted point has none, −1."""
        assert self.indices is not None
        own, is_known = np.arange(self.original_count, dtype=np.int32), (self.indices >= 0) & (kept >= 0)
        own[self.indices[is_known]] = kept[is_known]
        return own if self.stand_ins is None else own.take(self.stand_ins)

    def original_to_image(self, image_matrix: Array) -> Array:
        """(3, 4), from the file's points."""
        assert self.camera is not None
        matrix: Array = image_matrix.dot(self.camera.projection).dot(self.camera.lidar_to_camera)
        return matrix

    def lidar_to_image(self, image_matrix: Array) -> Array | None:
        if self.camera is None:
            return None
        original = self.original_to_image(image_matrix)
        return original if self.matrix is UNMOVED else original @ np.linalg.inv(self.matrix)

    def to_arrays(self, labels: Array | None) -> dict[str, Any]:
        """What equals a freshly read cloud's is left out."""
        arrays: dict[str, Any] = {"columns": list(self.columns), "origin": list(self.origin)}
        arrays |= {"matrix": self.matrix.tolist(), "class_names": self.class_names and list(self.class_names)}
        if not self.is_whole or self.original_labels is not labels:
            arrays |= {"indices": self.indices, "original_count": self.original_count}
            arrays["original_labels"] = self.original_labels
        if self.stand_ins is not None:
            arrays["stand_ins"] = self.stand_ins
        if camera := self.camera:
            shape = camera.image_shape and list(camera.image_shape)
            arrays["camera"] = [camera.lidar_to_camera.tolist(), camera.projection.tolist(), shape]
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any], count: int, labels: Array | None) -> "Provenance":
        indices, camera = arrays.get("indices", all_rows(count)), arrays.get("camera")
        if indices is not None and (indices.shape != (count,) or indices.dtype.kind != "i"):
            raise ValueError("its points and their indices do not fit together")
        original_count, stand_ins = int(arrays.get("original_count", count)), arrays.get("stand_ins")
        if stand_ins is not None and (stand_ins.shape != (original_count,) or stand_ins.dtype.kind != "i"):
            raise ValueError("its file's points and their stand-ins do not fit together")
        return Provenance(
            msgspec.convert(arrays["columns"], tuple[str, ...]),
            msgspec.convert(arrays["origin"], Origin),
            _matrix(arrays.get("matrix", np.eye(4)), 4),
            indices,
            original_count,
            arrays.get("original_labels", labels),
            camera and Camera(_matrix(camera[0], 4), _matrix(camera[1], 3), msgspec.convert(camera[2], Shape | None)),
            msgspec.convert(arrays.get("class_names"), tuple[str, ...] | None),
            stand_ins,
        )


def _matrix(rows: Any, height: int) -> Array:
    matrix = np.array(rows, np.float64).reshape(height, 4)
    if not np.isfinite(matrix).all() or (height == 4 and np.linalg.det(matrix) == 0):
        raise ValueError("a matrix is not finite, or cannot be inverted")
    return matrix

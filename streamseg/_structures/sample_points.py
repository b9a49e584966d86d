"""The part of a Sample that is about its point cloud."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streamseg._rendering.geometry import Geometry
from streamseg._structures.cloud import Camera, Cloud, replaced_cloud
from streamseg._structures.instances import Instances3d
from streamseg._typing import Array

CLOUD_FIELDS = frozenset({"points", "point_labels", "instances3d", "lidar_to_image"})


class CloudFields:
    _key: str
    _geometry: Geometry | None
    _dropped: Mapping[str, int]
    _cloud: Cloud | None = None

    def _with(self, **state: Any) -> Self:
        raise NotImplementedError

    def _require_decoded(self, wanted: str) -> None:
        raise NotImplementedError

    @property
    def points(self) -> Array | Any:
        """(N, F) float32 about `meta.origin`, beginning with x, y, z; or None."""
        self._require_decoded("points")
        return self._cloud and self._cloud.points

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the columns of `points`."""
        return self._cloud and self._cloud.frame.columns

    @property
    def point_labels(self) -> Array | Any:
        """(N,) int64, or None."""
        self._require_decoded("point_labels")
        return self._cloud and self._cloud.per_point.get("labels")

    @property
    def point_instance_ids(self) -> Array | Any:
        """(N,) integers, or None."""
        self._require_decoded("point_instance_ids")
        return self._cloud and self._cloud.per_point.get("instance_ids")

    @property
    def instances3d(self) -> Instances3d | Any:
        """The 3D boxes, or None."""
        self._require_decoded("instances3d")
        return self._cloud and self._cloud.instances

    @property
    def lidar_to_image(self) -> Array | Any:
        """(3, 4) float64: takes a point (x, y, z, 1) as it is now to (u, v, 1) × depth in the image as it is now."""
        self._require_decoded("lidar_to_image")
        return self._cloud and self._cloud.frame.lidar_to_image(self._image_matrix())

    def select_points(self, index: Any) -> Self:
        """A copy with some of the points, by a slice, integers or booleans. Labels follow, and it can be restored."""
        cloud = self._movable_cloud()
        return self._with_cloud(cloud.selected(np.arange(len(cloud.points))[index].reshape(-1)))

    def _image_matrix(self) -> Array:
        if self._geometry is not None and not self._geometry.is_restorable and self._cloud and self._cloud.frame.camera:
            raise ValueError(f"a map changed the size of {self._key!r}'s image, so its calibration no longer holds")
        return np.eye(3) if self._geometry is None else self._geometry.matrix()

    def _movable_cloud(self) -> Cloud:
        if self._cloud is None:
            self._require_decoded("points")
            raise ValueError(f"sample {self._key!r} has no points for this step to work on")
        if self._cloud.grid is not None:
            raise ValueError("voxelize must come after all other point steps")
        return self._cloud.frozen()

    def _with_cloud(self, cloud: Cloud, **dropped: int) -> Self:
        counts = {cause: self._dropped.get(cause, 0) + count for cause, count in dropped.items() if count}
        return self._with(_cloud=cloud.frozen(), _dropped={**self._dropped, **counts})

    def _with_finite_cloud(self, cloud: Cloud) -> Self:
        finite = cloud.finite()
        return self._with_cloud(finite, not_finite=len(cloud.points) - len(finite.points))

    def _with_cloud_fields(self, fields: Mapping[str, Any]) -> Self:
        if (cloud := replaced_cloud(self._cloud, fields)) is None:
            return self._with(_cloud=None)
        if "lidar_to_image" in fields:
            camera = None
            if fields["lidar_to_image"] is not None:
                matrix = np.array(fields["lidar_to_image"], np.float64)
                if matrix.shape not in ((3, 4), (4, 4)) or not np.isfinite(matrix).all():
                    raise ValueError(f"lidar_to_image must be a finite (3, 4) or (4, 4) matrix, got {matrix.shape}")
                camera = Camera(cloud.frame.matrix, np.linalg.inv(self._image_matrix()) @ matrix[:3], None)
            cloud = cloud._replace(frame=cloud.frame._replace(camera=camera))
        return self._with_finite_cloud(cloud)

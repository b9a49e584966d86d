"""Batching point clouds, and voxelizing them straight into the batch's memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch

from streamseg._fields.arrays import read_only
from streamseg._fields.collation import Collation
from streamseg._fields.instances import Instances3d, objects_of, viewed
from streamseg._fields.objects import Objects
from streamseg._fields.points import Points
from streamseg._fields.voxels import Voxels
from streamseg._kernels.voxels import scatter
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.grid import Grid
from streamseg._typing import Array

if TYPE_CHECKING:
    from streamseg._fields.cloud import Cloud

_UNCHANGED = read_only(np.eye(3))


@dataclass
class Clouds:
    """A batch's clouds, under the names of its properties."""

    points: Points
    voxels: Voxels | None = None
    instances3d: list[Instances3d] | None = None
    lidar_to_image: torch.Tensor | None = None


def collate_clouds(clouds: Sequence["Cloud"], batch: Collation) -> Clouds:
    batch.require_alike([cloud.traits for cloud in clouds], "see columns=")
    first, ends = clouds[0], [0, *accumulate(cloud.point_count for cloud in clouds)]
    spans, columns = [slice(*pair) for pair in pairwise(ends)], first.provenance.columns
    features = batch.allocate((ends[-1], len(columns)), np.float32)
    for cloud, span in zip(clouds, spans, strict=True):
        cloud.work.rendered(features[span])

    def joined(name: str, dtype: type) -> torch.Tensor | None:
        if name not in first.per_point:
            return None
        out = batch.allocate((ends[-1], *first.per_point[name].shape[1:]), dtype)
        return torch.from_numpy(np.concatenate([cloud.per_point[name] for cloud in clouds], out=out))

    labels, ids, cells = joined("labels", np.int64), joined("instance_ids", np.int64), joined("cells", np.int32)
    offsets = torch.from_numpy(np.array(ends, np.int64))
    points = Points(torch.from_numpy(features), offsets, columns, labels, ids, batch.ignore_index, cells)
    collated = Clouds(points, None if first.grid is None else _voxelize(features, spans, points, first.grid, batch))
    if objects := [objects_of(cloud.instances) for cloud in clouds if cloud.instances is not None]:
        collated.instances3d = [viewed(Instances3d, objects_of(own)) for own in Objects.collate(objects, batch)]
    if first.provenance.camera is not None:
        moved = zip(clouds, map(calibrated_matrix, batch.keys, batch.geometries), strict=True)
        originals = np.array([cloud.provenance.original_to_image(matrix) for cloud, matrix in moved])
        matrices = originals @ np.linalg.inv(np.array([cloud.provenance.matrix for cloud in clouds]))
        collated.lidar_to_image = torch.from_numpy(matrices.astype(np.float32))
    return collated


def calibrated_matrix(key: str, geometry: Geometry | None) -> Array:
    """(3, 3), from the image that the camera took to the sample's."""
    if geometry is not None and not geometry.is_restorable:
        raise ValueError(f"a map changed the size of {key!r}'s image, so its calibration no longer holds")
    if (matrix := _UNCHANGED if geometry is None else geometry.matrix()) is None:
        raise ValueError(f"a perspective or a distortion bent {key!r}'s image, so its calibration no longer holds")
    return matrix


def _voxelize(values: Array, spans: list[slice], points: Points, grid: Grid, batch: Collation) -> Voxels:
    allocate = batch.allocate
    point_voxels = allocate((len(values),), np.int32)
    clouds, voxels_of = [read_only(values[span]) for span in spans], [point_voxels[span] for span in spans]
    assigned = [grid.assign(cloud, voxel_of) for cloud, voxel_of in zip(clouds, voxels_of, strict=True)]
    total = sum(len(keys) for keys, _, _ in assigned)
    features = allocate((total, 0 if grid.is_dynamic else grid.max_points, len(points.columns)), np.float32)
    coords, counts = allocate((total, 4), np.int32), allocate((total,), np.int32)
    dropped, start = Counter[str](), 0
    for i, (keys, outside, refused) in enumerate(assigned):
        own = slice(start, start + len(keys))
        full = scatter(clouds[i], voxels_of[i], keys, features[own], coords[own], counts[own], i, start)
        causes = {"out_of_range": outside, "too_many_voxels": refused, "voxel_full": full}
        batch.drop(i, lost := {cause: count for cause, count in causes.items() if count})
        for cause, count in lost.items():
            dropped[cause] += count
        start = own.stop
    cells, sizes, rows, stored = map(torch.from_numpy, (coords, counts, point_voxels, features))
    return Voxels(cells, sizes, rows, dropped, stored, points, grid)

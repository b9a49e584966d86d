"""Batching point clouds, and voxelizing them straight into the batch's memory."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from streamseg._batching.instances import collate_instances
from streamseg._batching.memory import Allocate
from streamseg._kernels.voxels import scatter
from streamseg._rendering.grid import Grid
from streamseg._structures.cloud import Cloud
from streamseg._structures.points import Points
from streamseg._structures.sample import Sample
from streamseg._structures.voxels import Voxels


def collate_clouds(
    samples: Sequence[Sample], clouds: Sequence[Cloud], allocate: Allocate
) -> tuple[dict[str, Any], list[dict[str, int]]]:
    """The batch's fields, and what voxelizing dropped from each sample."""

    def kind(cloud: Cloud) -> tuple[Any, ...]:
        has = ["boxes"] * (cloud.instances is not None) + ["a camera"] * (cloud.frame.camera is not None)
        return cloud.frame.columns, sorted(cloud.per_point) + has, cloud.grid

    for sample, cloud in zip(samples, clouds, strict=True):
        if kind(cloud) != kind(clouds[0]):
            raise sample._error(f"its cloud has {kind(cloud)}, but {kind(clouds[0])} in its batch; see columns=")
    first, offsets = clouds[0], np.cumsum([0, *(len(cloud.points) for cloud in clouds)])
    features = allocate((int(offsets[-1]), first.points.shape[1]), np.float32)
    np.concatenate([cloud.points for cloud in clouds], out=features)
    labels, ids = (
        torch.from_numpy(
            np.concatenate([cloud.per_point[name] for cloud in clouds], out=allocate((len(features),), np.int64))
        )
        if name in first.per_point
        else None
        for name in ("labels", "instance_ids")
    )
    points = Points(
        torch.from_numpy(features), torch.from_numpy(offsets), first.frame.columns, labels, ids, samples[0].ignore_index
    )
    fields: dict[str, Any] = {"points": points}
    if instances := [cloud.instances for cloud in clouds if cloud.instances is not None]:
        fields["instances3d"] = collate_instances(samples, instances, None, allocate)
    if first.frame.camera is not None:
        fields["lidar_to_image"] = torch.from_numpy(np.array([sample.lidar_to_image for sample in samples], np.float32))
    dropped: list[dict[str, int]] = [{} for _ in clouds]
    if first.grid is not None:
        fields["voxels"], dropped = _voxelize(clouds, points, first.grid, allocate)
    return fields, dropped


def _voxelize(
    clouds: Sequence[Cloud], points: Points, grid: Grid, allocate: Allocate
) -> tuple[Voxels, list[dict[str, int]]]:
    point_voxels = allocate((len(points.features),), np.int32)
    voxels_of = np.split(point_voxels, points.offsets[1:-1].tolist())
    assigned = [grid.assign(cloud.points, voxel_of) for cloud, voxel_of in zip(clouds, voxels_of, strict=True)]
    total = sum(len(keys) for keys, _, _ in assigned)
    features = allocate((total, 0 if grid.is_dynamic else grid.max_points, len(points.columns)), np.float32)
    coords, counts = allocate((total, 4), np.int32), allocate((total,), np.int32)
    dropped, start = [], 0
    for i, (keys, outside, refused) in enumerate(assigned):
        own = slice(start, start + len(keys))
        coords[own, 0] = i
        full = scatter(clouds[i].points, voxels_of[i], keys, features[own], coords[own], counts[own])
        voxels_of[i] += (voxels_of[i] >= 0) * np.int32(start)
        dropped.append(dict(+Counter(out_of_range=outside, too_many_voxels=refused, voxel_full=full)))
        start = own.stop
    cells, sizes, rows, stored = map(torch.from_numpy, (coords, counts, point_voxels, features))
    total_dropped = sum(map(Counter, dropped), Counter[str]())
    return Voxels(cells, sizes, rows, total_dropped, stored, points, grid), dropped

"""OpenPCDet's batches."""

from typing import Any

import numpy as np
import torch

from streamseg._structures.batch import Batch
from streamseg.interop._batches import require_batch


def to_openpcdet(batch: Batch) -> dict[str, Any]:
    """The `batch_dict` that OpenPCDet's models take, in float32 tensors, as its `load_data_to_gpu` leaves them.

    `points` is (ΣN, 1 + F), with the sample's number first. With capped voxels there are `voxels`, `voxel_num_points`
    and `voxel_coords`. `gt_boxes` is (B, M, 8), or 10 with velocities, padded with zeros: z is at the **centre**, and
    the class comes last and counts **from 1**. There are also `batch_size`, `frame_id`, `metadata` and `is_filler`.
    """
    require_batch(batch, "to_openpcdet")
    points = batch.points
    numbers = torch.repeat_interleave(points.offsets.diff()).to(points.features)
    result: dict[str, Any] = {"points": torch.cat([numbers[:, None], points.features], 1), "batch_size": len(batch)}
    result |= {"frame_id": np.array(batch.keys), "is_filler": batch.is_filler}
    result["metadata"] = [{"token": meta.image_id or meta.key} for meta in batch.meta]
    if (voxels := getattr(batch, "voxels", None)) is not None and not voxels.is_dynamic:
        result |= {"voxels": voxels.features, "voxel_num_points": voxels.counts.float()}
        result["voxel_coords"] = voxels.coords.float()
    if hasattr(batch, "instances3d"):
        rows = [torch.cat([own.boxes, own.labels[:, None] + 1], 1) for own in batch.instances3d]
        boxes = result["gt_boxes"] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        boxes[..., 2] += boxes[..., 5] / 2
    return result

"""KITTI's results format."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamseg._arguments import ordered_names
from streamseg._fields.provenance import Camera
from streamseg._formats.kitti import wrap_angle
from streamseg._structures.batch import Batch
from streamseg._typing import Array, PathLike
from streamseg.interop._coco import PerSample

_NEAREST_DEPTH = 0.1
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), (-1, 0), (-0.5, 0.5))))


def to_kitti_results(
    batch: Batch,
    folder: PathLike,
    *,
    boxes: PerSample,
    labels: PerSample,
    scores: PerSample,
    class_names: Sequence[str] | None = None,
) -> None:
    """Write `folder/<key>.txt` in KITTI's results format for each sample of `sources.kitti` that is no filler.

    Boxes that the camera cannot see are left out, as the benchmark does not score them.

    Args:
        boxes: For each sample (N, 7) **in the original LiDAR frame**: see `Batch.restore_boxes3d`.
        labels, scores: (N,) each.
        class_names: KITTI's name for each of `labels`. By default they are the source's, but they must be given if a
            map has given boxes other classes.
    """
    given = None if class_names is None else ordered_names("class_names", class_names)
    os.makedirs(folder, exist_ok=True)
    for history, is_filler, *tensors in zip(batch.histories, batch.is_filler, boxes, labels, scores, strict=True):
        frame = history.provenance
        if frame is None or frame.camera is None or frame.camera.image_shape is None or frame.class_names is None:
            raise ValueError(f"{history.identity.key!r} has no KITTI calibration and image size; use ss.sources.kitti")
        if given is None and history.identity.is_renumbered:
            raise ValueError(
                f"a map has changed the classes of {history.identity.key!r}; give class_names= for the labels here"
            )
        names = given or frame.class_names
        own_boxes, own_labels, own_scores = (tensor.cpu().double().numpy(force=True) for tensor in tensors)
        if not np.isin(own_labels, range(len(names))).all():
            raise ValueError(f"labels must be 0 to {len(names) - 1}, for {names}")
        lines = []
        for box, label, score in zip(own_boxes, own_labels, own_scores, strict=True):
            if (values := _camera_values(box, frame.camera, frame.camera.image_shape)) is not None:
                lines.append(f"{names[int(label)]} -1 -1 {' '.join(f'{v:.4f}' for v in (*values, score))}\n")
        if not is_filler:
            # Joined sets repeat their names, so each has a folder.
            (own := Path(folder, *(prefix for _, prefix in history.identity.parts))).mkdir(parents=True, exist_ok=True)
            (own / f"{os.path.basename(history.identity.key)}.txt").write_text("".join(lines), "utf-8")


def _camera_values(box: Array, camera: Camera, shape: tuple[int, int]) -> list[float] | None:
    """Alpha, the 2D box, height, width, length, the bottom's centre and rotation_y."""
    centre = (camera.lidar_to_camera @ [*box[:3], 1])[:3]
    (length, width, height), turn = box[3:6], -box[6] - math.pi / 2
    rotation = np.array([(math.cos(turn), 0, math.sin(turn)), (0, 1, 0), (-math.sin(turn), 0, math.cos(turn))])
    corners = _CORNERS * (length, height, width) @ rotation.T + centre
    corners[:, 2] = np.maximum(corners[:, 2], _NEAREST_DEPTH)  # a corner behind the camera would project mirrored
    projected = corners @ camera.projection[:, :3].T + camera.projection[:, 3]
    pixels = (projected[:, :2] / projected[:, 2:]).clip(0, (shape[1] - 1, shape[0] - 1))
    if centre[2] <= 0 or not (pixels.max(0) > pixels.min(0)).all():
        return None
    alpha, turn = wrap_angle(turn - math.atan2(centre[0], centre[2])), wrap_angle(turn)
    return [alpha, *pixels.min(0), *pixels.max(0), height, width, length, *centre, turn]

"""Pointcept's inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from streamseg._arguments import flag, ordered_names
from streamseg._structures.batch import Batch
from streamseg.interop._batches import require_batch


def to_pointcept(batch: Batch, *, features: Sequence[str] | None = None, inverse: bool = False) -> dict[str, Any]:
    """The dict that Pointcept's models take, with all clouds one after another.

    It has `coord` (N, 3), `feat` (N, C), `offset` (B,) with each cloud's end, `name` and `is_filler`. As far as the
    batch has them, it also has `grid_coord` (N, 3), `segment` and `instance`. In the last two, −1 stands for none, and
    classes move down to begin at 0 if the batch ignores 0, as SemanticKITTI does.

    Args:
        features: The columns of `feat`. By default they are all but x, y and z.
        inverse: For validation, add `inverse`, which gives each point of the files its row, and their `origin_segment`.
    """
    require_batch(batch, "to_pointcept")
    points = batch.points
    names = points.columns[3:] if features is None else ordered_names("features", features)
    if not names or not set(names) <= set(points.columns):
        raise ValueError(f"features must name some of the batch's columns {points.columns}, got {features!r}")

    def their_classes(labels: Tensor) -> Tensor:
        return labels - 1 if points.ignore_index == 0 else labels.masked_fill(labels == points.ignore_index, -1)

    inputs: dict[str, Any] = {"coord": points.features[:, :3].contiguous(), "offset": points.offsets[1:]}
    inputs["feat"] = points.features[:, list(map(points.columns.index, names))]
    inputs |= {"name": batch.keys, "is_filler": batch.is_filler}
    if points.cells is not None:
        inputs["grid_coord"] = points.cells.long()
    if points.labels is not None:
        inputs["segment"] = their_classes(points.labels)
    if points.instance_ids is not None:
        inputs["instance"] = points.instance_ids - 1
    if flag("inverse", inverse):
        rows = torch.arange(len(points.features), device=points.features.device)
        inputs["inverse"] = torch.cat(batch.restore_points(rows, per="point", fill=-1))
        if (inputs["inverse"] < 0).any():
            raise ValueError(f"inverse=True needs a row for every point, but some were dropped: {dict(batch.dropped)}")
        if points.labels is not None:
            inputs["origin_segment"] = their_classes(torch.cat(batch.original_point_labels))
    return inputs

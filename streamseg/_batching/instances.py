"""Batching objects."""

from collections.abc import Sequence

import numpy as np
import torch

from streamseg._batching.memory import Allocate
from streamseg._structures.instances import Instances
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


def collate_instances(
    samples: Sequence[Sample], all_instances: Sequence[Instances], canvas: Shape | None, allocate: Allocate
) -> list[Instances]:
    """Each sample's objects as tensors, with masks of the whole `canvas`."""
    collated = []
    for sample, instances in zip(samples, all_instances, strict=True):
        if set(instances.fields) != set(all_instances[0].fields):
            raise sample._error(f"its instances have {instances.fields}, but {all_instances[0].fields} in its batch")
        fields = {name: torch.from_numpy(values.copy()) for name, values in instances._fields.items()}
        if instances._masks is not None and canvas is not None:
            masks = allocate((len(instances), *canvas), np.bool_)
            instances._masks.render_into(masks)
            fields["masks"] = torch.from_numpy(masks)
        collated.append(instances._of(fields, None, instances._mirror_order))
    return collated

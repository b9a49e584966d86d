"""MMSelfSup's batches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from streamseg._arguments import option
from streamseg._structures.batch import Batch
from streamseg.interop._batches import require_batch
from streamseg.interop._openmmlab import data_elements, pixels_of, plain_meta

# Their key: our field, and mmengine's container.
_ALGORITHM_KEYS = {
    "gt_label": ("labels", "LabelData"),
    "pred_label": ("pred_label", "LabelData"),
    "sample_idx": ("indices", "InstanceData"),
    "mask": ("patch_mask", "InstanceData"),
}
# These get a first axis of 1, so that they can share an InstanceData, whose fields have one length.
_PATCH_KEYS = ("patch_label", "patch_box", "unpatched_img")


def to_mmselfsup(
    batch: Batch,
    *,
    algorithm_keys: Sequence[str] = (),
    pseudo_label_keys: Sequence[str] = (),
    meta_keys: Sequence[str] = (),
) -> dict[str, Any]:
    """What PackSelfSupInputs and MMSelfSup's loader give. It needs mmengine.

    `inputs` is a list of views, each (B, C, H, W): BGR until they are normalised, and then RGB. `data_samples` has
    a SelfSupDataSample for each sample.

    Args:
        algorithm_keys: Any of "gt_label" (`batch.labels`), "sample_idx" (`batch.indices`), "mask"
            (`batch.patch_mask`, as 0 and 1) and "pred_label" (the extra of that name). Each lands in its `.value`.
        pseudo_label_keys: Names in `batch.pseudo_labels`, for `pseudo_label`. Their lengths must agree.
        meta_keys: Any of "img_path", "ori_shape", "img_shape", "scale_factor", "flip" and "flip_direction", which
            tell of the steps before `views`; and the names of extras. "is_filler" is always there.
    """
    require_batch(batch, "to_mmselfsup")
    given = {"algorithm_keys": algorithm_keys, "pseudo_label_keys": pseudo_label_keys, "meta_keys": meta_keys}
    for name, keys in given.items():
        if isinstance(keys, str):
            raise TypeError(f"{name} must be a list, such as [{keys!r}]")
    elements, views = data_elements(), getattr(batch, "views", [batch])
    targets = {key: _target(batch, views, option("algorithm_keys", key, _ALGORITHM_KEYS)) for key in algorithm_keys}
    pseudo_labels = {key: _pseudo_label(batch, views, key) for key in pseudo_label_keys}
    if len({values.shape[1] for values in pseudo_labels.values()}) > 1:
        lengths = ", ".join(f"{key} has {values.shape[1]}" for key, values in pseudo_labels.items())
        raise ValueError(f"pseudo_label_keys share one InstanceData, so their lengths must agree, but {lengths}")
    samples = []
    for i, is_filler in enumerate(batch.is_filler.tolist()):
        known = plain_meta(batch.meta[i]) | {"is_filler": is_filler} | {name: v[i] for name, v in batch.extras.items()}
        metainfo = {option("meta_keys", key, known): known[key] for key in (*meta_keys, "is_filler")}
        sample = elements.selfsup_sample_class()(metainfo=metainfo)
        for key, values in targets.items():
            setattr(sample, key, getattr(elements, _ALGORITHM_KEYS[key][1])(value=values[i]))
        if pseudo_labels:
            sample.pseudo_label = elements.InstanceData(**{key: values[i] for key, values in pseudo_labels.items()})
        samples.append(sample)
    return {"inputs": [pixels_of(view) for view in views], "data_samples": samples}


def _target(batch: Batch, views: list[Batch], key: str) -> Tensor:
    """(B, N, …). What the whole sample lacks comes from the first view that has it."""
    if key == "pred_label":
        values = batch.extras.get(key)
        if not isinstance(values, Tensor):
            raise ValueError("pred_label must be in each sample's extras, as a number or an array of one shape")
    else:
        field = _ALGORITHM_KEYS[key][0]
        values = getattr(next((part for part in (batch, *views) if hasattr(part, field)), batch), field).long()
    return _with_length(values)


def _pseudo_label(batch: Batch, views: list[Batch], key: str) -> Tensor:
    """(B, N, …)."""
    known = {name: v for part in (*views[::-1], batch) for name, v in getattr(part, "pseudo_labels", {}).items()}
    if key not in known:
        raise ValueError(f"pseudo_label_keys names {key!r}, but the batch's pseudo-labels are {list(known)}")
    values: Tensor = known[key]
    if key == "unpatched_img" and values.dtype == torch.uint8 and values.shape[-1] == 3:
        values = values.flip(-1)
    return values[:, None] if key in _PATCH_KEYS else _with_length(values)


def _with_length(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 1 else values

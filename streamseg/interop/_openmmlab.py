"""What the batches for OpenMMLab's toolboxes share."""

from importlib import import_module
from types import ModuleType
from typing import Any

from torch import Tensor

from streamseg._errors import missing_extra
from streamseg._structures.batch import Batch
from streamseg._structures.meta import Meta


def data_elements() -> ModuleType:
    """`_data_elements`, which is imported late because it needs mmengine."""
    try:
        return import_module("streamseg.interop._data_elements")
    except ImportError as error:
        advice = missing_extra("mmengine-lite", "openmmlab")
        raise ImportError(f"data samples need mmengine ({error}); {advice}") from error


def pixels_of(batch: Batch) -> Tensor:
    """(B, C, H, W). OpenMMLab's colour images are BGR until Normalize makes them RGB."""
    pixels = batch.images.tensors
    return pixels.flip(1) if pixels.shape[1] == 3 and batch.meta[0].mean is None else pixels


def plain_meta(meta: Meta) -> dict[str, Any]:
    """Under mmcv 2's keys."""
    return {
        "img_path": meta.path,
        "ori_shape": meta.ori_shape,
        "img_shape": meta.img_shape,
        "scale_factor": (meta.scale_x, meta.scale_y),
        "flip": meta.flip,
        "flip_direction": meta.flip_direction,
    }

"""mmengine data samples: the toolbox's own class if it is installed, or else one with the same fields."""

from functools import cache
from importlib import import_module
from typing import Any

from mmengine.structures import BaseDataElement, InstanceData, LabelData, PixelData

from streamseg._typing import Array


def _typed_field(name: str, kind: Any) -> property:
    """mmengine takes a property over a private attribute as a data field."""

    def store(sample: Any, value: Any) -> None:
        if not isinstance(value, kind):
            raise _WrongType(f"{name} must be a {kind.__name__}, got a {type(value).__name__}")
        sample.set_field(value, f"_{name}")

    return property(lambda sample: getattr(sample, f"_{name}"), store, lambda sample: delattr(sample, f"_{name}"))


class _WrongType(TypeError, AssertionError):
    """The toolboxes' own classes assert, so code that is written for them catches this too."""


class SegDataSample(BaseDataElement):  # type: ignore[misc]
    gt_sem_seg = _typed_field("gt_sem_seg", PixelData)
    pred_sem_seg = _typed_field("pred_sem_seg", PixelData)
    seg_logits = _typed_field("seg_logits", PixelData)


class DetDataSample(BaseDataElement):  # type: ignore[misc]
    gt_instances = _typed_field("gt_instances", InstanceData)
    ignored_instances = _typed_field("ignored_instances", InstanceData)
    pred_instances = _typed_field("pred_instances", InstanceData)
    gt_sem_seg = _typed_field("gt_sem_seg", PixelData)


class SelfSupDataSample(BaseDataElement):  # type: ignore[misc]
    gt_label = _typed_field("gt_label", LabelData)
    pred_label = _typed_field("pred_label", LabelData)
    sample_idx = _typed_field("sample_idx", InstanceData)
    mask = _typed_field("mask", BaseDataElement)
    pseudo_label = _typed_field("pseudo_label", BaseDataElement)


@cache
def _theirs_or(ours: type, toolbox: str) -> Any:
    try:
        return getattr(import_module(f"{toolbox}.structures"), ours.__name__)
    except (ImportError, AssertionError):  # a toolbox asserts the version of mmcv when it is imported
        return ours


def seg_sample_class() -> Any:
    return _theirs_or(SegDataSample, "mmseg")


def det_sample_class() -> Any:
    return _theirs_or(DetDataSample, "mmdet")


def bitmap_masks(masks: Array) -> Any:
    """(N, H, W) uint8 in mmdetection's container, or as they are without it."""
    if det_sample_class() is DetDataSample:
        return masks
    return import_module("mmdet.structures.mask").BitmapMasks(masks, *masks.shape[1:])


def selfsup_sample_class() -> Any:
    return _theirs_or(SelfSupDataSample, "mmselfsup")

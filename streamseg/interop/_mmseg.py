"""mmsegmentation's batches."""

import os
from typing import Any, Literal

import numpy as np
from torch import Tensor

from streamseg._arguments import flag, option
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Window
from streamseg._structures.batch import Batch
from streamseg._typing import Shape
from streamseg.interop._batches import require_batch
from streamseg.interop._openmmlab import data_elements, pixels_of, plain_meta

_GEOMETRY_KEYS = ("ori_shape", "img_shape", "pad_shape", "scale_factor", "flip", "flip_direction")
META_KEYS = {
    "0.x": ("filename", "ori_filename", *_GEOMETRY_KEYS, "img_norm_cfg"),
    "1.x": ("img_path", "seg_map_path", *_GEOMETRY_KEYS, "reduce_zero_label"),
}


def to_mmseg(batch: Batch, *, version: Literal["0.x", "1.x"] = "0.x", test: bool | None = None) -> dict[str, Any]:
    """What mmsegmentation's loader gives its models. Images are BGR until they are normalised, and then RGB.

    Args:
        version: "0.x" gives `img` (B, 3, H, W), `img_metas` and `gt_semantic_seg` (B, 1, H, W). "1.x" gives
            `inputs`, a list of (3, H, W) without the batch's padding, and `data_samples`; it needs mmengine.
        test: Give the form for inference. In 0.x, that is `img` and `img_metas` as lists of views. In 1.x, labels
            have their original size, and only a batch with views gives lists of views. By default it is true for
            a batch that has views or has no `semantic`, as `from_mmseg` makes for a test pipeline.
    """
    require_batch(batch, "to_mmseg")
    option("version", version, META_KEYS)
    views = getattr(batch, "views", None)
    is_test = not hasattr(batch, "semantic") if test is None else flag("test", test)
    packed = [(_packed_0 if version == "0.x" else _packed_1)(view, is_test) for view in views or [batch]]
    if views or (is_test and version == "0.x"):
        return {key: [view[key] for view in packed] for key in packed[0]}
    return packed[0]


def _packed_0(batch: Batch, is_test: bool) -> dict[str, Any]:
    pixels = pixels_of(batch)
    channels = pixels.shape[1]
    metas = []
    for meta, (geometry, facts, is_filler) in zip(batch.meta, _facts(batch), strict=True):
        norm = {
            "mean": np.array(meta.mean or [0] * channels, np.float32),
            "std": np.array(meta.std or [1] * channels, np.float32),
            "to_rgb": meta.mean is not None,
        }
        metas.append(
            {
                "filename": meta.path,
                "ori_filename": facts.get("ori_filename", os.path.basename(meta.path or meta.key)),
                "ori_shape": (*meta.ori_shape, channels),
                "img_shape": (*_unpadded(geometry), channels),
                "pad_shape": (*meta.pad_shape, channels),
                "scale_factor": np.array([meta.scale_x, meta.scale_y] * 2, np.float32),
                "flip": meta.flip,
                "flip_direction": meta.flip_direction or "horizontal",
                "img_norm_cfg": norm,
                "is_filler": is_filler,
            }
        )
    labels = {} if is_test else {"gt_semantic_seg": batch.semantic[:, None]}
    return {"img": pixels, "img_metas": metas, **labels}


def _packed_1(batch: Batch, is_test: bool) -> dict[str, Any]:
    elements, pixels = data_elements(), pixels_of(batch)
    labels: list[Tensor] | None = getattr(batch, "original_semantic", None) if is_test else list(batch.semantic)
    inputs, samples = [], []
    for i, (geometry, facts, is_filler) in enumerate(_facts(batch)):
        real = _unpadded(geometry)
        height, width = batch.histories[i].own_shape or geometry.shape
        metainfo = plain_meta(batch.meta[i]) | {"img_shape": (height, width), "is_filler": is_filler}
        metainfo |= {key: facts[key] for key in ("seg_map_path", "reduce_zero_label") if key in facts}
        if real != (height, width):
            metainfo["pad_shape"] = (height, width, pixels.shape[1])
            metainfo["padding_size"] = (0, width - real[1], 0, height - real[0])  # models cut it off their predictions
        sample = elements.seg_sample_class()(metainfo=metainfo)
        if labels is not None:
            label = labels[i] if is_test else labels[i][:height, :width].contiguous()
            sample.gt_sem_seg = elements.PixelData(data=label[None])
        inputs.append(pixels[i, :, :height, :width].contiguous())
        samples.append(sample)
    return {"inputs": inputs, "data_samples": samples}


def _facts(batch: Batch) -> list[tuple[Geometry, dict[str, Any], bool]]:
    """For each sample: its geometry, what `from_mmseg` noted of its files, and whether it is a filler."""
    geometries = [history.geometry or Geometry.of((0, 0)) for history in batch.histories]
    noted = batch.extras.get("mmseg", [{}] * len(batch))
    return list(zip(geometries, noted, batch.is_filler.tolist(), strict=True))


def _unpadded(geometry: Geometry) -> Shape:
    """The canvas before the last pads. Unlike `meta.img_shape`, it includes the corners that a rotation left empty."""
    shape = geometry.shape
    for move in reversed(geometry.moves):
        if not isinstance(move, Window) or move.top or move.left or any(np.less(move.after, move.before)):
            break
        shape = move.before
    return shape

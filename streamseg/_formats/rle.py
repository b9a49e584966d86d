"""COCO's polygons and run-length encodings, as the runs of `_kernels.masks`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from streamseg._kernels.masks import runs_of_rle
from streamseg._typing import Array, Shape


def parse_rle(text: bytes) -> tuple[Array, int]:
    """The runs, and the pixels that they span with their gaps: −1 if `text` is malformed."""
    return runs_of_rle(np.frombuffer(text, np.uint8))


def compress_counts(counts: list[int], shape: Shape) -> bytes:
    uncompressed: Any = {"counts": counts, "size": list(shape)}
    text: bytes = coco_mask.frPyObjects([uncompressed], *shape)[0]["counts"]
    return text


def rle_box(text: bytes, shape: Shape) -> tuple[float, float, float, float]:
    """xyxy."""
    left, top, width, height = coco_mask.toBbox({"size": list(shape), "counts": text})
    return left, top, left + width, top + height


def polygon_runs(rings: Sequence[Array], shape: Shape) -> Array:
    """The union of `rings`, each x0, y0, x1, y1, … in pixels, exactly as COCO's own tools fill them."""
    if not rings:
        return np.empty((0, 2), np.int64)
    parts = coco_mask.frPyObjects([ring.tolist() for ring in rings], *shape)
    return parse_rle((parts[0] if len(parts) == 1 else coco_mask.merge(parts))["counts"])[0]


def value_runs(pixels: Array) -> tuple[Array, Array]:
    """All runs of equal values in (H, W), and the value of each."""
    flat = pixels.ravel(order="F")
    edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    return np.stack([edges[:-1], edges[1:]], axis=1), flat[edges[:-1]]


def encode_masks(masks: Array) -> list[dict[str, Any]]:
    """(N, H, W) bool as the JSON values of COCO's results."""
    encoded = coco_mask.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8)) if len(masks) else []
    return [{"size": list(rle["size"]), "counts": rle["counts"].decode()} for rle in encoded]

"""COCO's polygons and run-length encodings, as the runs of `_kernels.masks`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from streamseg._formats.limits import LONGEST_RING_PIXELS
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


def run_pixels(runs: Array) -> Array:
    """The index of each pixel in `runs`."""
    lengths = runs[:, 1] - runs[:, 0]
    pixels: Array = np.repeat(runs[:, 1] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    return pixels


def united_runs(runs: Array) -> Array:
    """The pixels of runs that may overlap, as runs in order."""
    runs = runs[np.argsort(runs[:, 0])]
    reach = np.maximum.accumulate(runs[:, 1])
    is_first = runs[:, 0] > np.concatenate([[-1], reach])[:-1]
    return np.stack([runs[is_first, 0], reach[np.roll(is_first, -1)]], axis=1)


def parse_starts_and_lengths(text: str) -> Array:
    """The runs in "start length start length …", where pixels count from 1.

    Raises:
        ValueError: If it is anything else.
    """
    try:
        pairs = np.array(text.split(), np.uint32).astype(np.int64).reshape(-1, 2)
    except (ValueError, OverflowError):
        raise ValueError(f"expected pairs of a start and a length, found {text[:40]!r}") from None
    runs = np.stack([pairs[:, 0], pairs.sum(1)], axis=1) - 1
    if (np.diff(runs.ravel(), prepend=0) < 0).any():
        raise ValueError("expected starts that count pixels from 1, each past the run before it")
    return runs


def encode_masks(masks: Array) -> list[dict[str, Any]]:
    """(N, H, W) bool as the JSON values of COCO's results."""
    encoded = coco_mask.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8)) if len(masks) else []
    return [{"size": list(rle["size"]), "counts": rle["counts"].decode()} for rle in encoded]


def require_fillable(shapes: Iterable[Sequence[Array] | bytes], shape: Shape) -> None:
    """For outlines that no annotation reader has checked. pycocotools crashes on wild points, and kernels trust runs.

    Raises:
        ValueError: If an RLE does not cover `shape`, or a ring is malformed or too long.
    """
    for form in shapes:
        if isinstance(form, bytes):
            if parse_rle(form)[1] != shape[0] * shape[1]:
                raise ValueError(f"an RLE does not add up to {shape[0]} × {shape[1]} pixels")
            continue
        for ring in form:
            if ring.ndim != 1 or len(ring) < 6 or len(ring) % 2 or not np.abs(ring).max() <= LONGEST_RING_PIXELS / 4:
                raise ValueError("a polygon is malformed, or far outside its image")
            if np.abs(ring[2:] - ring[:-2]).sum() > LONGEST_RING_PIXELS:
                raise ValueError(f"a polygon's perimeter is past the limit of {LONGEST_RING_PIXELS:,} pixels")

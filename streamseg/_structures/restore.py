"""Taking a prediction from a sample's geometry to the original's, or to another view's."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamseg._rendering.coordinates import determinant
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Mirror, Scale, Warp, Window, trace
from streamseg._typing import Shape

_TIE = 1e-3
"""A centre on the border of two pixels takes the later one, as labels do, whichever way float32 rounds."""


def with_fill(prediction: Tensor, fill: float | None, ignore_index: int) -> tuple[Tensor, float]:
    """The value for what has no prediction, and `prediction` in a type that holds it."""
    if prediction.is_floating_point() or prediction.dtype == torch.bool:
        return prediction, fill or 0
    fill, limits = ignore_index if fill is None else fill, torch.iinfo(prediction.dtype)
    return prediction if limits.min <= fill <= limits.max else prediction.long(), fill


def restore_dense(
    prediction: Tensor, geometry: Geometry, fill: float | None, ignore_index: int, align_corners: bool
) -> Tensor:
    """Take (K, h, w) or (h, w), which spans the whole canvas at any stride, to (K, H, W) or (H, W) of the original."""
    planes, fill = with_fill(prediction if prediction.ndim == 3 else prediction[None], fill, ignore_index)
    planes = _undo_moves(planes, geometry, fill, align_corners)
    return planes if prediction.ndim == 3 else planes[0]


def _undo_moves(prediction: Tensor, geometry: Geometry, fill: float, align_corners: bool) -> Tensor:
    if len(prediction) == 0:
        return prediction.new_empty((0, *geometry.original))
    prediction = _resize(prediction, geometry.shape, align_corners)
    for move in reversed(geometry.moves):
        if isinstance(move, Scale):
            prediction = _resize(prediction, move.before, align_corners)
        elif isinstance(move, Mirror):
            prediction = prediction.flip([dim for dim, on in ((-2, move.vertical), (-1, move.horizontal)) if on])
        elif isinstance(move, Warp):
            prediction = _undo_warp(prediction, move, fill)
        else:
            prediction = _undo_window(prediction, move, fill)
    return prediction


def _resize(prediction: Tensor, shape: Shape, align_corners: bool) -> Tensor:
    if prediction.shape[-2:] == shape:
        return prediction
    if prediction.is_floating_point():
        return functional.interpolate(prediction[None], shape, mode="bilinear", align_corners=align_corners)[0]
    for dim, size in zip((-2, -1), shape, strict=True):
        centres = 2 * torch.arange(size, device=prediction.device) + 1
        prediction = prediction.index_select(dim, centres * prediction.shape[dim] // (2 * size))
    return prediction


def _undo_window(prediction: Tensor, move: Window, fill: float) -> Tensor:
    (height, width), top, left = move.before, move.top, move.left
    y, x = max(top, 0), max(left, 0)
    inside = prediction[:, y - top : max(height - top, 0), x - left : max(width - left, 0)]
    if inside.shape[-2:] == move.before:
        return inside
    restored = prediction.new_full((len(prediction), height, width), fill)
    restored[:, y : y + inside.shape[1], x : x + inside.shape[2]] = inside
    return restored


def _undo_warp(prediction: Tensor, move: Warp, fill: float) -> Tensor:
    (a, b, c), (d, e, f) = move.inverse().tolist()
    back = Warp(move.after, move.before, ((a, b, c), (d, e, f)))
    rows, columns = (torch.from_numpy(indices).to(prediction.device) for indices in trace((back,), move.before))
    if prediction.is_floating_point():
        ys, xs = np.indices(move.before) + 0.5
        points = np.dstack([xs, ys, np.ones_like(xs)]) @ np.array(move.matrix).T
        grid = torch.from_numpy(2 * points / move.after[::-1] - 1).to(prediction.device, torch.float32)
        restored = _sampled(prediction, grid)
    else:
        restored = prediction[:, rows, columns]
    return restored.masked_fill(rows < 0, fill)


def warp_dense(prediction: Tensor, source: Geometry, target: Geometry, fill: float) -> tuple[Tensor, Tensor]:
    """Take (K, h, w), which spans the canvas of `source`, to (K, H, W) of `target`, and say where that is valid."""
    (a, b, c), (d, e, f), _ = (source.matrix() @ np.linalg.inv(target.matrix())).tolist()
    ys, xs = (torch.arange(side, device=prediction.device, dtype=torch.float32) + 0.5 for side in target.shape)
    us, vs = a * xs + b * ys[:, None] + c, d * xs + e * ys[:, None] + f
    height, width = source.shape

    def nearest(planes: Tensor) -> Tensor:
        rows, columns = (
            ((at + _TIE) * (size / side)).long().clamp(0, size - 1)
            for at, size, side in ((vs, planes.shape[-2], height), (us, planes.shape[-1], width))
        )
        return planes[..., rows, columns]

    is_inside = (us >= -_TIE) & (us < width - _TIE) & (vs >= -_TIE) & (vs < height - _TIE)
    source_padding, target_padding = (torch.from_numpy(view.padding()).to(us.device) for view in (source, target))
    is_valid = is_inside & ~nearest(source_padding) & ~target_padding
    if prediction.is_floating_point():
        warped = _sampled(prediction, torch.stack([2 * us / width - 1, 2 * vs / height - 1], -1))
    else:
        warped = nearest(prediction)
    return warped.masked_fill(~is_valid, fill), is_valid


def _sampled(prediction: Tensor, grid: Tensor) -> Tensor:
    """`grid` is (H, W, 2) float32 of x and y, from −1 to 1 across the prediction."""
    sampled = functional.grid_sample(prediction[None].float(), grid[None], "bilinear", "border", align_corners=False)
    return sampled[0].to(prediction.dtype)


def _to_original(points: Tensor, geometry: Geometry) -> Tensor:
    """(..., 2) of x and y. Without a matrix product, which autocast or TF32 would round."""
    (a, b, c), (d, e, f), _ = np.linalg.inv(geometry.matrix()).tolist()
    x, y = points.unbind(-1)
    return torch.stack([a * x + b * y + c, d * x + e * y + f], -1)


def restore_boxes(boxes: Tensor, geometry: Geometry, clip: bool) -> Tensor:
    """(N, 4) float32 xyxy, from the canvas to the original."""
    corners = _to_original(boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], geometry)
    restored = torch.cat([corners.amin(1), corners.amax(1)], 1)
    return restored.clamp(min=0).minimum(restored.new_tensor(geometry.original[::-1] * 2)) if clip else restored


def restore_keypoints(keypoints: Tensor, geometry: Geometry, mirror_order: tuple[int, ...] | None) -> Tensor:
    """(N, K, 2 or more) float32, from the canvas to the original. Columns after x and y stay as they are."""
    if mirror_order is not None and determinant(geometry.matrix()) < 0:
        keypoints = keypoints[:, np.argsort(mirror_order).tolist()]
    return torch.cat([_to_original(keypoints[..., :2], geometry), keypoints[..., 2:]], -1)

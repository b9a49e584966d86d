"""Undoing a sample's geometry on a prediction."""

import torch
from torch import Tensor
from torch.nn import functional

from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Mirror, Scale, Window
from streamseg._typing import Shape


def restore_dense(prediction: Tensor, geometry: Geometry, fill: float, align_corners: bool) -> Tensor:
    """Take (K, h, w), which spans the whole canvas at any stride, to (K, H, W) of the original."""
    prediction = _resize(prediction, geometry.shape, align_corners)
    for move in reversed(geometry.moves):
        if isinstance(move, Scale):
            prediction = _resize(prediction, move.before, align_corners)
        elif isinstance(move, Mirror):
            prediction = prediction.flip([dim for dim, on in ((-2, move.vertical), (-1, move.horizontal)) if on])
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

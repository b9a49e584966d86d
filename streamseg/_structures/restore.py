"""Taking a prediction from a sample's geometry to the original's, or to another view's."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, cast

import numpy as np
import torch
from torch import Tensor

from streamseg._fields.arrays import to_numpy
from streamseg._fields.field import Field
from streamseg._fields.objects import Objects
from streamseg._fields.provenance import Provenance
from streamseg._rendering import rotated
from streamseg._rendering.box import Box
from streamseg._rendering.boxes3d import is_upright, transform_boxes
from streamseg._rendering.coordinates import bounds_of, box_outlines
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.masks import Masks
from streamseg._rendering.moves import Window
from streamseg._rendering.moves.general import pixel_centres, sampled_planes
from streamseg._rendering.moves.move import points_after, points_before
from streamseg._rendering.moves.scale import resized_planes
from streamseg._structures.meta import History
from streamseg._typing import Array, Shape

if TYPE_CHECKING:
    from streamseg._structures.batch import Batch

BoxFrame = Literal["image", "batch"]
_TIE = 1e-3
"""A centre on the border of two pixels takes the later one, as labels do, whichever way float32 rounds."""


def geometries(batch: "Batch") -> list[Geometry]:
    if "views" in batch.fields:
        raise ValueError("each view has its own geometry; restore with batch.views[i]")
    for key, history in zip(batch.keys, batch.histories, strict=True):
        if history.geometry is None or not history.geometry.is_restorable:
            raise ValueError(
                f"cannot restore {key!r}: it has no pixels, or they were moved by a step that has no way back, such as "
                "a mosaic, a map that resizes, or another library's transform; evaluate with streamseg's own steps, "
                "or with transforms that native=True translates"
            )
    return [history.geometry for history in batch.histories if history.geometry]


def pairs(
    batch: "Batch", predictions: Tensor | Sequence[Tensor], expected: str, fits: Callable[[tuple[int, ...]], bool]
) -> list[tuple[Tensor, Geometry]]:
    shapes = [tuple(one.shape) if isinstance(one, Tensor) else () for one in predictions]
    if len(shapes) != len(batch) or not all(map(fits, shapes)):
        raise ValueError(f"expected a tensor {expected} for each of {len(batch)} samples, got {shapes!r:.80}")
    return list(zip(predictions, geometries(batch), strict=True))


def dense_pairs(batch: "Batch", predictions: Tensor | Sequence[Tensor]) -> list[tuple[Tensor, Geometry]]:
    """A prediction whose size fits the image alone would be stretched over the padding, so it is refused."""
    found = pairs(batch, predictions, "(K, h, w) or (h, w)", lambda shape: len(shape) in (2, 3))
    for (one, geometry), history in zip(found, batch.histories, strict=True):
        size = one.shape[-2:]
        if geometry.is_padded and not _is_strided(size, geometry.shape, 1):
            unpadded = history.meta().img_shape, history.own_shape or geometry.shape
            if any(_is_strided(size, shape, 0) for shape in unpadded):
                raise ValueError(
                    f"the prediction for {history.identity.key!r} is {tuple(size)}, which fits its image without the "
                    f"padding, but it must span the padded batch {geometry.shape}; pad it right and bottom"
                )
    return found


def _is_strided(size: Sequence[int], shape: Shape, slack: int) -> bool:
    """Whether one whole stride takes `shape` to `size`, rounded either way, or past stride 1 within `slack` cells."""
    rough = max(shape) // max(*size, 1)
    return tuple(size) == shape or any(
        all(abs(cells - side / stride) < 1 + slack / 2 for cells, side in zip(size, shape, strict=True))
        for stride in range(max(rough // 2, 2), 2 * rough + 2)
    )


def provenances(histories: Sequence[History]) -> list[Provenance]:
    return [history.provenance for history in histories if history.provenance is not None]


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
    if len(planes) == 0:
        return planes.new_empty((0, *geometry.original))
    planes = resized_planes(planes, geometry.shape, align_corners)
    for move in reversed(geometry.moves):
        planes = move.undone(planes, fill, align_corners)
    return planes if prediction.ndim == 3 else planes[0]


def _places_in(source: Geometry, target: Geometry, device: torch.device) -> tuple[Tensor, ...]:
    """The x and the y on the canvas of `source` of each pixel of `target`."""
    if (forwards := source.matrix()) is None or (matrix := target.matrix()) is None:
        points = points_after(source.moves, points_before(target.moves, pixel_centres(target.shape)))
        return torch.from_numpy(points.astype(np.float32)).to(device).unbind(-1)
    (a, b, c), (d, e, f), _ = (forwards @ np.linalg.inv(matrix)).tolist()
    ys, xs = (torch.arange(side, device=device, dtype=torch.float32) + 0.5 for side in target.shape)
    return a * xs + b * ys[:, None] + c, d * xs + e * ys[:, None] + f


def warp_dense(
    prediction: Tensor, source: Geometry, target: Geometry, fill: float | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """Take (K, h, w) or (h, w), which spans the canvas of `source`, to that of `target`; and say where it is valid."""
    prediction, fill = with_fill(prediction, fill, ignore_index)
    us, vs = _places_in(source, target, prediction.device)
    height, width = source.shape

    def nearest(planes: Tensor) -> Tensor:
        rows, columns = (
            ((at + _TIE) * (size / side)).long().clamp(0, size - 1)
            for at, size, side in ((vs, planes.shape[-2], height), (us, planes.shape[-1], width))
        )
        return planes[..., rows, columns]

    is_inside = (us >= -_TIE) & (us < width - _TIE) & (vs >= -_TIE) & (vs < height - _TIE)
    source_padding, target_padding = (
        torch.from_numpy(view.without_copies().padding()).to(us.device) for view in (source, target)
    )
    is_valid = is_inside & ~nearest(source_padding) & ~target_padding
    if prediction.is_floating_point():
        warped = sampled_planes(
            prediction if prediction.ndim == 3 else prediction[None],
            torch.stack([2 * us / width - 1, 2 * vs / height - 1], -1),
        )
        warped = warped if prediction.ndim == 3 else warped[0]
    else:
        warped = nearest(prediction)
    return warped.masked_fill(~is_valid, fill), is_valid


def _to_original(points: Tensor, geometry: Geometry) -> Tensor:
    """(..., 2) of x and y. Without a matrix product, which autocast or TF32 would round."""
    if (matrix := geometry.matrix()) is None:
        return points.new_tensor(points_before(geometry.moves, to_numpy(points)))
    (a, b, c), (d, e, f), _ = np.linalg.inv(matrix).tolist()
    x, y = points.unbind(-1)
    return torch.stack([a * x + b * y + c, d * x + e * y + f], -1)


def frame_of(geometry: Geometry, frame: BoxFrame) -> Box:
    return geometry.real_box() if frame == "image" else Box(0, 0, *geometry.shape)


def restore_boxes(boxes: Tensor, geometry: Geometry, format: str, relative_to: BoxFrame | None, clip: bool) -> Tensor:
    """(N, 4) float32, from the canvas to xyxy in the original."""
    if format == "cxcywh":
        boxes = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
    if relative_to is not None:
        top, left, bottom, right = frame_of(geometry, relative_to)
        boxes = boxes * boxes.new_tensor([right - left, bottom - top] * 2) + boxes.new_tensor([left, top] * 2)
    if geometry.matrix() is None:
        outlines = points_before(geometry.moves, box_outlines(to_numpy(boxes)))
        restored = boxes.new_tensor(bounds_of(outlines, geometry.original))
    else:
        corners = _to_original(boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], geometry)
        restored = torch.cat([corners.amin(1), corners.amax(1)], 1)
    return restored.clamp(min=0).minimum(restored.new_tensor(geometry.original[::-1] * 2)) if clip else restored


def restore_rotated_boxes(boxes: Tensor, geometry: Geometry) -> Tensor:
    """(N, 5) float32, from the canvas to the original."""
    return boxes.new_tensor(_rotated_before(to_numpy(boxes), geometry))


def _rotated_before(boxes: Array, geometry: Geometry) -> Array:
    if (matrix := geometry.matrix()) is not None:
        return rotated.before_affine(boxes, matrix)
    return rotated.mapped(boxes, None, lambda xy: points_before(geometry.moves, xy), True)[0]


def restore_keypoints(keypoints: Tensor, geometry: Geometry, mirror_order: Sequence[int] | None) -> Tensor:
    """(N, K, 2 or more) float32, from the canvas to the original. Columns after x and y stay as they are."""
    if keypoints.shape[1] > 1 and sum(move.mirrors for move in geometry.moves) % 2:
        if mirror_order is None or sorted(mirror_order) != list(range(keypoints.shape[1])):
            raise ValueError(
                f"the sample was mirrored, so left and right must swap back; give mirror_order= for the "
                f"{keypoints.shape[1]} keypoints, got {mirror_order}"
            )
        keypoints = keypoints[:, np.argsort(mirror_order).tolist()]
    return torch.cat([_to_original(keypoints[..., :2], geometry), keypoints[..., 2:]], -1)


def restore_field(prediction: Field, geometry: Geometry) -> Field:
    if prediction.canvas_shape not in (None, geometry.shape):
        raise ValueError(f"a prediction must span the padded batch {geometry.shape}, got {prediction.canvas_shape}")
    for move in reversed(geometry.moves):
        prediction = prediction.moved(move.inverse())
    return prediction


def restore_objects(objects: Objects, geometry: Geometry) -> Objects:
    """Cut to the original. Those that lie outside it, as on padding, are left out."""
    columns, masks, order = dict(objects.columns), objects.masks, objects.mirror_order
    if (turned := columns.pop("rotated_boxes", None)) is not None:
        columns["_restored"] = _rotated_before(turned, geometry)  # in one go, since each step would enclose them anew
    whole = Window(geometry.original, geometry.original, 0, 0)
    restored = cast(Objects, restore_field(Objects(columns, masks, order), geometry)).moved(whole)
    columns, masks = dict(restored.columns), restored.masks and Masks(restored.masks.within(), geometry.original)
    if turned is not None:
        columns["rotated_boxes"], columns["boxes"], _ = rotated.mapped(
            columns.pop("_restored"), columns["boxes"], np.asarray
        )
    return Objects(columns, masks, order)


def restore_points(prediction: Tensor, sources: Tensor, provenance: Provenance, fill: float) -> Tensor:
    """`sources`, (N,), gives each of the sample's points its row of `prediction`, or −1."""
    if provenance.indices is None:
        raise ValueError("cannot restore: a map changed the number of points; use sample.select_points there")
    targets = torch.tensor(provenance.indices, device=prediction.device)
    is_known = (targets >= 0) & (sources >= 0)
    restored = prediction.new_full((provenance.original_count, *prediction.shape[1:]), fill)
    restored[targets[is_known]] = prediction[sources[is_known]]
    stand_ins = provenance.stand_ins
    return restored if stand_ins is None else restored[torch.tensor(stand_ins, device=prediction.device)]


def restore_boxes3d(boxes: Tensor, provenance: Provenance) -> Tensor:
    if not is_upright(provenance.matrix):
        raise ValueError("cannot restore upright boxes: the cloud was turned about another axis than z")
    return torch.from_numpy(transform_boxes(to_numpy(boxes.float()), np.linalg.inv(provenance.matrix))).to(boxes.device)

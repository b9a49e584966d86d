"""The part of a Batch that takes predictions back through its geometry."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

import torch
from torch import Tensor

from streamseg._arguments import option
from streamseg._rendering.geometry import Box, Geometry
from streamseg._structures import restore
from streamseg._structures.meta import History

if TYPE_CHECKING:
    from streamseg._structures.batch import Batch

BoxFrame = Literal["image", "batch"]


class RestoringMethods:
    _fields: dict[str, Any]
    _histories: list[History]
    _ignore_index: int

    @property
    def keys(self) -> list[str]:
        raise NotImplementedError

    def restore_dense(
        self, prediction: Tensor | Sequence[Tensor], *, fill: float | None = None, align_corners: bool = False
    ) -> list[Tensor]:
        """Map per-pixel predictions back to each original image, undoing all geometry.

        Args:
            prediction: For each sample (K, h, w) or (h, w), in one tensor or a list; K may be classes or
                objects. It spans the whole padded batch, at any output stride. Floats are interpolated
                bilinearly; integers and booleans take the nearest pixel.
            fill: For pixels that a crop left out: by default 0, or `ignore_index` for integers.
            align_corners: As in `torch.nn.functional.interpolate`.

        Returns:
            For each sample, (K, H, W) or (H, W) at its `meta.ori_shape`.
        """
        return [
            restore.restore_dense(one, geometry, fill, self._ignore_index, align_corners)
            for one, geometry in self._dense_with_geometry(prediction)
        ]

    def warp_dense(self, prediction: Tensor, onto: "Batch", *, fill: float | None = None) -> tuple[Tensor, Tensor]:
        """Move a prediction on this view to the pixels of another view of the same samples. Gradients flow through.

        Args:
            prediction: (B, K, h, w) or (B, h, w). It spans this whole padded batch, at any output stride.
                Floats are interpolated bilinearly; integers and booleans take the nearest pixel.
            fill: For pixels that are not valid: by default 0, or `ignore_index` for integers.

        Returns:
            (B, K, H, W) or (B, H, W) at the size of `onto`; and (B, H, W) bool, true where both views show real pixels.
        """
        if not isinstance(onto, RestoringMethods) or onto.keys != self.keys:
            raise ValueError("onto must be another view of the same samples, such as batch.views[1]")
        warped, valid = [], []
        sources, targets = (view._dense_with_geometry(prediction) for view in (self, onto))
        for (one, source), (_, target) in zip(sources, targets, strict=True):
            planes, value = restore.with_fill(one if one.ndim == 3 else one[None], fill, self._ignore_index)
            planes, is_valid = restore.warp_dense(planes, source, target, value)
            warped.append(planes if one.ndim == 3 else planes[0])
            valid.append(is_valid)
        return torch.stack(warped), torch.stack(valid)

    def restore_boxes(
        self,
        boxes: Tensor | Sequence[Tensor],
        *,
        format: Literal["xyxy", "cxcywh"] = "xyxy",
        relative_to: BoxFrame | None = None,
        clip: bool = True,
    ) -> list[Tensor]:
        """Map boxes back to each original image. DETR's are `format="cxcywh", relative_to="image"`.

        Args:
            boxes: For each sample (N, 4), in one tensor or a list.
            relative_to: None for the batch's pixels; or they are fractions of the unpadded "image", or of the
                padded "batch".
            clip: Keep them inside the original.

        Returns:
            For each sample, (N, 4) float32 xyxy in its original pixels.
        """
        option("format", format, ("xyxy", "cxcywh"))
        option("relative_to", relative_to, (None, *get_args(BoxFrame)))
        restored = []
        for i, (one, geometry) in enumerate(self._with_geometry(boxes, "(N, 4)", lambda shape: shape[1:] == (4,))):
            one = one.float()
            if format == "cxcywh":
                one = torch.cat([one[:, :2] - one[:, 2:] / 2, one[:, :2] + one[:, 2:] / 2], 1)
            if relative_to is not None:
                top, left, bottom, right = self._frame(i, relative_to)
                one = one * one.new_tensor([right - left, bottom - top] * 2) + one.new_tensor([left, top] * 2)
            restored.append(restore.restore_boxes(one, geometry, clip))
        return restored

    def restore_keypoints(self, keypoints: Tensor | Sequence[Tensor]) -> list[Tensor]:
        """Map each sample's (N, K, 2 or 3) keypoints from the batch's pixels back, with left and right as they were."""
        order = self._fields["instances"][0]._mirror_order if "instances" in self._fields else None
        pairs = self._with_geometry(keypoints, "(N, K, 2 or 3)", lambda shape: len(shape) == 3 and shape[2] >= 2)
        return [restore.restore_keypoints(one.float(), geometry, order) for one, geometry in pairs]

    def _dense_with_geometry(self, predictions: Tensor | Sequence[Tensor]) -> list[tuple[Tensor, Geometry]]:
        return self._with_geometry(predictions, "(K, h, w) or (h, w)", lambda shape: len(shape) in (2, 3))

    def _with_geometry(
        self, predictions: Tensor | Sequence[Tensor], expected: str, fits: Callable[[tuple[int, ...]], bool]
    ) -> list[tuple[Tensor, Geometry]]:
        shapes = [tuple(one.shape) if isinstance(one, Tensor) else () for one in predictions]
        if len(shapes) != len(self._histories) or not all(map(fits, shapes)):
            raise ValueError(
                f"expected a tensor {expected} for each of {len(self._histories)} samples, got {shapes!r:.80}"
            )
        if "views" in self._fields:
            raise ValueError("each view has its own geometry; restore with batch.views[i]")
        pairs = []
        for one, history in zip(predictions, self._histories, strict=True):
            if history.geometry is None or not history.geometry.is_restorable:
                raise ValueError(f"cannot restore {history.key!r}: it has no pixels, or a map changed their size")
            pairs.append((one, history.geometry))
        return pairs

    def _frame(self, index: int, frame: BoxFrame) -> Box:
        geometry = self._histories[index].geometry or Geometry.of((0, 0))
        return geometry.real_box() if frame == "image" else Box(0, 0, *geometry.shape)

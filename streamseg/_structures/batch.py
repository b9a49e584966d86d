"""A step's samples as torch data."""

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor

from streamseg._structures.meta import History, Meta
from streamseg._structures.nested_tensor import NestedTensor
from streamseg._structures.restore import restore_dense
from streamseg._structures.tree import map_tensors
from streamseg._typing import Array

_MADE_BY = {
    "images": "decode() makes them from image files, and ss.Sample(image=...) from arrays",
    "semantic": "decode() makes it for a source with label maps, such as ss.sources.segmentation",
    "original_semantic": (
        "decode() keeps it for a source with label maps; a map that replaces `semantic` must come before any "
        "resize, crop, flip or pad, and keep the size"
    ),
    "labels": "they come from Sample.label, which you can set with .map(lambda s: s.replace(label=...))",
    "views": "Pipe.views(...) makes them",
}


class BatchFields(TypedDict, total=False):
    images: NestedTensor
    semantic: Tensor
    labels: Tensor
    extras: dict[str, Any]
    views: list["Batch"]


class Batch:
    """What `Pipe.batch` yields. Reading a field that it lacks raises an AttributeError that says what makes it."""

    def __init__(
        self, fields: dict[str, Any], histories: list[History], originals: list[Array] | None, ignore_index: int
    ) -> None:
        self._fields = fields
        self._histories = histories
        self._originals = originals
        self._ignore_index = ignore_index
        self._cache: dict[str, Any] = {}

    @property
    def images(self) -> NestedTensor:
        """`tensors` (B, C, H, W), and `mask` (B, H, W), which is true on exactly the padding."""
        if "normalization" in self._fields:
            self._normalize()
        images: NestedTensor = self._field("images")
        return images

    @property
    def semantic(self) -> Tensor:
        """(B, H, W) int64 class ids. Padding holds `ignore_index`."""
        semantic: Tensor = self._field("semantic")
        return semantic

    @property
    def original_semantic(self) -> list[Tensor]:
        """Each sample's (H, W) int64 class ids before any geometry, for scoring what `restore_dense` returns."""
        if self._originals is None:
            raise self._missing("original_semantic")
        device = self.is_filler.device
        originals = self._originals
        return self._once("originals", lambda: [torch.from_numpy(a.astype(np.int64)).to(device) for a in originals])

    @property
    def labels(self) -> Tensor:
        """(B,) int64: the class of each whole sample."""
        labels: Tensor = self._field("labels")
        return labels

    @property
    def extras(self) -> dict[str, Any]:
        """The samples' extras by name.

        A Dense field is (B, H, W) or (B, C, H, W), padded with its fill. Numbers, and arrays of one
        shape, are stacked in a tensor. Anything else is a list.
        """
        extras: dict[str, Any] = self._fields["extras"]
        return extras

    @property
    def views(self) -> list["Batch"]:
        """One batch for each view."""
        views: list[Batch] = self._field("views")
        return views

    @property
    def is_filler(self) -> Tensor:
        """(B,) bool: true for a sample that only evens out the ranks or stands in for a bad one."""
        is_filler: Tensor = self._fields["is_filler"]
        return is_filler

    @property
    def keys(self) -> list[str]:
        return [history.key for history in self._histories]

    @property
    def meta(self) -> list[Meta]:
        return self._once("meta", lambda: [history.meta() for history in self._histories])

    @property
    def ignore_index(self) -> int:
        """The value in `semantic` for padding and for pixels without a class."""
        return self._ignore_index

    def __len__(self) -> int:
        return len(self._histories)

    def __repr__(self) -> str:
        return f"Batch({len(self)} samples with {', '.join(self._fields)})"

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """A batch with every tensor on `device`."""
        target = torch.device(device)
        return self._map_tensors(lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """A batch with every tensor in page-locked memory."""
        return self._map_tensors(lambda tensor: tensor.pin_memory())

    def replace(self, **fields: Unpack[BatchFields]) -> "Batch":
        """A copy with other `images`, `semantic`, `labels`, `extras` or `views`."""
        if unknown := fields.keys() - BatchFields.__annotations__.keys():
            raise TypeError(f"Batch has no field {min(unknown)!r} to replace; keep your own fields in extras")
        if not isinstance(fields.get("images", NestedTensor(self.is_filler)), NestedTensor):
            raise TypeError("images must be an ss.NestedTensor(tensors, mask)")
        kept = {name: v for name, v in self._fields.items() if name != "normalization" or "images" not in fields}
        return Batch({**kept, **fields}, self._histories, self._originals, self._ignore_index)

    def restore_dense(
        self, prediction: Tensor, *, fill: float | None = None, align_corners: bool = False
    ) -> list[Tensor]:
        """Map per-pixel predictions back to each original image, undoing padding, flips, crops and resizes.

        Args:
            prediction: (B, K, h, w) or (B, h, w). It spans the whole padded batch, at any output stride.
                Floats are interpolated bilinearly; integers take the nearest pixel.
            fill: For pixels that a crop left out: by default 0, or `ignore_index` for integers.
            align_corners: As in `torch.nn.functional.interpolate`.

        Returns:
            For each sample, (K, H, W) or (H, W) at its `meta.ori_shape`.
        """
        if not isinstance(prediction, Tensor) or prediction.ndim not in (3, 4) or len(prediction) != len(self):
            found = getattr(prediction, "shape", type(prediction).__name__)
            raise ValueError(f"expected a tensor ({len(self)}, K, h, w) or ({len(self)}, h, w), got {found}")
        if "views" in self._fields:
            raise ValueError("each view has its own geometry; use batch.views[i].restore_dense")
        if fill is None:
            fill = 0 if prediction.is_floating_point() or prediction.dtype == torch.bool else self._ignore_index
        restored = []
        for one, (key, _, geometry, _) in zip(prediction, self._histories, strict=True):
            if geometry is None or not geometry.is_restorable:
                raise ValueError(f"cannot restore {key!r}: it has no pixels, or a map replaced them with another size")
            planes = restore_dense(one if one.ndim == 3 else one[None], geometry, fill, align_corners)
            restored.append(planes if one.ndim == 3 else planes[0])
        return restored

    def _field(self, name: str) -> Any:
        if name not in self._fields:
            raise self._missing(name)
        return self._fields[name]

    def _missing(self, name: str) -> AttributeError:
        in_views = "views" in self._fields and name in self._fields["views"][0]._fields
        return AttributeError(
            f"this batch has no {name}: {f'use batch.views[i].{name}' if in_views else _MADE_BY[name]}"
        )

    def _once(self, name: str, make: Callable[[], list[Any]]) -> list[Any]:
        if name not in self._cache:
            self._cache[name] = make()
        values: list[Any] = self._cache[name]
        return values

    def _normalize(self) -> None:
        """Finish `batch(normalize_on_device=True)`, with the same arithmetic as the renderer."""
        fields = dict(self._fields)
        factors, dtype = fields.pop("normalization")
        pixels, mask = fields["images"].decompose()
        values = pixels.float().sub_(factors[:, 0, :, None, None]).mul_(factors[:, 1, :, None, None])
        self._fields = fields | {"images": NestedTensor(values.masked_fill_(mask[:, None], 0).to(dtype), mask)}

    def _map_tensors(self, convert: Callable[[Any], Any], also: str | None = None) -> "Batch":
        return Batch(map_tensors(self._fields, convert, also), self._histories, self._originals, self._ignore_index)

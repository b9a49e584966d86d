"""A step's samples as torch data."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from streamseg._arguments import integer
from streamseg._structures.batch_points import PointFields
from streamseg._structures.batch_restoring import RestoringMethods
from streamseg._structures.classes import Classes
from streamseg._structures.instances import Instances
from streamseg._structures.meta import History, Meta
from streamseg._structures.nested_tensor import NestedTensor
from streamseg._structures.pretext import BatchPretext
from streamseg._structures.shown import Shown
from streamseg._structures.tree import map_tensors

_MADE_BY = {
    "images": "decode() makes them from image files, and ss.Sample(image=...) from arrays",
    "semantic": "decode() makes it for a source with label maps, such as ss.sources.segmentation",
    "original_semantic": (
        "decode() keeps it for a source with label maps; a map that replaces `semantic` must come before any "
        "resize, crop, flip or pad, and keep the size"
    ),
    "instances": "decode() makes them for a source with objects, such as ss.sources.coco or ss.sources.yolo",
    "points": "decode() makes them for a source of clouds, such as ss.sources.point_clouds",
    "voxels": "Pipe.voxelize(...) makes them",
    "instances3d": "decode() makes them for ss.sources.kitti, and ss.Sample(instances3d=...) from arrays",
    "lidar_to_image": "decode() makes it for ss.sources.kitti, and ss.Sample(lidar_to_image=...) from a matrix",
    "labels": "ss.sources.classification gives them, or .map(lambda s: s.replace(label=...))",
    "indices": "a source gives them, but a map has built new samples; use sample.replace(...), or give index=",
    "patch_mask": "random_patch_mask and random_block_mask make it",
    "pseudo_labels": "rotation_views and patch_views make them, or sample.replace(pseudo_labels={...})",
    "views": "Pipe.views(...) makes them",
}


class BatchFields(TypedDict, total=False):
    images: NestedTensor
    semantic: Tensor
    instances: list[Instances]
    labels: Tensor
    extras: dict[str, Any]
    views: list["Batch"]


class Batch(RestoringMethods, PointFields, BatchPretext, Shown):
    """What `Pipe.batch` yields. Reading a field that it lacks raises an AttributeError that says what makes it."""

    def __init__(
        self, fields: dict[str, Any], histories: list[History], originals: list[ArrayLike] | None, ignore_index: int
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
        return self._once("originals", lambda: [torch.from_numpy(np.array(a, np.int64)).to(device) for a in originals])

    @property
    def instances(self) -> list[Instances]:
        """Each sample's objects: `boxes` (N, 4) xyxy in the batch's pixels, `labels` (N,), `masks` (N, H, W), …"""
        instances: list[Instances] = self._field("instances")
        return instances

    @property
    def dropped(self) -> Counter[str]:
        """What was left out of these samples by design, by cause: the sum of each `meta.dropped`."""
        return sum((Counter(history.dropped) for history in self._histories), Counter())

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
        """Each sample's key."""
        return [history.key for history in self._histories]

    @property
    def meta(self) -> list[Meta]:
        """Each sample's sizes, scales, flip and matrix."""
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
        """A copy with other `images`, `semantic`, `instances`, `labels`, `extras` or `views`."""
        if unknown := fields.keys() - BatchFields.__annotations__.keys():
            raise TypeError(f"Batch has no field {min(unknown)!r} to replace; keep your own fields in extras")
        if not isinstance(fields.get("images", NestedTensor(self.is_filler)), NestedTensor):
            raise TypeError("images must be an ss.NestedTensor(tensors, mask)")
        kept = {name: v for name, v in self._fields.items() if name != "normalization" or "images" not in fields}
        return self._with_fields({**kept, **fields})

    def pad_instances(self, length: int | None = None) -> Instances:
        """All samples' objects in one, with a first axis for the sample: `boxes` is (B, M, 4), and so on.

        Rows past a sample's last object hold zeros, and are false in `is_valid`, (B, M).

        Args:
            length: M. By default, the most objects in a sample. A sample with more raises a ValueError.
        """
        counts = [len(instances) for instances in self.instances]
        length = max(counts) if length is None else integer("length", length, 0)
        if max(counts) > length:
            raise ValueError(
                f"{self.keys[counts.index(max(counts))]!r} has {max(counts)} objects, past length={length}"
            )
        first = self.instances[0]
        padded = {name: v.new_zeros((len(self), length, *v.shape[1:])) for name, v in first._fields.items()}
        for i, instances in enumerate(self.instances):
            for name, values in instances._fields.items():
                padded[name][i, : counts[i]] = values
        padded["is_valid"] = torch.arange(length, device=first.labels.device) < first.labels.new_tensor(counts)[:, None]
        return Instances._of(padded, None, first._mirror_order)

    def _with_fields(self, fields: dict[str, Any]) -> "Batch":
        batch = Batch(fields, self._histories, self._originals, self._ignore_index)
        batch._classes = self._classes
        return batch

    def _with_classes(self, classes: Classes) -> "Batch":
        for batch in (self, *self._fields.get("views", ())):
            batch._classes = classes
        return self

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
        done: dict[int, Any] = {}  # the voxels refer to the points, which must not be copied twice

        def once(value: Any) -> Any:
            return done[id(value)] if id(value) in done else done.setdefault(id(value), convert(value))

        return self._with_fields(map_tensors(self._fields, once, also))

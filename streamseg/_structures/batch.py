"""A step's samples as torch data."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypedDict, Unpack, cast

import msgspec
import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL.Image import Image as Picture
from torch import Tensor

from streamseg._arguments import integer, option
from streamseg._fields.field import Field
from streamseg._fields.image_batches import Unnormalized
from streamseg._fields.instances import Instances, Instances3d, is_renumbered, objects_of, viewed
from streamseg._fields.nested_tensor import NestedTensor
from streamseg._fields.objects import Objects
from streamseg._fields.points import Points
from streamseg._fields.voxels import Voxels
from streamseg._structures import pictures, restore
from streamseg._structures.classes import Classes
from streamseg._structures.meta import History, Meta
from streamseg._structures.tree import fitted, map_tensors
from streamseg._structures.unbatching import samples_of

_MOST_IN_A_NOTEBOOK = 16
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
    "label_weights": "a pipe with a step that combines samples, such as mixup, makes them from its samples' labels",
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
    label_weights: Tensor
    extras: dict[str, Any]
    views: list["Batch"]


@dataclass(eq=False, repr=False)
class Batch:
    """What `Pipe.batch` yields. Reading a field that it lacks raises an AttributeError that says what makes it."""

    fields: dict[str, Any]
    """What each of the samples' fields collated to, under its name there; and labels, extras, views and the like."""
    kinds: Mapping[str, type[Field]]
    """By the names of `Sample.each_field`."""
    histories: list[History]
    originals: list[ArrayLike] | None
    classes: Classes = field(default_factory=Classes)

    @property
    def images(self) -> NestedTensor:
        """`tensors` (B, C, H, W), and `mask` (B, H, W), which is true on exactly the padding."""
        if isinstance(images := self._field("image", "images"), Unnormalized):
            self.fields = self.fields | {"image": images.finished()}
        return cast(NestedTensor, self.fields["image"])

    @property
    def semantic(self) -> Tensor:
        """(B, H, W) int64 class ids. Padding holds `ignore_index`."""
        return cast("Tensor", self._field("semantic"))

    @cached_property
    def original_semantic(self) -> list[Tensor]:
        """Each sample's (H, W) int64 class ids before any geometry, for scoring what `restore_dense` returns."""
        if self.originals is None:
            raise self._missing("original_semantic", "original_semantic")
        return [torch.from_numpy(np.array(ids, np.int64)).to(self.is_filler.device) for ids in self.originals]

    @property
    def instances(self) -> list[Instances]:
        """Each sample's objects: `boxes` (N, 4) xyxy in the batch's pixels, `labels` (N,), `masks` (N, H, W), …"""
        return cast("list[Instances]", self._field("instances"))

    @property
    def points(self) -> Points:
        """All clouds in one: `features` (N, F), `offsets` and `labels`. `split` and `padded` give other forms."""
        return cast("Points", self._of_clouds("points"))

    @property
    def voxels(self) -> Voxels:
        """`features` (M, P, F), `coords` (M, 4) as sample, z, y, x, `counts` (M,), and more."""
        return cast("Voxels", self._of_clouds("voxels"))

    @property
    def instances3d(self) -> list[Instances3d]:
        """Each sample's 3D boxes."""
        return cast("list[Instances3d]", self._of_clouds("instances3d"))

    @property
    def lidar_to_image(self) -> Tensor:
        """(B, 3, 4) float32: takes a point (x, y, z, 1) as it is now to (u, v, 1) × depth in the batch's pixels."""
        return cast("Tensor", self._of_clouds("lidar_to_image"))

    @property
    def original_point_labels(self) -> list[Tensor]:
        """Each sample's (N,) int64 labels for all points of its file, for scoring what `restore_points` returns."""
        device, labels = (
            self.points.features.device,
            [own.original_labels for own in restore.provenances(self.histories)],
        )
        if any(own is None for own in labels):
            raise AttributeError("this batch has no original_point_labels: its source has none, or a map replaced them")
        return [torch.tensor(own, device=device) for own in labels]

    @property
    def labels(self) -> Tensor:
        """(B,) int64: the class of each whole sample."""
        return cast("Tensor", self._field("labels"))

    @property
    def label_weights(self) -> Tensor:
        """(B, classes) float32: each class's share of a sample. After `mixup` and its kin, train on these."""
        return cast("Tensor", self._field("label_weights"))

    @property
    def indices(self) -> Tensor:
        """(B,) int64: each sample's place in the source's listing."""
        return cast("Tensor", self._field("indices"))

    @property
    def patch_mask(self) -> Tensor:
        """(B, rows, columns) bool, true on hidden patches. The grid spans the images."""
        return cast("Tensor", self._field("patch_mask"))

    @property
    def pseudo_labels(self) -> dict[str, Tensor]:
        """The samples' pseudo-labels by name, each stacked to (B, ...)."""
        return cast("dict[str, Tensor]", self._field("pseudo_labels"))

    @property
    def extras(self) -> dict[str, Any]:
        """The samples' extras by name.

        A `Field` is collated as its class says. Numbers, and arrays of one shape, are stacked in a tensor. Anything
        else is a list.
        """
        return cast("dict[str, Any]", self.fields["extras"])

    @property
    def views(self) -> list["Batch"]:
        """One batch for each view."""
        return cast(list[Batch], self._field("views"))

    @property
    def is_filler(self) -> Tensor:
        """(B,) bool: true for a sample that only evens out the ranks or stands in for a bad one."""
        return cast("Tensor", self.fields["is_filler"])

    @property
    def dropped(self) -> Counter[str]:
        """What was left out of these samples by design, by cause: the sum of each `meta.dropped`."""
        return sum((Counter(history.dropped) for history in self.histories), Counter())

    @property
    def keys(self) -> list[str]:
        """Each sample's key."""
        return [history.identity.key for history in self.histories]

    @cached_property
    def meta(self) -> list[Meta]:
        """Each sample's sizes, scales, flip and matrix."""
        return [history.meta() for history in self.histories]

    @property
    def ignore_index(self) -> int:
        """The value in `semantic` for padding and for pixels without a class."""
        return self.histories[0].identity.ignore_index

    def __len__(self) -> int:
        return len(self.histories)

    def __repr__(self) -> str:
        return f"Batch({len(self)} samples with {', '.join(name for name in (*_MADE_BY, 'extras') if self._has(name))})"

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """A batch with every tensor on `device`. On "mps", which has no float64, those become float32."""
        target = torch.device(device)
        return self.map_tensors(lambda tensor: fitted(tensor, target).to(target, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """A batch with every tensor in page-locked memory."""
        return self.map_tensors(lambda tensor: tensor.pin_memory())

    def replace(self, **fields: Unpack[BatchFields]) -> "Batch":
        """A copy with other `images`, `semantic`, `instances`, `labels`, `label_weights`, `extras` or `views`."""
        if unknown := fields.keys() - BatchFields.__annotations__.keys():
            raise TypeError(f"Batch has no field {min(unknown)!r} to replace; keep your own fields in extras")
        if "labels" in fields and "label_weights" in self.fields.keys() - fields.keys():
            raise ValueError("this batch's label_weights would keep the old classes; replace them with its labels")
        if not isinstance(fields.get("images", NestedTensor(self.is_filler)), NestedTensor):
            raise TypeError("images must be an ss.NestedTensor(tensors, mask)")
        named = {"image" if name == "images" else name: value for name, value in fields.items()}
        histories = self.histories
        if "instances" in fields and "instances" in self.fields:
            if len(fields["instances"]) != len(self):
                raise ValueError(f"instances must have one entry for each of the batch's {len(self)} samples")
            histories = list(map(_noting_new_classes, histories, self.instances, fields["instances"]))
        return replace(self, fields=self.fields | named, histories=histories)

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
        objects = list(map(objects_of, self.instances))
        padded = {name: v.new_zeros((len(self), length, *v.shape[1:])) for name, v in objects[0].columns.items()}
        for row, own in enumerate(objects):
            for name, values in own.columns.items():
                padded[name][row, : counts[row]] = values
        labels = padded["labels"]
        padded["is_valid"] = torch.arange(length, device=labels.device) < labels.new_tensor(counts)[:, None]
        return viewed(Instances, Objects(padded, None, objects[0].mirror_order))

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
        pairs = restore.dense_pairs(self, prediction)
        return [restore.restore_dense(one, geometry, fill, self.ignore_index, align_corners) for one, geometry in pairs]

    def warp_dense(self, prediction: Tensor, onto: "Batch", *, fill: float | None = None) -> tuple[Tensor, Tensor]:
        """Move a prediction on this view to the pixels of another view of the same samples. Gradients flow through.

        Args:
            prediction: (B, K, h, w) or (B, h, w). It spans this whole padded batch, at any output stride.
                Floats are interpolated bilinearly; integers and booleans take the nearest pixel.
            fill: For pixels that are not valid: by default 0, or `ignore_index` for integers.

        Returns:
            (B, K, H, W) or (B, H, W) at the size of `onto`; and (B, H, W) bool, true where both views show real pixels.
        """
        if not isinstance(onto, Batch) or onto.keys != self.keys:
            raise ValueError("onto must be another view of the same samples, such as batch.views[1]")
        pairs = zip(restore.dense_pairs(self, prediction), restore.geometries(onto), strict=True)
        warped, valid = zip(
            *(restore.warp_dense(*pair, to, fill, self.ignore_index) for pair, to in pairs), strict=True
        )
        return torch.stack(warped), torch.stack(valid)

    def restore_boxes(
        self,
        boxes: Tensor | Sequence[Tensor],
        *,
        format: Literal["xyxy", "cxcywh"] = "xyxy",
        relative_to: restore.BoxFrame | None = None,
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
        option("relative_to", relative_to, (None, "image", "batch"))
        pairs = restore.pairs(self, boxes, "(N, 4)", lambda shape: shape[1:] == (4,))
        return [restore.restore_boxes(one.float(), geometry, format, relative_to, clip) for one, geometry in pairs]

    def restore_rotated_boxes(self, boxes: Tensor | Sequence[Tensor]) -> list[Tensor]:
        """Map each sample's (N, 5) rotated boxes, as in `Instances`, from the batch's pixels to its original's."""
        pairs = restore.pairs(self, boxes, "(N, 5)", lambda shape: shape[1:] == (5,))
        return [restore.restore_rotated_boxes(one.float(), geometry) for one, geometry in pairs]

    def restore_keypoints(
        self, keypoints: Tensor | Sequence[Tensor], *, mirror_order: Sequence[int] | None = None
    ) -> list[Tensor]:
        """Map each sample's (N, K, 2 or 3) keypoints from the batch's pixels back, with left and right as they were.

        Args:
            mirror_order: As in `Instances`. It is needed for mirrored samples whose instances do not have it.
        """
        if mirror_order is None and "instances" in self.fields:
            mirror_order = objects_of(self.instances[0]).mirror_order
        pairs = restore.pairs(self, keypoints, "(N, K, 2 or 3)", lambda shape: len(shape) == 3 and shape[2] >= 2)
        return [restore.restore_keypoints(one.float(), geometry, mirror_order) for one, geometry in pairs]

    def restore_fields(self, predictions: Sequence[Field]) -> list[Field]:
        """Take one prediction of any kind of `Field` for each sample from the batch's pixels to its original's."""
        if len(predictions) != len(self) or not all(isinstance(one, Field) for one in predictions):
            raise TypeError(f"expected an ss.Field, such as ss.Polylines, for each of {len(self)} samples")
        return list(map(restore.restore_field, predictions, restore.geometries(self)))

    def restore_points(
        self, prediction: Tensor, *, per: Literal["voxel", "point"] | None = None, fill: float | None = None
    ) -> list[Tensor]:
        """Give every point of each original file its prediction, in the file's order.

        Args:
            prediction: (M, …) for the batch's voxels, or (N, …) for its points.
            per: Which of the two it is. By default, "voxel" if the batch has voxels.
            fill: For points that were dropped or got no voxel: by default 0, or `ignore_index` for integers.
        """
        points = self.points
        per = option("per", per or ("voxel" if self._has("voxels") else "point"), ("voxel", "point"))
        rows = len(self.voxels) if per == "voxel" else len(points.features)
        if len(prediction) != rows:
            raise ValueError(f"expected a row for each of {rows} {per}s, got {tuple(prediction.shape)}; see per=")
        sources = points.split(
            (self.voxels.point_voxels if per == "voxel" else torch.arange(rows)).to(prediction.device)
        )
        prediction, fill = restore.with_fill(prediction, fill, points.ignore_index)
        pairs = zip(sources, restore.provenances(self.histories), strict=True)
        return [restore.restore_points(prediction, own, provenance, fill) for own, provenance in pairs]

    def restore_boxes3d(self, boxes: Tensor | Sequence[Tensor]) -> list[Tensor]:
        """Undo flips, turns, scaling and shifts on each sample's (N, 7 or 9) boxes. They stay about `meta.origin`."""
        if len(boxes) != len(self.points.offsets) - 1 or any(one.shape[1:] not in ((7,), (9,)) for one in boxes):
            raise ValueError(f"expected a tensor (N, 7 or 9) for each of {len(self)} samples")
        return list(map(restore.restore_boxes3d, boxes, restore.provenances(self.histories)))

    def show(self, *, size: int = 256, class_names: Sequence[str] | None = None) -> Picture:
        """A picture of its samples as they lie in it, with a legend. The arguments are those of `Sample.show`."""
        return self._picture(len(self), size, class_names)

    def _repr_png_(self) -> bytes | None:
        is_drawn = self.kinds or "views" in self.fields
        return pictures.png(self._picture(_MOST_IN_A_NOTEBOOK, 256, None)) if is_drawn else None

    def _picture(self, most: int, size: int, class_names: Sequence[str] | None) -> Picture:
        heading = f"A batch of {len(self)}" + f", of which the first {most} are shown" * (most < len(self))
        if "image" in self.fields and (mask := self.images.mask) is not None:
            heading += f": {tuple(self.images.tensors.shape)}, {float(mask.float().mean()):.0%} padding"
        return pictures.picture(samples_of(self, most), self.classes, size, class_names, heading)

    # What follows is for the layers above, and is not promised to users.

    def with_classes(self, classes: Classes) -> "Batch":
        for batch in (self, *self.fields.get("views", ())):
            batch.classes = classes
        return self

    def map_tensors(self, convert: Callable[[Any], Any], also: str | None = None) -> "Batch":
        done: dict[int, Any] = {}  # the voxels refer to the points, which must not be copied twice

        def once(value: Any) -> Any:
            return done[id(value)] if id(value) in done else done.setdefault(id(value), convert(value))

        return replace(self, fields=map_tensors(self.fields, once, also))

    def _has(self, name: str) -> bool:
        is_in_clouds = getattr(self.fields.get("cloud"), name, None) is not None
        return is_in_clouds or name.replace("images", "image") in self.fields

    def _field(self, name: str, shown: str = "") -> Any:
        if name not in self.fields:
            raise self._missing(name, shown or name)
        return self.fields[name]

    def _of_clouds(self, name: str) -> Any:
        if (value := getattr(self.fields.get("cloud"), name, None)) is None:
            raise self._missing("cloud", name)
        return value

    def _missing(self, name: str, shown: str) -> AttributeError:
        in_views = "views" in self.fields and name in self.views[0].fields
        return AttributeError(
            f"this batch has no {shown}: {f'use batch.views[i].{shown}' if in_views else _MADE_BY[shown]}"
        )


def _noting_new_classes(history: History, before: Instances, after: Instances) -> History:
    if not (history.identity.category_ids and is_renumbered(before, after)):
        return history
    return history._replace(identity=msgspec.structs.replace(history.identity, is_renumbered=True))

"""Objects as users see them. Users name their fields, so these classes must gain no public attribute."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np
import torch

from streamseg._fields.objects import Objects

_MADE_BY = {
    "masks": "give the source masks=True",
    "keypoints": "give the source keypoints=True",
    "rotated_boxes": "give the source rotated=True",
}


class Instances:
    """Fields with one row for each object. Indexing and filtering keep them aligned.

    In a `Sample` they are read-only NumPy arrays, and in a `Batch` tensors. Sources add `is_crowd`, `areas`,
    `ids`, `is_thing` or `is_difficult`. Reading a field that is missing raises AttributeError.

    Args:
        boxes: (N, 4) float32 xyxy in pixels; pixel i spans i to i + 1. None takes those around `rotated_boxes`.
        labels: (N,) int64 classes.
        masks: (N, H, W) bool, of the image's size.
        keypoints: (N, K, 3) float32 of x, y and visibility, which is 0 for none.
        rotated_boxes: (N, 5) float32: the centre's x and y, the width, the height, and the angle of the width in
            radians, clockwise on the screen. Sources and moves give angles from −π/2 up to π/2. An object is what
            lies in both of its boxes, so replacing these alone renews `boxes` too.
        mirror_order: For each keypoint, the one that takes its place in a flip: the right eye for the left.
            Without it, a step that mirrors several keypoints is refused.
        **fields: Your own arrays of N numbers or rows. `areas` is scaled with the geometry.
    """

    _box_widths: ClassVar[tuple[int, ...]] = (4,)
    _objects: Objects

    def __init__(
        self,
        boxes: Any,
        labels: Any,
        *,
        masks: Any = None,
        keypoints: Any = None,
        mirror_order: Sequence[int] | None = None,
        rotated_boxes: Any = None,
        **fields: Any,
    ) -> None:
        given = {"boxes": boxes, "labels": labels, "masks": masks, "keypoints": keypoints, "mirror_order": mirror_order}
        given["rotated_boxes"] = rotated_boxes
        vars(self)["_objects"] = Objects({}).replaced(given | fields, self._box_widths)

    @property
    def boxes(self) -> Any:
        return self._objects.columns["boxes"]

    @property
    def labels(self) -> Any:
        return self._objects.columns["labels"]

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the fields that it has."""
        return self._objects.names

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self.fields:
            raise AttributeError(f"these instances have no {name}: {_MADE_BY.get(name, f'they have {self.fields}')}")
        return self._objects.bitmaps if name == "masks" else self._objects.columns[name]

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"Instances are immutable; use instances.replace({name}=...)")

    def __len__(self) -> int:
        return self._objects.object_count

    def __getitem__(self, index: Any) -> Self:
        """By an integer, which keeps the axis, a slice, or an array of integers or booleans."""
        rows = np.arange(len(self))[index.cpu().numpy() if isinstance(index, torch.Tensor) else index]
        if rows.ndim > 1 or isinstance(index, tuple):
            raise IndexError("Instances take one index, along the objects")
        return viewed(type(self), self._objects.chosen_objects(rows.reshape(-1)))

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} with {', '.join(self.fields)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self), self._objects.columns, self._objects.masks, self._objects.mirror_order)

    def replace(self, **fields: Any) -> Self:
        """A copy with other or further fields, or another `mirror_order`. None removes one."""
        return viewed(type(self), self._objects.replaced(fields, self._box_widths))


class Instances3d(Instances):
    """The objects in one point cloud. It is indexed and replaced as `Instances` is.

    Args:
        boxes: (N, 7) float32: x, y, z of the **bottom's** centre, length, width, height and yaw; or (N, 9) with
            vx and vy. x is forward, y left and z up. Yaw is in radians, 0 along +x, and grows towards +y.
        labels: (N,) int64 classes.
        **fields: Your own arrays with a row for each object.
    """

    _box_widths = (7, 9)

    def __init__(self, boxes: Any, labels: Any, **fields: Any) -> None:
        super().__init__(boxes, labels, **fields)


InstancesT = TypeVar("InstancesT", bound=Instances)


def viewed(kind: type[InstancesT], objects: Objects) -> InstancesT:
    instances = object.__new__(kind)
    vars(instances)["_objects"] = objects
    return instances


def objects_of(instances: Instances) -> Objects:
    return instances._objects


def with_tensors(instances: InstancesT, convert: Callable[[Any], Any]) -> InstancesT:
    objects = objects_of(instances)
    columns = {name: convert(v) if isinstance(v, torch.Tensor) else v for name, v in objects.columns.items()}
    return _rebuilt(type(instances), columns, objects.masks, objects.mirror_order)


def _rebuilt(kind: type[InstancesT], *parts: Any) -> InstancesT:
    return viewed(kind, Objects(*parts))


def is_renumbered(before: Instances, after: Instances) -> bool:
    """Whether `after` has a class that `before` lacks, or one of its boxes under another class."""
    if after.labels is before.labels:
        return False
    old, new = (set(zip(map(tuple, one.boxes.tolist()), one.labels.tolist(), strict=True)) for one in (before, after))
    boxes, labels = {box for box, _ in old}, {label for _, label in old}
    return any(box in boxes or label not in labels for box, label in new - old)

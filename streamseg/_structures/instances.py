"""The objects in one image."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import torch

from streamseg._kernels.boxes import move_boxes
from streamseg._rendering import coordinates
from streamseg._rendering.masks import Masks
from streamseg._rendering.moves import Move, Warp, Window
from streamseg._typing import Array

_NO_BOUNDS = np.empty((0, 4))
_MADE_BY = {"masks": "give the source masks=True", "keypoints": "give the source keypoints=True"}


class Instances:
    """Fields with one row for each object. Indexing and filtering keep them aligned.

    In a `Sample` they are read-only NumPy arrays, and in a `Batch` tensors. Sources add `is_crowd`, `areas`,
    `ids`, `is_thing` or `is_difficult`. Reading a field that is missing raises AttributeError.

    Args:
        boxes: (N, 4) float32 xyxy in pixels; pixel i spans i to i + 1.
        labels: (N,) int64 classes.
        masks: (N, H, W) bool, of the image's size.
        keypoints: (N, K, 3) float32 of x, y and visibility, which is 0 for none.
        mirror_order: For each keypoint, the one that takes its place in a flip: the right eye for the left.
        **fields: Your own arrays of N numbers or rows. `areas` is scaled with the geometry.
    """

    _box_widths: ClassVar[tuple[int, ...]] = (4,)
    _fields: dict[str, Any]
    _masks: Masks | None
    _mirror_order: tuple[int, ...] | None

    def __init__(
        self,
        boxes: Any,
        labels: Any,
        *,
        masks: Any = None,
        keypoints: Any = None,
        mirror_order: Sequence[int] | None = None,
        **fields: Any,
    ) -> None:
        order = None if mirror_order is None else tuple(map(int, mirror_order))
        built = self._of({}, None, order).replace(
            boxes=boxes, labels=labels, masks=masks, keypoints=keypoints, **fields
        )
        self.__dict__.update(built.__dict__)

    @property
    def boxes(self) -> Any:
        return self._fields["boxes"]

    @property
    def labels(self) -> Any:
        return self._fields["labels"]

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the fields that it has."""
        return (*self._fields, *(["masks"] if self._masks is not None else []))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._fields:
            return self._fields[name]
        if name == "masks" and self._masks is not None:
            masks = np.empty((len(self), *self._masks.shape), np.bool_)
            self._masks.render_into(masks)
            masks.flags.writeable = False
            self.__dict__["masks"] = masks
            return masks
        raise AttributeError(f"these instances have no {name}: {_MADE_BY.get(name, f'they have {self.fields}')}")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"Instances are immutable; use instances.replace({name}=...)")

    def __len__(self) -> int:
        return len(self._fields["labels"])

    def __getitem__(self, index: Any) -> Self:
        """By an integer, which keeps the axis, a slice, or an array of integers or booleans."""
        rows = np.arange(len(self))[index.cpu().numpy() if isinstance(index, torch.Tensor) else index]
        if rows.ndim > 1 or isinstance(index, tuple):
            raise IndexError("Instances take one index, along the objects")
        rows = rows.reshape(-1)
        masks = None if self._masks is None else self._masks.picked(rows.tolist())
        return self._of({name: values[rows] for name, values in self._fields.items()}, masks, self._mirror_order)

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} with {', '.join(self.fields)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._fields, self._masks, self._mirror_order)

    def replace(self, **fields: Any) -> Self:
        """A copy with other or further fields. None removes one."""
        is_torch = isinstance(self._fields.get("labels"), torch.Tensor)
        new, masks = dict(self._fields), self._masks
        for name, value in fields.items():
            if name.startswith("_") or name in ("fields", "replace"):
                raise ValueError(f"{name!r} cannot name a field")
            if name == "masks" and not is_torch:
                masks = None if value is None else Masks.of_bitmaps(_checked(name, value, self._box_widths))
            elif value is None and name not in ("boxes", "labels"):
                new.pop(name, None)
            else:
                new[name] = torch.as_tensor(value) if is_torch else _checked(name, value, self._box_widths)
        lengths = {name: len(values) for name, values in new.items()} | (
            {"masks": len(masks.outlines)} if masks else {}
        )
        if len(set(lengths.values())) > 1:
            raise ValueError(f"all fields must have one row for each object, got lengths {lengths}")
        order = self._mirror_order
        if order is not None and "keypoints" in new and sorted(order) != list(range(new["keypoints"].shape[-2])):
            raise ValueError(f"mirror_order must reorder the {new['keypoints'].shape[-2]} keypoints, got {order}")
        return self._of(new, masks, order)

    # What follows is for the layers above, not for users.

    @classmethod
    def _of(cls, fields: dict[str, Any], masks: Masks | None, mirror_order: tuple[int, ...] | None) -> Self:
        for values in fields.values():
            if isinstance(values, np.ndarray):
                values.flags.writeable = False
        instances = object.__new__(cls)
        instances.__dict__.update(_fields=fields, _masks=masks, _mirror_order=mirror_order)
        return instances

    def _map_tensors(self, convert: Callable[[Any], Any], also: str | None = None) -> Self:
        fields = {name: convert(v) if isinstance(v, torch.Tensor) else v for name, v in self._fields.items()}
        return self._of(fields, self._masks, self._mirror_order)

    def _moved(self, move: Move) -> Self:
        """Without the objects that the move cuts off: those whose box, or whose mask, is left empty."""
        matrix, fields = np.array(move.affine(), np.float64), dict(self._fields)
        masks = None if self._masks is None else self._masks.moved(move)
        # A turned box's corners hold far more than the object.
        bounds = masks.extents() if masks is not None and isinstance(move, Warp) else _NO_BOUNDS
        can_cut = isinstance(move, Window | Warp)
        height, width = map(float, move.after) if can_cut else (np.inf, np.inf)
        fields["boxes"], share = move_boxes(fields["boxes"], matrix, bounds, height, width)
        if "areas" in fields:
            fields["areas"] = (fields["areas"] * abs(coordinates.determinant(matrix)) * share).astype(np.float32)
        if "keypoints" in fields:
            fields["keypoints"] = coordinates.move_keypoints(
                fields["keypoints"], matrix, move.after, self._mirror_order
            )
        moved = self._of(fields, masks, self._mirror_order)
        if not can_cut:
            return moved
        is_kept = share > 0
        if masks is not None and (cut := np.flatnonzero(is_kept & (share < 1))).size:
            is_kept[cut] = np.logical_not(masks.picked(cut.tolist()).are_emptied())
        return moved if is_kept.all() else moved[is_kept]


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


def _checked(name: str, value: Any, box_widths: tuple[int, ...]) -> Array:
    array = np.array(value.numpy(force=True) if isinstance(value, torch.Tensor) else value)
    if array.dtype.kind not in "buif" or array.ndim == 0:
        raise TypeError(f"{name} must be an array of numbers with a row for each object, got {value!r:.60}")
    if name == "boxes":
        array = (array.reshape(0, box_widths[0]) if array.shape == (0,) else array).astype(np.float32, order="C")
        if array.ndim != 2 or array.shape[1] not in box_widths:
            raise ValueError(f"boxes must have shape (N, {' or '.join(map(str, box_widths))}), got {array.shape}")
        if array.shape[1] == 4 and not (np.isfinite(array).all() and (array[:, 2:] >= array[:, :2]).all()):
            raise ValueError("boxes must be finite (left, top, right, bottom); are yours (x, y, width, height)?")
        if array.shape[1] > 4 and not (np.isfinite(array[:, :7]).all() and (array[:, 3:6] > 0).all()):
            raise ValueError("boxes must be finite (x, y, z, length, width, height, yaw), with sizes above 0")
    elif name == "labels":
        if array.ndim != 1 or (array.size and array.dtype.kind == "f"):
            raise ValueError(f"labels must be (N,) integers, got {array.shape} {array.dtype}")
        array = array.astype(np.int64)
    elif name in ("masks", "keypoints"):
        if array.ndim != 3 or (name == "keypoints" and array.shape[2] != 3) or 0 in array.shape[1:]:
            raise ValueError(
                f"{name} must have shape {'(N, H, W)' if name == 'masks' else '(N, K, 3)'}, got {array.shape}"
            )
        array = array.astype(np.bool_ if name == "masks" else np.float32, copy=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)

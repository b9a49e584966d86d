"""The objects in one image, as the field behind `Instances`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
import torch

from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import read_only, to_numpy
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Refusal
from streamseg._kernels.boxes import move_boxes
from streamseg._rendering import coordinates, rotated
from streamseg._rendering.box import Box
from streamseg._rendering.hiding import hide
from streamseg._rendering.limits import require_few_values
from streamseg._rendering.masks import Masks
from streamseg._rendering.moves import Move
from streamseg._typing import Array, Shape

_IDENTITY: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_MOST_NAMED = 12


class Objects(Field):
    """Attributes:
    columns: By name, read-only arrays with a row for each object. In a batch they are tensors, masks among them.
    mirror_order: For each keypoint, the one that takes its place in a mirror image; None if that is unknown.
    rows: Which objects a move or a join has kept, if it did not keep all.
    shown: For each object, the share of it that cuts and joins have left; None if nothing was cut.
    """

    stored_as = "objects"

    def __init__(
        self,
        columns: dict[str, Any],
        masks: Masks | None = None,
        mirror_order: tuple[int, ...] | None = None,
        rows: Array | None = None,
        shown: Array | None = None,
    ) -> None:
        for values in columns.values():
            if isinstance(values, np.ndarray):
                values.setflags(False)  # type: ignore[call-arg]  # by position it is faster
        self.columns, self.masks, self.mirror_order, self.rows = columns, masks, mirror_order, rows
        self.shown = shown

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.columns, *(["masks"] if self.masks is not None else []))

    @property
    def object_count(self) -> int:
        return len(self.columns["labels"])

    @property
    def canvas_shape(self) -> Shape | None:
        return None if self.masks is None else self.masks.shape

    @cached_property
    def bitmaps(self) -> Any:
        """(N, H, W) bool, or None."""
        if self.masks is None:
            return self.columns.get("masks")
        require_few_values("its masks", shape := (self.object_count, *self.masks.shape))
        self.masks.render_into(bitmaps := np.empty(shape, np.bool_))
        return read_only(bitmaps)

    def __repr__(self) -> str:
        return str(self.object_count)

    def replaced(self, changes: Mapping[str, Any], box_widths: tuple[int, ...] = (4,)) -> "Objects":
        """With a user's other or further columns, masks or `mirror_order`. None removes one."""
        is_torch = isinstance(self.columns.get("labels"), torch.Tensor)
        columns, masks, order = dict(self.columns), self.masks, self.mirror_order
        if changes.get("rotated_boxes") is not None and changes.get("boxes") is None:
            changes = {**changes, "boxes": _upright_around(changes["rotated_boxes"])}
        for name, value in changes.items():
            if name.startswith("_") or name in ("fields", "replace"):
                raise ValueError(f"{name!r} cannot name a field")
            if name == "mirror_order":
                order = None if value is None else tuple(map(int, value))
            elif name == "masks" and not is_torch:
                masks = None if value is None else Masks.of_bitmaps(_checked(name, value, box_widths))
            elif value is None and name not in ("boxes", "labels"):
                columns.pop(name, None)
            else:
                columns[name] = torch.as_tensor(value) if is_torch else _checked(name, value, box_widths)
        lengths = {name: len(v) for name, v in columns.items()} | ({"masks": len(masks.outlines)} if masks else {})
        if len(set(lengths.values())) > 1:
            raise ValueError(f"all fields must have one row for each object, got lengths {lengths}")
        count = columns["keypoints"].shape[-2] if "keypoints" in columns else None
        if order is not None and count is not None and sorted(order) != list(range(count)):
            raise ValueError(f"mirror_order must reorder the {count} keypoints, got {order}")
        return Objects(columns, masks, order, shown=None if "boxes" in changes else self.shown)

    @property
    def shares_shown(self) -> Array:
        """(N,) float64."""
        return np.ones(self.object_count) if self.shown is None else self.shown

    def swapped_keypoints(self) -> tuple[int, ...]:
        """`mirror_order`, for a mirror image."""
        objects, keypoints, _ = self.columns["keypoints"].shape
        if self.mirror_order is None and objects and keypoints > 1:
            raise Refusal(
                "has keypoints whose left and right pairs are unknown, so a mirror image would mislabel them; give "
                "mirror_order= to the source or to ss.Instances (flip_idx in a YOLO set), as 0, 1, 2, … if none swap"
            )
        return self.mirror_order or tuple(range(keypoints))

    def chosen_objects(self, rows: Array) -> "Objects":
        masks = None if self.masks is None else self.masks.picked(rows.tolist())
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Objects(columns, masks, self.mirror_order, rows, None if self.shown is None else self.shown[rows])

    def moved(self, move: Move) -> "Objects":
        """Without the objects that the move cuts off: those whose box, or whose mask, is left empty."""
        columns, boxes, new = self.columns, self.columns["boxes"], {}
        if (affine := move.affine()) is None or move.makes_copies:
            outlines = move.points(coordinates.box_outlines(boxes))
            growth: Any = coordinates.polygon_areas(outlines) / np.maximum(coordinates.box_areas(boxes), 1e-12)
            matrix, boxes = _IDENTITY, coordinates.bounds_of(outlines, move.after)
        else:
            matrix = tuple(map(float, (*affine[0], *affine[1])))
            growth = abs(affine[0][0] * affine[1][1] - affine[0][1] * affine[1][0])
        masks = None if self.masks is None else self.masks.moved(move)
        # A turned box's corners hold far more than the object.
        bounds = (
            masks.extents() if masks is not None and not (move.is_separable or move.is_exact) else rotated.NO_BOUNDS
        )
        height, width = map(float, move.after) if move.can_cut else (np.inf, np.inf)
        if "rotated_boxes" in columns:
            new["rotated_boxes"], new["boxes"], share = rotated.mapped(
                columns["rotated_boxes"], columns["boxes"], move.points, affine is None, bounds, (height, width)
            )
            is_cut = True
        else:
            new["boxes"], share = np.empty((len(boxes), 4), np.float32), np.empty(len(boxes))
            is_cut = move_boxes(boxes, matrix, bounds, height, width, new["boxes"], share) > 0
        if (areas := columns.get("areas")) is not None:
            areas = areas * growth if isinstance(growth, np.ndarray) or growth != 1 else areas
            new["areas"] = (areas * share if is_cut else areas).astype(np.float32, copy=False)
        if "keypoints" in columns:
            keypoints = columns["keypoints"][:, self.swapped_keypoints()] if move.mirrors else columns["keypoints"]
            new["keypoints"] = coordinates.placed_keypoints(keypoints, move.points(keypoints[..., :2]), move.after)
        if not (move.can_cut and is_cut):
            return self._with(new, masks, self.shown)
        moved = self._with(new, masks, share if self.shown is None else share * self.shown)
        is_kept = share > 0
        if masks is not None and (cut := np.flatnonzero(is_kept & (share < 1))).size:
            is_kept[cut] = np.logical_not(masks.picked(cut.tolist()).are_emptied())
        (rows,) = is_kept.nonzero()
        return moved if len(rows) == len(is_kept) else moved.chosen_objects(rows)

    def _with(self, new: dict[str, Array], masks: Masks | None, shown: Array | None) -> "Objects":
        """With `new` in place of some columns. The others are read-only already."""
        objects = Objects(new, masks, self.mirror_order, None, shown)
        objects.columns = self.columns | new
        return objects

    def lost(self, before: Self) -> Mapping[str, int]:
        if self.rows is None:
            return {}
        count = before.object_count
        return {"cut_off": count - int(np.count_nonzero(self.rows < count))}

    def followed_by(self, *others: "Objects", masks: Masks | None = None) -> "Objects":
        """`masks` are those of all, if the caller has a quicker way to them."""
        parts = [self, *others]
        for other in others:
            if {*other.names} != {*self.names} or other.mirror_order != self.mirror_order:
                raise Refusal(f"has {self.names}, but the partner's has {other.names}, or another mirror_order")
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in self.columns}
        if masks is None and self.masks is not None:
            masks = Masks(sum((part.masks.within() for part in parts if part.masks is not None), ()), self.masks.shape)
        return Objects(columns, masks, self.mirror_order, shown=np.concatenate([part.shares_shown for part in parts]))

    def blended(self, other: Self, share: float) -> "Objects":
        return self.followed_by(other)

    @classmethod
    def assembled(
        cls, fields: Sequence[Self], boxes: Sequence[Box], shape: Shape, fill: tuple[float, ...]
    ) -> "Objects":
        inside = [field.masks.within(box) for field, box in zip(fields, boxes, strict=True) if field.masks is not None]
        return fields[0].followed_by(*fields[1:], masks=Masks(sum(inside, ()), shape) if inside else None)

    def joined(self, other: Self, where: Array | None) -> "Objects":
        """Boxes shrink to what is still seen of each object, and those that are hidden altogether go."""
        if where is None:
            raise Refusal("needs where=, to tell whose objects are hidden")
        both = self.followed_by(other)
        columns = {name: values.copy() for name, values in both.columns.items()}
        masks, shares = hide(columns, both.masks, where, self.object_count)
        if "areas" in columns:
            columns["areas"] = (columns["areas"] * shares).astype(np.float32)
        cut = Objects(columns, masks, self.mirror_order, shown=both.shares_shown * shares)
        return cut.chosen_objects(np.flatnonzero(shares > 0))

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> list[Any]:
        """Each sample's objects as tensors, with masks of the whole batch's size."""
        batch.require_alike([sorted(field.names) for field in fields], "give them the same fields")
        collated = []
        for field in fields:
            columns = {name: torch.from_numpy(values.copy()) for name, values in field.columns.items()}
            if field.masks is not None:
                field.masks.render_into(masks := batch.allocate((field.object_count, *batch.shape), np.bool_))
                columns["masks"] = torch.from_numpy(masks)
            collated.append(_as_instances()(Objects(columns, None, field.mirror_order)))
        return collated

    @classmethod
    def uncollate(cls, collated: Sequence[Any], row: int) -> "Objects":
        return Objects({name: to_numpy(getattr(collated[row], name)).view() for name in collated[row].fields})

    def to_arrays(self) -> dict[str, Any]:
        arrays = {f"objects.{name}": values for name, values in self.columns.items()}
        arrays["mirror_order"] = self.mirror_order and list(self.mirror_order)
        arrays |= {} if self.shown is None else {"shown": self.shown}
        return arrays if self.masks is None else arrays | self.masks.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], box_widths: tuple[int, ...] = (4,)) -> Self:
        columns = {name.removeprefix("objects."): v for name, v in arrays.items() if name.startswith("objects.")}
        blank = Objects({}, Masks.from_arrays(arrays) if "mask_runs" in arrays else None)
        required = {"boxes": columns["boxes"], "labels": columns["labels"], "mirror_order": arrays["mirror_order"]}
        checked = blank.replaced(columns | required, box_widths)
        shown = np.array(arrays["shown"], np.float64).reshape(checked.object_count) if "shown" in arrays else None
        return cls(checked.columns, checked.masks, checked.mirror_order, shown=shown)

    def draw(self, canvas: Canvas) -> None:
        boxes, labels = self.columns["boxes"], self.columns["labels"].tolist()
        for mask, label in zip(() if self.bitmaps is None else self.bitmaps, labels, strict=False):
            canvas.tint(mask, label)
        widest_last = np.argsort(boxes[:, 2] - boxes[:, 0]).tolist()
        corners = rotated.corners_of(self.columns["rotated_boxes"]) if "rotated_boxes" in self.columns else None
        for row in widest_last:
            is_named = row in widest_last[-_MOST_NAMED:]
            canvas.box(boxes[row], labels[row], is_named, None if corners is None else corners[row])
        for points, label in zip(self.columns.get("keypoints", ()), labels, strict=False):
            canvas.dots(points[points[:, 2] > 0, :2], label)
        canvas.facts.append(f"objects: {len(labels)}")


@cache
def _as_instances() -> Callable[[Objects], Any]:
    from streamseg._fields.instances import Instances, viewed  # which wraps `Objects`

    return partial(viewed, Instances)


def _upright_around(turned: Any) -> Any:
    boxes = rotated.upright_around(_checked("rotated_boxes", turned, ()))
    return torch.from_numpy(boxes).to(turned.device) if isinstance(turned, torch.Tensor) else boxes


def _checked(name: str, value: Any, box_widths: tuple[int, ...]) -> Array:
    array = np.array(to_numpy(value))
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
    elif name == "rotated_boxes":
        array = (array.reshape(0, 5) if array.shape == (0,) else array).astype(np.float32, order="C")
        if array.shape[1:] != (5,) or not (np.isfinite(array).all() and (array[:, 2:4] >= 0).all()):
            raise ValueError(
                f"rotated_boxes must be (N, 5) of finite x, y, width, height and angle, with no side below 0; got "
                f"{array.shape}: {array.tolist()!r:.60}"
            )
        if np.abs(array[:, 4]).max(initial=0) > 2 * np.pi + 1e-3:
            raise ValueError("the angles of rotated_boxes must be radians, within one turn of 0; are yours degrees?")
    elif name == "labels":
        if array.ndim != 1 or (array.size and array.dtype.kind == "f"):
            raise ValueError(f"labels must be (N,) integers, got {array.shape} {array.dtype}")
        array = array.astype(np.int64)
    elif name in ("masks", "keypoints"):
        if array.ndim != 3 or (name == "keypoints" and array.shape[2] != 3) or 0 in array.shape[1:]:
            raise ValueError(
                f"{name} must have shape {'(N, H, W)' if name == 'masks' else '(N, K, 3)'}, got {array.shape}"
            )
        if name == "masks" and array.dtype.kind == "f" and (array != np.rint(array)).any():
            raise ValueError("masks must be booleans, got fractions; give a threshold, as in masks > 0.5")
        array = array.astype(np.bool_ if name == "masks" else np.float32, copy=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)

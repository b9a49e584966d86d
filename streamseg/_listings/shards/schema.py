"""What the JSON in a shard's notes may hold. It comes from a file, so nothing in it is taken on trust.

Unknown fields are refused: a later release may add one that changes what a label means.
"""

import json
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from streamseg._formats.labels import LabelCoding
from streamseg._structures.dense import Interpolation
from streamseg._typing import Array

T = TypeVar("T")
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Natural = Annotated[int, Meta(ge=0, le=2**31)]
Byte = Annotated[int, Meta(ge=0, le=255)]
Coordinate = Annotated[float, Meta(ge=-1e30, le=1e30)]
FAULTS = (ValueError, TypeError, LookupError, OverflowError, RecursionError)
"""What parsing, and building from what was parsed, can raise."""


def parsed(text: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except ValueError:  # the faster parser refuses NaN, and names that are not Unicode
        return msgspec.convert(json.loads(text), kind)


class _Strict(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class Coding(_Strict, frozen=True):
    num_classes: Natural | None
    ignore_index: Int32
    reduce_zero_label: bool
    label_map: list[tuple[Int64, Int32]]
    colors: list[tuple[Byte, Byte, Byte, Int64]] | None
    stored_values: Annotated[list[Int64], Meta(min_length=1)] | None

    def built(self) -> LabelCoding:
        colors = None if self.colors is None else {(red, green, blue): id for red, green, blue, id in self.colors}
        rules = self.reduce_zero_label, dict(self.label_map), colors, self.stored_values
        return LabelCoding(self.num_classes, self.ignore_index, *rules)


class PointRules(_Strict, frozen=True):
    columns: tuple[str, ...] | None = None
    label_column: str | None = None
    origin: tuple[Coordinate, Coordinate, Coordinate] | None = None


class KittiRules(_Strict, frozen=True):
    class_names: tuple[str, ...] = ()
    reads_image: bool = False


class ObjectRules(_Strict, frozen=True):
    dropped_by: dict[str, str] = {}
    is_relative: bool = False
    mirror_order: tuple[Natural, ...] | None = None


class Reading(_Strict, frozen=True):
    """One way to decode files. `dense` describes the files whose roles are dense0, dense1, …"""

    kind: Literal["image", "cloud", "kitti", "objects", "arrays"]
    ignore_index: Int32
    category_ids: tuple[Int64 | str, ...] | None = None
    coding: Coding | None = None
    dense: tuple[tuple[str, Interpolation, bool | int | float], ...] = ()
    points: PointRules = PointRules()
    kitti: KittiRules = KittiRules()
    objects: ObjectRules = ObjectRules()


class Field(_Strict, frozen=True):
    dtype: Annotated[str, Meta(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]
    shape: Annotated[tuple[Natural, ...], Meta(min_length=1)]
    values: list[Any]


class Objects(_Strict, frozen=True):
    """Each of `masks` is COCO's compressed RLE, or polygon rings."""

    fields: dict[str, Field]
    masks: list[str | list[list[float]]] | None
    bad_rings: Natural = 0
    mirror_order: tuple[Natural, ...] | None = None

    def arrays(self) -> dict[str, Array]:
        arrays = {name: np.array(f.values, f.dtype).reshape(f.shape) for name, f in self.fields.items()}
        lengths = {*map(len, arrays.values()), len(arrays["labels"] if self.masks is None else self.masks)}
        if lengths != {len(arrays["labels"])}:
            raise ValueError("its objects' fields differ in length")
        return arrays

    def outlines(self) -> list[list[Array] | bytes] | None:
        if self.masks is None:
            return None
        return [form.encode() if isinstance(form, str) else list(map(np.array, form)) for form in self.masks]


class Row(_Strict, frozen=True):
    """One sample.

    Attributes:
        files, extra_files: Suffixes, by role and by the extra's name.
        dense: The interpolation and the fill of the extra files that follow the geometry.
        shape, stated_shape: (height, width) by the image itself, and by its annotation or else (0, 0).
        objects: As annotated, before they are clipped or dropped.
        instances, instances3d, columns, origin, dropped: Of a sample that is stored as arrays.
    """

    files: dict[str, str]
    reading: Natural = 0
    label: Int64 | None = None
    image_id: int | str | None = None
    extras: dict[str, Any] = {}
    extra_files: dict[str, str] = {}
    dense: dict[str, tuple[Interpolation, bool | int | float]] = {}
    shape: tuple[Natural, Natural] | None = None
    stated_shape: tuple[Natural, Natural] = (0, 0)
    objects: Objects | None = None
    instances: Objects | None = None
    instances3d: Objects | None = None
    columns: tuple[str, ...] = ()
    origin: tuple[Coordinate, Coordinate, Coordinate] = (0.0, 0.0, 0.0)
    dropped: dict[str, Natural] = {}


class StoredClasses(_Strict, frozen=True):
    number: Natural | None
    names: tuple[str, ...] | None
    palette: tuple[tuple[Byte, Byte, Byte], ...] | None
    ignore_index: Int32
    category_ids: tuple[Int64 | str, ...] | None


class Head(_Strict, frozen=True):
    """The first line. A row for each key follows it."""

    version: int
    digest: str
    classes: StoredClasses
    readings: list[Any]
    keys: list[str]

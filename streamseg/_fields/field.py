"""What every kind of field can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeAlias, cast

import numpy as np

from streamseg._drawing.canvas import Canvas
from streamseg._fields.collation import Collation
from streamseg._fields.registry import Registry
from streamseg._formats.paged import Paged
from streamseg._rendering.box import Box
from streamseg._rendering.moves import Move
from streamseg._typing import Array, Shape

if TYPE_CHECKING:
    from streamseg._fields.image import Image

Gather: TypeAlias = Callable[[Array, float], Array]
"""Moves (H, W, ...) as a foreign transform moved the image, with the given fill where it added padding."""
Recolor: TypeAlias = Callable[["Image"], "Image"]

_NOTHING: Mapping[str, int] = MappingProxyType({})


class Refusal(ValueError):
    """A field cannot do what a step asks. Its text follows the field's name, which the sample adds."""


class Field(ABC):
    """A kind of value that follows a sample's steps. Subclass it, and add yours with `Sample.with_extras`.

    Only `moved` is required. A step that needs another ability refuses a field that lacks it, by name. A field is
    immutable: each method returns a new one.

    Attributes:
        stored_as: The name that stands for the class in caches and shards. Set it beside `to_arrays` and
            `from_arrays`, and never change it.
    """

    stored_as: ClassVar[str | None] = None
    stays_beside_views: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        KINDS.add(cls)

    @abstractmethod
    def moved(self, move: Move) -> "Field":
        """This field after a resize, crop, flip, pad or warp of the image. Work may stay pending inside it."""

    def lost(self, before: Self) -> Mapping[str, int]:
        """What a move or a join took from `before` to make this field, by cause. It is added to `dropped`."""
        return _NOTHING

    @property
    def canvas_shape(self) -> Shape | None:
        """(height, width) if it has a value for each pixel. A sample's fields must agree in it."""
        return None

    @property
    def point_count(self) -> int | None:
        """The number of points, if it has a row for each point of the cloud. It then needs `chosen_points`."""
        return None

    @property
    def object_count(self) -> int | None:
        """The number of objects, if it has a row for each of `instances`. It then needs `chosen_objects`."""
        return None

    def chosen_points(self, rows: Array) -> "Field":
        """This field for the points `rows`, (M,) integers, in that order."""
        self._lacks("chosen_points", "follow a choice of points")

    def chosen_objects(self, rows: Array) -> "Field":
        """This field for the objects `rows`, (M,) integers, in that order."""
        self._lacks("chosen_objects", "follow a choice of objects")

    def moved_points(self, matrix: Array, rows: Array | None = None) -> "Field":
        """This field after the cloud, or only its points `rows`, went through a (4, 4) matrix. By default it stays."""
        return self

    def recolored(self, change: Recolor) -> "Field":
        """This field after a colour step. By default it stays. If it holds `Frames`, pass `change` on to theirs."""
        return self

    def gathered(self, gather: Gather) -> "Field":
        """This field after another library's transform. `gather(array, fill)` moves an (H, W, ...) array likewise."""
        self._lacks("gathered", "follow another library's transform")

    def joined(self, other: Self, where: Array | None) -> "Field":
        """This field with a partner's, for `Sample.join`. `where`, (H, W) bool, marks the partner's pixels."""
        self._lacks("joined", "join a partner's field")

    def blended(self, other: Self, share: float) -> "Field":
        """This field with a partner's, where the partner's image shows through by `share`, as in `mixup`."""
        self._lacks("blended", "be blended with a partner's field")

    @classmethod
    def assembled(cls, fields: Sequence[Self], boxes: Sequence[Box], shape: Shape, fill: tuple[float, ...]) -> "Field":
        """As joining them one by one gives. They are on one canvas, and each is padding outside its own box."""
        result: Any = fields[0]
        for field, (top, left, bottom, right) in zip(fields[1:], boxes[1:], strict=True):
            where = np.zeros(shape, np.bool_)
            where[top:bottom, left:right] = True
            result = result.joined(field, where)
        return cast(Field, result)

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> Any:
        """What a batch holds for its samples' `fields`. By default it is their list."""
        return list(fields)

    @classmethod
    def uncollate(cls, collated: Any, row: int) -> "Field | None":
        """One sample's field again from the result of `collate`, for pictures of batches. None leaves it out."""
        return collated[row] if isinstance(collated, list) and isinstance(collated[row], Field) else None

    def to_arrays(self) -> dict[str, Any]:
        """Its contents by name, for caches, shards and worker processes: NumPy arrays, or values that JSON holds."""
        self._lacks("to_arrays", "be stored")

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """The way back from `to_arrays`. The arrays are read-only. They may come from a file, so check them."""
        raise ValueError(f"{cls.__name__} has no from_arrays method")

    def draw(self, canvas: Canvas) -> None:  # noqa: B027
        """Add itself to a picture of its sample. By default it is left out."""

    def rendered(self) -> "Field":
        """The same field with no work pending, so that a worker does it and not the training loop."""
        return self

    def sources(self) -> Sequence[Array | Paged]:
        """The large arrays and the open files behind it."""
        return ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if KINDS.name_of(type(self)) is None:
            return super().__reduce_ex__(protocol)
        return _rebuilt, (type(self), self.to_arrays())

    def _lacks(self, method: str, ability: str) -> NoReturn:
        raise Refusal(f"cannot {ability}, since {type(self).__name__} has no {method} method")


KINDS: Registry[Field] = Registry("field", "streamseg._fields")


def _rebuilt(kind: type[Field], arrays: Mapping[str, Any]) -> Field:
    return kind.from_arrays(arrays)


def stored(field: Field) -> tuple[str, dict[str, Any]]:
    """Its kind's name and its arrays."""
    if (name := KINDS.name_of(type(field))) is None:
        raise TypeError(
            f"a {type(field).__name__} cannot be stored; give its class stored_as, to_arrays and from_arrays"
        )
    return name, field.to_arrays()


def pasted(own: Array, other: Array, where: Array | None) -> Array:
    """For `joined`: (H, W, ...) with the partner's values on `where`."""
    if where is None or (own.shape, own.dtype.kind) != (other.shape, other.dtype.kind):
        raise Refusal(f"is {own.shape} {own.dtype}, but the partner's is {other.shape} {other.dtype}")
    result = own.astype(own.dtype if own.dtype >= other.dtype else other.dtype)
    result[where] = other[where]
    result.flags.writeable = False
    return result

"""What the JSON in a shard's notes may hold. It comes from a file, so nothing in it is taken on trust.

Unknown fields are refused: a later release may add one that changes what a label means.
"""

import json
from typing import Any, TypeVar

import msgspec

from streamseg._decoders.schema import Byte, Int32, Int64, Natural, StoredField, Strict
from streamseg._fields.dense import Interpolation

T = TypeVar("T")
_Color = tuple[Byte, Byte, Byte]


def parsed(text: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except ValueError:  # the faster parser refuses NaN, and names that are not Unicode
        return msgspec.convert(json.loads(text), kind)


class Reading(msgspec.Struct, frozen=True):
    """One way to decode files. `kind` is a decoder's `stored_as`, and any other members are its `settings`."""

    kind: str
    ignore_index: Int32
    category_ids: tuple[Int64 | str, ...] | None = None


class Row(msgspec.Struct, frozen=True):
    """One sample. Any other members are its decoder's `row`.

    Attributes:
        files, extra_files: Suffixes, by role and by the extra's name.
        dense: In format 1, the interpolation and the fill of the extra files that are `Dense`.
        shape: The image's (height, width).
    """

    files: dict[str, str]
    reading: Natural = 0
    label: Int64 | None = None
    image_id: int | str | None = None
    extras: dict[str, Any] = {}
    extra_files: dict[str, str] = {}
    extra_fields: dict[str, StoredField] = {}
    dense: dict[str, tuple[Interpolation, bool | int | float]] = {}
    shape: tuple[Natural, Natural] | None = None


def parted(text: str, common: type[T]) -> tuple[T, dict[str, Any]]:
    """The members that all decoders have, and the rest."""
    members = parsed(text, dict[str, Any])
    names = common.__struct_fields__  # type: ignore[attr-defined]
    return msgspec.convert(members, common), {name: value for name, value in members.items() if name not in names}


class StoredClasses(Strict, frozen=True):
    number: Natural | None
    names: tuple[str, ...] | None
    palette: tuple[_Color, ...] | None
    ignore_index: Int32
    category_ids: tuple[Int64 | str, ...] | None
    recoding: tuple[bool, tuple[tuple[Int64, Int32], ...], tuple[tuple[_Color, Int64], ...], bool] | None = None


class Head(Strict, frozen=True):
    """The first line. A row for each key follows it."""

    version: int
    digest: str
    classes: StoredClasses
    readings: list[Any]
    keys: list[str]
    groups: list[str] | None = None

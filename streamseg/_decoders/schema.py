"""What decoders keep in a shard's notes. It comes from a file, so nothing in it is taken on trust.

Unknown members are refused: a later release may add one that changes what a label means.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from streamseg._fields.field import KINDS, Field
from streamseg._formats.agreement import Agreement
from streamseg._formats.labels import LabelCoding
from streamseg._typing import Array

Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Natural = Annotated[int, Meta(ge=0, le=2**31)]
Byte = Annotated[int, Meta(ge=0, le=255)]
Coordinate = Annotated[float, Meta(ge=-1e30, le=1e30)]
FAULTS = (ValueError, TypeError, LookupError, OverflowError, RecursionError, AttributeError)
"""What parsing, and building from what was parsed, can raise."""


class DamagedNotes(Exception):
    """One of FAULTS that came to light only when the files were read."""


class Strict(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class ShapeAlone(Strict, frozen=True):
    """The row of a decoder that notes nothing of its own."""

    shape: Any = None


class Coding(Strict, frozen=True):
    num_classes: Natural | None
    ignore_index: Int32
    reduce_zero_label: bool
    label_map: list[tuple[Int64, Int32]]
    colors: list[tuple[Byte, Byte, Byte, Int64]] | None
    stored_values: Annotated[list[Int64], Meta(min_length=1)] | None
    doubts_masks: bool = False
    palette: Annotated[str, Meta(pattern=r"^([0-9a-f]{1536})?$")] | None = None
    doubts_ignored: bool = False
    takes_options: bool = False
    """True only for shards that `pack` did not write, whose coding comes from the source's arguments."""

    def built(self) -> LabelCoding:
        colors = None if self.colors is None else {(red, green, blue): id for red, green, blue, id in self.colors}
        rules = self.reduce_zero_label, dict(self.label_map), colors, self.stored_values
        palette = None if self.palette is None else bytes.fromhex(self.palette)
        agreement = Agreement(self.doubts_masks, palette, self.doubts_ignored)
        return LabelCoding(self.num_classes, self.ignore_index, *rules, agreement, not self.takes_options)


def coding_of(plain: Any, label_path: str | None) -> LabelCoding | None:
    if plain is None and label_path is not None:
        raise ValueError("a label file has no coding")
    return None if plain is None else _coding(msgspec.json.encode(plain))


@lru_cache(256)
def _coding(text: bytes) -> LabelCoding:
    """One for all samples, since it fills its tables on first use."""
    return msgspec.json.decode(text, type=Coding).built()


class StoredField(Strict, frozen=True):
    """A `Field` under its `stored_as`: what `to_arrays` gave, with the name of a file in place of each array."""

    kind: str
    values: dict[str, Any]
    arrays: dict[str, str]

    def built(self, files: Mapping[str, Array]) -> Field:
        return KINDS.named(self.kind).from_arrays(self.values | {name: files[at] for name, at in self.arrays.items()})


class _Column(Strict, frozen=True):
    dtype: Annotated[str, Meta(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]
    shape: Annotated[tuple[Natural, ...], Meta(min_length=1)]
    values: list[Any]


class StoredObjects(Strict, frozen=True):
    """Each of `masks` is COCO's compressed RLE, or polygon rings."""

    fields: dict[str, _Column]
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


def stored_objects(columns: Mapping[str, Array], outlines: Sequence[list[Array] | bytes] | None) -> dict[str, Any]:
    forms = [f.decode() if isinstance(f, bytes) else [ring.tolist() for ring in f] for f in outlines or ()]
    typed = {name: {"dtype": a.dtype.name, "shape": a.shape, "values": a.tolist()} for name, a in columns.items()}
    return {"fields": typed, "masks": None if outlines is None else forms}

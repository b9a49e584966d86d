"""The arguments that `table`, `parquet` and `huggingface` share, and the columns that they name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, get_args

from streamseg._arguments import option, ordered_names
from streamseg._decoders.image import DenseColumn
from streamseg._decoders.runs import PixelOrder
from streamseg._errors import DataError, some_of
from streamseg._fields.dense import Interpolation
from streamseg._formats.cells import holds_bytes
from streamseg.sources._coding import Palette
from streamseg.sources._targets import checked_separator

_WIDEST_LISTED = 4096
"""Bytes a row. A wider column is not held in memory, but read with the images."""


@dataclass(frozen=True)
class TableOptions:
    """The arguments of `table`."""

    image: str
    label: str | None
    dense: Any
    run_lengths: PixelOrder | None
    run_class: str | None
    multi_label: bool | str
    targets: str | Sequence[str] | None
    key: str | None
    num_classes: int | None
    reduce_zero_label: bool
    label_map: Mapping[int, int] | None
    palette: Palette | None
    ignore_index: int | None
    class_names: Sequence[str] | None

    def __post_init__(self) -> None:
        dense_columns(self.dense)
        for argument in ("image", "label", "key", "run_class"):
            if not isinstance(name := getattr(self, argument), str) and (name or argument == "image"):
                raise TypeError(f"{argument} must be a column's name, got {name!r:.60}")
        if self.run_lengths is not None:
            option("run_lengths", self.run_lengths, get_args(PixelOrder))
        if (self.run_class and not self.run_lengths) or (self.run_lengths and not self.label):
            raise ValueError("run_class= needs run_lengths=, and that needs label= to name the column of masks")
        checked_separator(self.multi_label)
        if sum(map(bool, (self.multi_label, self.target_names, self.run_lengths))) > 1:
            raise ValueError("give only one of multi_label=, targets= and run_lengths=")
        if self.multi_label and not self.label:
            raise ValueError("multi_label= needs label= to name the column of classes")

    @property
    def target_names(self) -> tuple[str, ...]:
        names = [self.targets] if isinstance(self.targets, str) else self.targets
        return () if names is None else ordered_names("targets", names)

    def named(self, table: str, columns: Collection[str]) -> "NamedColumns":
        find, label = partial(column_named, table, columns), self.label
        image, targets = find(self.image), [find(name) for name in self.target_names]
        if label == "label" and not (self.run_lengths or self.multi_label):
            label = label if any(own.casefold() == label and own not in targets for own in columns) else None
        label, key, run_class = (name and find(name) for name in (label, self.key, self.run_class))
        return NamedColumns(
            image, label, key, run_class, [find(own.name) for own in dense_columns(self.dense)], targets
        )


class NamedColumns(NamedTuple):
    """The columns that the arguments name, as the table spells them."""

    image: str
    label: str | None
    key: str | None
    run_class: str | None
    dense: list[str]
    targets: list[str]


def columns_to_read(
    table: str, schema: Any, widths: Mapping[str, float], options: TableOptions, extras: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Those to list now, and the large ones that `decode` reads. `widths` are the Arrow `schema`'s bytes a row."""
    columns: list[str] = schema.names
    large = {field.name for field in schema if holds_bytes(field.type) or widths[field.name] > _WIDEST_LISTED}
    named = options.named(table, columns)
    values = {named.key, named.run_class, *named.targets}
    values |= {named.label} if options.run_lengths or options.multi_label else set()
    if extras is None:
        further = set(columns) - large
    else:
        further = {column_named(table, columns, name) for name in (ordered_names("extras", extras) if extras else ())}
    used = [name for name in columns if name in {named.image, named.label, *named.dense, *values, *further}]
    return [name for name in used if name not in large - values], [name for name in used if name in large - values]


def dense_columns(dense: Any) -> tuple[DenseColumn, ...]:
    named = (
        dense if isinstance(dense, Mapping) else dict.fromkeys([dense] if isinstance(dense, str) else dense, "nearest")
    )
    columns = []
    for name, given in named.items():
        arguments = given if isinstance(given, Mapping) else {"interpolation": given}
        fill = arguments.get("fill", 0)
        if (
            not isinstance(name, str)
            or arguments.keys() - {"interpolation", "fill"}
            or not isinstance(fill, int | float)
        ):
            raise TypeError(f"dense takes columns' names, each with an interpolation and a fill, got {dense!r:.80}")
        columns.append(DenseColumn(name, **arguments))
        option("interpolation", columns[-1].interpolation, get_args(Interpolation))
    return tuple(columns)


def column_named(table: str, columns: Collection[str], name: str) -> str:
    fits = [name] if name in columns else [own for own in columns if own.strip().casefold() == name.casefold()]
    if len(fits) != 1:
        problem = f"expected one column named {name!r}, found {some_of(list(columns), 20)}"
        raise DataError(table, problem, kind="invalid", fix="name one of them")
    return fits[0]

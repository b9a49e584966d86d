"""Rows whose cells hold whole files, as Arrow tables and the Hugging Face hub keep images."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from streamseg._errors import DataError, optional_library


class Row(ABC):
    """The way to one row's large cells. It is small, and pickles.

    Attributes:
        table: The file, or what stands for it in an error.
        number: The row's, in that table.
        file: What a cache must watch for changes.
    """

    table: str
    number: int
    file: str | None = None

    @abstractmethod
    def cell(self, column: str) -> Any:
        """As `unwrapped` gives it."""

    def name(self, column: str) -> str:
        """Stands for the cell where a path would. It is no URL, so nobody asks a server for it."""
        return f"row {self.number}, column {column!r} of {self.table}"

    def error(self, column: str, problem: str, fix: str, kind: str = "annotation") -> DataError:
        return DataError(self.table, f"row {self.number}, column {column!r}: {problem}", kind=kind, fix=fix)


class ArrowColumn(Sequence[Any]):
    """An Arrow array as Python's values, which are made one at a time."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: Any) -> Any:
        return self._array[index].as_py()

    def __iter__(self) -> Iterator[Any]:
        return (value for chunk in self._array.chunks for value in chunk.to_pylist())


def arrow() -> Any:
    return optional_library("pyarrow", "parquet", "Parquet", "parquet")


def unwrapped(cell: Any) -> Any:
    """The hub's images are {"bytes": …, "path": …}, and the path counts only without bytes."""
    if isinstance(cell, dict) and "bytes" in cell:
        return cell.get("path") if cell["bytes"] is None else cell["bytes"]
    return cell


def holds_bytes(kind: Any) -> bool:
    """Of an Arrow type, at any depth."""
    kind = getattr(kind, "storage_type", kind)
    if arrow().types.is_dictionary(kind):
        return holds_bytes(kind.value_type)
    inner = [kind.field(number).type for number in range(kind.num_fields)]
    return any(map(holds_bytes, inner)) if inner else "binary" in str(kind)


def stored_class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    """By column, as `datasets` notes them in an Arrow schema for a ClassLabel or a list of them."""
    found = {}
    try:
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names"):
                found[column] = tuple(map(str, feature["names"]))
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError):  # another writer's file
        return {}
    return found

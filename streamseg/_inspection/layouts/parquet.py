"""Parquet files with images in their cells."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import escape
from typing import Any

from streamseg._errors import DataError
from streamseg._formats.cells import arrow, holds_bytes, stored_class_names
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.parquet import read_columns, read_footer
from streamseg._inspection.layouts.layout import Folder, Layout
from streamseg._inspection.layouts.tables import LABEL_COLUMN
from streamseg.sources._parquet import PARQUET_SUFFIXES, parquet_files, split_of

_IMAGE = re.compile(r"(?i)image|img|pixel|photo|jpe?g|png")


def find_parquet(folder: Folder) -> Iterator[Layout]:
    """Files whose names differ only from their first number on are one set. Beside images, they only describe those."""
    groups = defaultdict(list)
    for name in folder.files:
        if name.lower().endswith(PARQUET_SUFFIXES):
            groups[re.split(r"\d", name)[0], split_of(name), os.path.splitext(name)[1]].append(name)
    for (start, split, ending), names in groups.items() if not (groups and folder.pictures) else ():
        globs = (f"{escape(start)}{rest}{ending}" for rest in ("*", "[0-9]*", f"[0-9]*{split}*"))
        glob = next((own for own in globs if [n for n in folder.files if fnmatchcase(n, own)] == names), None)
        for written in [glob] if glob and names[1:] else names:
            if (options := _columns(folder.join(names[0] if written == glob else written))) is not None:
                yield Layout("parquet", folder.path, split, folder.join(written), **options)


def parquet_layout(path: str) -> Layout:
    """Of a file or a glob that the user has named."""
    first = parquet_files(path)[1][0]
    return Layout("parquet", os.path.dirname(first), split_of(os.path.basename(path)), path, **_columns(first) or {})


def _columns(path: str) -> dict[str, Any] | None:
    """The arguments that name them, or None if none holds images. The source reports a damaged file."""
    try:
        schema = read_footer(path).schema
        files = [field.name for field in schema if holds_bytes(field.type) and not _is_list(field.type)]
        texts = [field.name for field in schema if "string" in str(field.type) and not field.type.num_fields]
        if not files:
            first = read_columns(path, texts).slice(0, 1).to_pylist()
            files = [name for row in first for name in texts if (row[name] or "").lower().endswith(IMAGE_SUFFIXES)]
        if not files:
            return None
        image = min(files, key=lambda name: (bool(LABEL_COLUMN.search(name)), not _IMAGE.search(name)))
        named = stored_class_names(schema)
        plain = [field.name for field in schema if arrow().types.is_integer(field.type) or field.name in texts]
        labels = (
            [name for name in files if LABEL_COLUMN.search(name)]
            + [*named]
            + [n for n in plain if LABEL_COLUMN.search(n)]
        )
        label = next((name for name in labels if name != image), None)
        if label in named and set(map(str, read_columns(path, [label])[label].to_pylist())) <= {"-1", "None"}:
            label = None  # as in the hub's test splits
    except DataError:
        return {}
    options: dict[str, Any] = {} if image == "image" else {"image": image}
    options |= {} if label == "label" else {"label": label}
    return options | ({"multi_label": True} if label and _is_list(schema.field(label).type) else {})


def _is_list(kind: Any) -> bool:
    return "list<" in str(kind).partition("struct")[0]

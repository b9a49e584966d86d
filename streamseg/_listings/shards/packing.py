"""From a listed sample to its files and its row. `rows` goes back.

A sample is known by its decoder and not by its source, so splits, filters and joined sources pack like plain ones.
"""

import io
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from streamseg._decoders.arrays import ArraysDecoder
from streamseg._decoders.cells import CellsDecoder
from streamseg._decoders.objects import ObjectsDecoder
from streamseg._errors import DataError
from streamseg._fields.field import Field, stored
from streamseg._formats.images import IMAGE_SUFFIXES, read_shape
from streamseg._formats.rle import encode_masks
from streamseg._listings.shards.notes import stem_of
from streamseg._listings.shards.rows import InShard
from streamseg._listings.shards.schema import Reading, Row
from streamseg._storage import DIRECT, Reads
from streamseg._structures.decoder import DECODERS, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_PREFIXES = {"semantic": "seg", "point_labels": "labels", "calibration": "calib", "segments": "panoptic"}
_ENDINGS = {b"\xff\xd8": ".jpg", b"\x89PNG": ".png", b"II": ".tif", b"MM": ".tif", b"RIFF": ".webp", b"\x93NUM": ".npy"}


class Packed(NamedTuple):
    """`reading` is JSON. `contents` holds the files by suffix."""

    key: str
    reading: str
    row: dict[str, Any]
    contents: dict[str, bytes]
    listed_at: int | None


def packed(sample: Sample) -> Packed:
    if not isinstance(sample, Sample):
        raise TypeError(f"pack takes a pipe of ss.Sample objects, but got a {type(sample).__name__}")
    if sample.is_mixed:
        raise ValueError(f"shards cannot keep the label_weights of {sample.key!r}; pack it before it is mixed")
    outer = sample.decoder
    sample, reads = outer.unpacked(sample) if isinstance(outer, InShard | CellsDecoder) else (sample, DIRECT)
    files: Mapping[str, str | Array]
    if (
        (decoder := sample.decoder)
        and (kind := DECODERS.name_of(type(decoder)))
        and not isinstance(decoder, ArraysDecoder)
    ):
        files = ({decoder.main_role: sample.path} if sample.path else {}) | dict(decoder.files())
        settings, row = _own(decoder.settings(), Reading, "settings"), _own(decoder.row(), Row, "row")
        objects = row.get("objects") if isinstance(decoder, ObjectsDecoder) else None
    else:
        sample = sample.decoded(Decoding(reads=reads))
        kind, settings, (row, files), objects = ArraysDecoder.stored_as, {}, _as_arrays(sample), _plain_objects(sample)
    suffixes = {role: _suffix(role, _with_ending(file, outer, reads)) for role, file in files.items()}
    contents = {
        suffixes[role]: reads.read(file) if isinstance(file, str) else _npy(file) for role, file in files.items()
    }
    if len(contents) < len(files) or contents.keys() & {"cls", "objects.json"}:
        raise ValueError(f"the files of {sample.key!r} would share a name in the shard; give them other roles")
    if isinstance(image := files.get("image"), str):
        with suppress(DataError):  # it will be named when it is decoded
            row["shape"] = read_shape(image, Reads({image: contents[suffixes["image"]]}))
    _add_extras(sample, row, contents)
    # These two repeat the row, for other readers of the shards.
    if sample.label is not None:
        contents["cls"] = b"%d" % sample.label
    if objects:
        columns = {name: column["values"] for name, column in objects["fields"].items()}
        contents["objects.json"] = json.dumps(columns | {"masks": objects["masks"]}).encode()
    image_id = sample.identity.image_id
    if image_id is not None and getattr(decoder, "main_role", "") != "points":  # a scan's token is unique as it is
        image_id = sample.identity.result_id
    given = {"label": sample.label, "image_id": image_id, "files": suffixes}
    reading = {
        "kind": kind,
        **settings,
        "ignore_index": sample.ignore_index,
        "category_ids": sample.identity.category_ids,
    }
    row |= {name: value for name, value in given.items() if value is not None}
    return Packed(sample.key, json.dumps(reading), row, contents, sample.identity.index)


def _own(values: Mapping[str, Any], common: type[Reading | Row], method: str) -> dict[str, Any]:
    if taken := values.keys() & set(common.__struct_fields__):
        raise ValueError(f"a decoder's {method} cannot use the name {min(taken)!r}, which shards need; choose another")
    return dict(values)


def _with_ending(file: str | Array, decoder: object, reads: Reads) -> str | Array:
    """A table's cell has no name, and other readers of shards go by the ending."""
    if not (isinstance(decoder, CellsDecoder) and isinstance(file, str) and (data := reads.held(file))):
        return file
    return "cell" + next((ending for start, ending in _ENDINGS.items() if data.startswith(start)), ".image")


def _safe(name: str) -> str:
    return ".".join(stem_of(part).replace("/", "%2F") for part in name.split("."))


def _suffix(role: str, file: str | Array) -> str:
    """It ends as the file did, since that tells point formats apart."""
    found = re.search(r"(\.pcd\.bin|\.\w{1,8})$", os.path.basename(file).lower()) if isinstance(file, str) else [".npy"]
    ending = found[0] if found else ""
    return ending[1:] if role == "image" and ending in IMAGE_SUFFIXES else _PREFIXES.get(role, _safe(role)) + ending


def _npy(array: Array) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _taken_apart(sample: Sample, name: str, field: Field) -> tuple[dict[str, Any], dict[str, Array]]:
    """The members of a `StoredField`, but for where its arrays lie; and those arrays."""
    try:
        kind, values = stored(field)
    except TypeError as error:
        raise TypeError(f"{name} of {sample.key!r} cannot be packed: {error}") from None
    arrays = {own: value for own, value in values.items() if isinstance(value, np.ndarray)}
    plain = {own: _json(sample, name, value) for own, value in values.items() if own not in arrays}
    return {"kind": kind, "values": plain}, arrays


def _add_extras(sample: Sample, row: dict[str, Any], contents: dict[str, bytes]) -> None:
    for name, value in sample.extras.items():
        start = f"extra.{stem_of(name).replace('/', '%2F')}"
        if isinstance(value, Field):
            noted, arrays = _taken_apart(sample, f"extras[{name!r}]", value)
            suffixes = {own: f"{start}.npy" if own == "array" else f"{start}.{_safe(own)}.npy" for own in arrays}
            row.setdefault("extra_fields", {})[name] = noted | {"arrays": suffixes}
            contents.update((suffixes[own], _npy(array)) for own, array in arrays.items())
        elif isinstance(value, bytes) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
            row.setdefault("extra_files", {})[name] = suffix = (
                f"{start}.{'bytes' if isinstance(value, bytes) else 'npy'}"
            )
            contents[suffix] = value if isinstance(value, bytes) else _npy(value)
        else:
            row.setdefault("extras", {})[name] = _json(sample, f"extras[{name!r}]", value)


def _json(sample: Sample, name: str, value: Any) -> Any:
    if not _is_json(value := value.item() if isinstance(value, np.generic) else value):
        raise TypeError(f"{name} of {sample.key!r} has {value!r:.60}; shards hold arrays, bytes and JSON's own types")
    return value


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(name, str) and _is_json(item) for name, item in value.items())
    return all(map(_is_json, value)) if isinstance(value, list) else isinstance(value, bool | int | float | str | None)


def _as_arrays(sample: Sample) -> tuple[dict[str, Any], dict[str, Array]]:
    """Its row, and its arrays by role. It comes back as an original, without the geometry that it has been through."""
    geometry = sample.geometry
    if (geometry is not None and geometry.is_padded) or sample.views or sample.pseudo_labels:
        raise ValueError(f"shards cannot keep what earlier steps did to {sample.key!r}; pack it before those steps")
    if cloud := sample.fields.get("cloud"):
        sample = sample.with_field("cloud", cloud.as_original(sample.lidar_to_image))
    fields, files = {}, dict[str, Array]()
    for name, field in sample.fields.items():
        noted, arrays = _taken_apart(sample, name, field)
        fields[name] = noted | {"arrays": {own: own for own in arrays}}
        files |= arrays
    return {"dropped": dict(sample.dropped), "fields": fields} | ({"shape": geometry.shape} if geometry else {}), files


def _plain_objects(sample: Sample) -> dict[str, Any] | None:
    if (objects := sample.fields.get("instances")) is None:
        return None
    masks = None if objects.masks is None else [rle["counts"] for rle in encode_masks(objects.bitmaps)]
    return {"fields": {name: {"values": values.tolist()} for name, values in objects.columns.items()}, "masks": masks}

"""From a listed sample to its files and its row. `rows` goes back.

A sample is known by its decoder and not by its source, so splits, filters and joined sources pack like plain ones.
"""

import io
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.images import IMAGE_SUFFIXES, read_shape
from streamseg._formats.labels import LabelCoding
from streamseg._formats.options import DEFAULT_DECODING
from streamseg._formats.points import PointOptions
from streamseg._formats.rle import encode_masks
from streamseg._listings import annotated, table
from streamseg._listings.clouds import KittiFiles, KittiReading, decode_cloud, decode_kitti
from streamseg._listings.decoding import decode_pair
from streamseg._listings.shards.notes import stem_of
from streamseg._listings.shards.rows import decode_stored
from streamseg._storage import DIRECT, Reads
from streamseg._structures.dense import Dense
from streamseg._structures.instances import Instances
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_PREFIXES = {"semantic": "seg", "point_labels": "labels", "calibration": "calib", "segments": "panoptic"}


class Packed(NamedTuple):
    """`reading` is JSON. `contents` holds the files by suffix."""

    key: str
    reading: str
    row: dict[str, Any]
    contents: dict[str, bytes]


class _Parts(NamedTuple):
    reading: dict[str, Any]
    row: dict[str, Any]
    files: Mapping[str, str | Array | None]
    """By role: a file's path, or an array."""


def packed(sample: Sample, reads: Reads = DIRECT) -> Packed:
    if not isinstance(sample, Sample):
        raise TypeError(f"pack takes a pipe of ss.Sample objects, but got a {type(sample).__name__}")
    decoder: Any = sample._decoder
    if _function(decoder) is decode_stored and _function(decoder.args[2]) in _DESCRIBERS:
        stored, extras, inner = decoder.args
        reads = Reads(stored.contents())
        return packed(sample._with(_decoder=inner, _extras={**extras.read(stored, reads), **sample._extras}), reads)
    if describe := _DESCRIBERS.get(_function(decoder)):
        reading, row, files = describe(sample, *decoder.args)
    else:
        sample = sample if decoder is None else decoder(sample, DEFAULT_DECODING)
        reading, row, files = _arrays(sample)
    suffixes = {role: _suffix(role, file) for role, file in files.items() if file is not None}
    contents = {
        suffix: reads.read(file) if isinstance(file := files[role], str) else _content(file)
        for role, suffix in suffixes.items()
    }
    if isinstance(image := files.get("image"), str):
        with suppress(DataError):  # it will be named when it is decoded
            row["shape"] = read_shape(image, Reads({image: contents[suffixes["image"]]}))
    _add_extras(sample, row, contents)
    # These two repeat the row, for other readers of the shards.
    if sample._label is not None:
        contents["cls"] = b"%d" % sample._label
    if objects := row.get("objects") or row.get("instances"):
        fields = {name: field["values"] for name, field in objects["fields"].items()}
        contents["objects.json"] = json.dumps(fields | {"masks": objects["masks"]}).encode()
    given = {"label": sample._label, "image_id": sample._image_id, "files": suffixes}
    reading |= {"ignore_index": sample._ignore_index, "category_ids": sample._category_ids}
    return Packed(sample.key, json.dumps(reading), row | {k: v for k, v in given.items() if v is not None}, contents)


def _function(decoder: Any) -> Any:
    return None if getattr(decoder, "keywords", None) else getattr(decoder, "func", None)


def _suffix(role: str, file: str | Array) -> str:
    """It ends as the file did, since that tells point formats apart."""
    found = re.search(r"(\.pcd\.bin|\.\w{1,8})$", os.path.basename(file).lower()) if isinstance(file, str) else [".npy"]
    ending = found[0] if found else ""
    return ending[1:] if role == "image" and ending in IMAGE_SUFFIXES else _PREFIXES.get(role, role) + ending


def _content(file: Any) -> bytes:
    np.save(buffer := io.BytesIO(), file, allow_pickle=False)
    return buffer.getvalue()


def _add_extras(sample: Sample, row: dict[str, Any], contents: dict[str, bytes]) -> None:
    for name, value in sample._extras.items():
        if isinstance(value, Dense):
            row.setdefault("dense", {})[name] = value.interpolation, np.asarray(value.fill).item()
            value = value.array
        if isinstance(value, bytes) or (isinstance(value, np.ndarray) and not value.dtype.hasobject):
            suffix = f"extra.{stem_of(name).replace('/', '%2F')}.{'bytes' if isinstance(value, bytes) else 'npy'}"
            row.setdefault("extra_files", {})[name] = suffix
            contents[suffix] = value if isinstance(value, bytes) else _content(value)
        elif _is_json(value := value.item() if isinstance(value, np.generic) else value):
            row.setdefault("extras", {})[name] = value
        else:
            raise TypeError(
                f"extras[{name!r}] of {sample.key!r} is {value!r:.60}; shards hold arrays, bytes and JSON's own types"
            )


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(name, str) and _is_json(item) for name, item in value.items())
    return all(map(_is_json, value)) if isinstance(value, list) else isinstance(value, bool | int | float | str | None)


def coding_fields(coding: LabelCoding | None) -> dict[str, Any] | None:
    if coding is None:
        return None
    colors, stored_values = coding._colors, coding._stored_values
    return {
        "num_classes": coding.num_classes,
        "ignore_index": coding.ignore_index,
        "reduce_zero_label": coding.reduces_zero_label,
        "label_map": list(coding._label_map.items()),
        "colors": colors and [(*color.to_bytes(3), value) for color, value in colors.items()],
        "stored_values": stored_values and list(stored_values),
    }


def _image(sample: Sample, label_path: str | None, coding: LabelCoding | None) -> _Parts:
    files = {"image": sample.path, "semantic": label_path if coding else None}
    return _Parts({"kind": "image", "coding": coding_fields(coding)}, {}, files)


def _table_row(sample: Sample, fields: table.Fields, paths: tuple[str, ...]) -> _Parts:
    reading, row, files = _image(sample, paths[0] if fields.coding else None, fields.coding)
    dense = {f"dense{number}": path for number, path in enumerate(paths[fields.coding is not None :])}
    columns = [(name, interpolation, np.asarray(fill).item()) for name, interpolation, fill in fields.dense]
    return _Parts(reading | ({"dense": columns} if columns else {}), row, {**files, **dense})


def _cloud(sample: Sample, options: PointOptions, label_path: str | None, coding: LabelCoding | None) -> _Parts:
    reading = {"kind": "cloud", "coding": coding_fields(coding), "points": options._asdict()}
    return _Parts(reading, {}, {"points": sample.path, "point_labels": label_path})


def _kitti(sample: Sample, reading: KittiReading, files: KittiFiles) -> _Parts:
    return _Parts({"kind": "kitti", "kitti": reading._asdict()}, {}, {"points": sample.path, **files._asdict()})


def _objects(sample: Sample, reading: annotated.Reading, record: annotated.Record) -> _Parts:
    rules = {name: value for name, value in vars(reading).items() if name not in ("origin", "classes")}
    objects = _object_fields(record.objects.fields, record.objects.shapes) | {"bad_rings": record.objects.bad_rings}
    files = {"image": sample.path, "segments": record.panoptic_path}
    return _Parts({"kind": "objects", "objects": rules}, {"objects": objects, "stated_shape": record.shape}, files)


def _object_fields(fields: Mapping[str, Array], outlines: Sequence[list[Array] | bytes] | None) -> dict[str, Any]:
    forms = [f.decode() if isinstance(f, bytes) else [ring.tolist() for ring in f] for f in outlines or ()]
    typed = {name: {"dtype": a.dtype.name, "shape": a.shape, "values": a.tolist()} for name, a in fields.items()}
    return {"fields": typed, "masks": None if outlines is None else forms}


def _arrays(sample: Sample) -> _Parts:
    """A sample that no file stands for, such as one from memory or a tile."""
    geometry, cloud = sample._geometry, sample._cloud
    is_padded = geometry is not None and geometry.is_padded
    has_targets = sample._views or sample._patch_mask is not None or sample.pseudo_labels
    if is_padded or has_targets or sample._normalization or (cloud and cloud.grid is not None):
        raise ValueError(f"shards cannot keep what earlier steps did to {sample.key!r}; pack it before those steps")
    row: dict[str, Any] = {"dropped": dict(sample._dropped)} | ({"shape": geometry.shape} if geometry else {})
    files = {"image": sample.image, "semantic": sample.semantic}
    if sample._instances is not None:
        row["instances"] = _instances(sample._instances)
    if cloud is not None:
        row |= {"columns": cloud.frame.columns, "origin": cloud.frame.origin}
        row |= {} if cloud.instances is None else {"instances3d": _instances(cloud.instances)}
        files |= {"points": cloud.points, "lidar_to_image": sample.lidar_to_image}
        files |= {f"point_{name}": values for name, values in cloud.per_point.items()}
    return _Parts({"kind": "arrays"}, row, files)


def _instances(instances: Instances) -> dict[str, Any]:
    rles = None if instances._masks is None else [rle["counts"].encode() for rle in encode_masks(instances.masks)]
    return _object_fields(instances._fields, rles) | {"mirror_order": instances._mirror_order}


_DESCRIBERS: dict[Any, Callable[..., _Parts]] = {
    decode_pair: _image,
    table.decode_row: _table_row,
    decode_cloud: _cloud,
    decode_kitti: _kitti,
    annotated.decode_annotated: _objects,
}

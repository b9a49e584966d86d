"""From a shard's row to a listed sample, which the decoders of its first source then read. `packing` goes back."""

import json
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.annotations import Objects
from streamseg._formats.labels import LabelCoding
from streamseg._formats.options import DecodeOptions
from streamseg._formats.points import PointOptions
from streamseg._formats.raw_points import read_npy
from streamseg._formats.storage import holding, read_bytes
from streamseg._formats.storage.files import held
from streamseg._formats.storage.tars import TarMember, read_members
from streamseg._formats.text import decode_text
from streamseg._listings import annotated
from streamseg._listings.clouds import KittiFiles, KittiReading, decode_cloud, decode_kitti
from streamseg._listings.decoding import decode_pair
from streamseg._listings.shards.notes import as_tuples
from streamseg._rendering.masks import Masks, Outline
from streamseg._structures.classes import Classes
from streamseg._structures.cloud import Cloud
from streamseg._structures.dense import Dense
from streamseg._structures.instances import Instances, Instances3d
from streamseg._structures.sample import Decoder, Sample
from streamseg._typing import Array


class Stored(NamedTuple):
    """One sample's files by suffix: where they lie in `archive`, or from a stream their bytes."""

    archive: str
    stem: str
    parts: Mapping[str, TarMember | bytes]

    def path(self, suffix: str) -> str:
        return f"{self.archive}/{self.stem}.{suffix}"

    def contents(self) -> dict[str, bytes]:
        """By path."""
        files, wanted = {}, {}
        for suffix, part in self.parts.items():
            if isinstance(part, bytes):
                files[self.path(suffix)] = part
            elif (data := held(path := self.path(suffix))) is not None:
                files[path] = data
            else:
                wanted[path] = part
        return files | dict(zip(wanted, read_members(self.archive, list(wanted.values())), strict=True))


class Record(NamedTuple):
    key: str
    row: str
    readings: tuple[str, ...]
    stored: Stored


def listed(record: Record) -> Sample:
    try:
        row = json.loads(record.row)
        reading = _reading(record.readings[row.get("reading", 0)])
        paths = {role: record.stored.path(suffix) for role, suffix in row["files"].items()}
        sample = _KINDS[reading["kind"]](reading, row, paths)
    except (ValueError, LookupError, TypeError) as error:
        problem = f"this release cannot read the notes on {record.key!r} ({error!r}); upgrade, or pack it again"
        raise DataError(record.stored.archive, problem) from error
    extras = ExtraFiles(row.get("extra_files", {}), row.get("dense", {}))
    return sample._with(
        _key=record.key,
        _decoder=partial(decode_stored, record.stored, extras, cast(Decoder, sample._decoder)),
        _label=row.get("label"),
        _extras=row.get("extras", {}),
        _image_id=row.get("image_id"),
        _ignore_index=reading["ignore_index"],
        _category_ids=reading.get("category_ids"),
    )


class ExtraFiles(NamedTuple):
    """By name: each extra's suffix, and the interpolation and fill of those that follow the geometry."""

    suffixes: dict[str, str]
    dense: dict[str, Any]

    def read(self, stored: Stored) -> dict[str, Any]:
        values = {name: _extra(stored.path(suffix)) for name, suffix in self.suffixes.items()}
        return values | {name: Dense(values[name], *options) for name, options in self.dense.items()}


def decode_stored(
    stored: Stored, extras: ExtraFiles, decode: Decoder, sample: Sample, options: DecodeOptions
) -> Sample:
    with holding(stored.contents()):
        if extras.suffixes:
            sample = sample._with(_extras={**extras.read(stored), **sample._extras})
        return decode(sample, options)


def _extra(path: str) -> Any:
    """Anything else stays bytes: a .pyd or .pth member is a pickle, which could run code."""
    data, extension = read_bytes(path), path.rpartition(".")[2].lower()
    if extension == "npy":
        return read_npy(data, path)
    if extension in ("txt", "text"):
        return decode_text(data, path) if b"\0" not in data else data
    if extension != "json":
        return data
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(path, f"expected JSON ({error}); repair it, or leave it out with extras=") from error


@lru_cache(256)
def _reading(text: str) -> dict[str, Any]:
    reading: dict[str, Any] = as_tuples(json.loads(text))
    if coding := reading.get("coding"):
        colors = coding["colors"] and {tuple(color): value for *color, value in coding["colors"]}
        reading["coding"] = LabelCoding(**coding | {"label_map": dict(coding["label_map"]), "colors": colors})
    return reading


def _image(reading: dict[str, Any], row: dict[str, Any], paths: dict[str, str]) -> Sample:
    return Sample._of(_path=paths["image"], _decoder=partial(decode_pair, paths.get("semantic"), reading["coding"]))


def _cloud(reading: dict[str, Any], row: dict[str, Any], paths: dict[str, str]) -> Sample:
    decode = partial(decode_cloud, PointOptions(**reading["points"]), paths.get("point_labels"), reading["coding"])
    return Sample._of(_path=paths["points"], _decoder=decode)


def _kitti(reading: dict[str, Any], row: dict[str, Any], paths: dict[str, str]) -> Sample:
    files = KittiFiles(paths["calibration"], paths.get("image"), paths.get("objects"))
    return Sample._of(_path=paths["points"], _decoder=partial(decode_kitti, KittiReading(**reading["kitti"]), files))


def _objects(reading: dict[str, Any], row: dict[str, Any], paths: dict[str, str]) -> Sample:
    classes = Classes(ignore_index=reading["ignore_index"], category_ids=reading.get("category_ids"))
    rules = annotated.Reading("its annotation", classes, **reading["objects"])
    stated, given = tuple(row["stated_shape"]), row["objects"]
    objects = Objects(_fields(given), _outlines(given), given["bad_rings"])
    record = annotated.Record("", paths["image"], row["image_id"], stated, objects, paths.get("segments"))
    sized = record if stated[0] or "shape" not in row else record._replace(shape=tuple(row["shape"]))
    return annotated._listed(rules, record)._with(_listed_instances=annotated._listed(rules, sized)._listed_instances)


def _fields(objects: dict[str, Any]) -> dict[str, Array]:
    return {name: np.array(objects[name], dtype).reshape(shape) for name, (dtype, shape) in objects["types"].items()}


def _outlines(objects: dict[str, Any]) -> list[list[Array] | bytes] | None:
    if (outlines := objects["masks"]) is None:
        return None
    return [form.encode() if isinstance(form, str) else [np.array(ring, float) for ring in form] for form in outlines]


def _arrays(reading: dict[str, Any], row: dict[str, Any], paths: dict[str, str]) -> Sample:
    return Sample._of(_path=next(iter(paths.values()), None), _decoder=partial(_decode_arrays, row, paths))


def _decode_arrays(row: dict[str, Any], paths: dict[str, str], sample: Sample, options: DecodeOptions) -> Sample:
    fields: Any = {role: read_npy(read_bytes(path), path) for role, path in paths.items()}
    sample = sample._with(_decoder=None, _dropped=row.get("dropped", {}))
    if "points" in fields:
        per_point = {
            name.removeprefix("point_"): fields.pop(name) for name in list(fields) if name.startswith("point_")
        }
        cloud = Cloud.of(fields.pop("points"), per_point, tuple(row["columns"]), tuple(row["origin"]))
        if "instances3d" in row:
            cloud = cloud._replace(instances=Instances3d._of(_fields(row["instances3d"]), None, None))
        sample = sample._with_cloud(cloud)
    if "instances" in row:
        given, outlines = row["instances"], _outlines(row["instances"])
        masks = None if outlines is None else Masks(tuple(map(Outline, outlines)), tuple(row["shape"]))
        fields["instances"] = Instances._of(_fields(given), masks, as_tuples(given["mirror_order"]))
    return sample.replace(**fields)


_KINDS = {"image": _image, "cloud": _cloud, "kitti": _kitti, "objects": _objects, "arrays": _arrays}

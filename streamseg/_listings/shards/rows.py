"""From a shard's row to a listed sample, which the decoders of its first source then read. `packing` goes back."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from streamseg._errors import DataError
from streamseg._formats import annotations
from streamseg._formats.labels import LabelCoding
from streamseg._formats.npy import parse_npy
from streamseg._formats.options import DecodeOptions
from streamseg._formats.points import PointOptions
from streamseg._formats.rle import require_fillable
from streamseg._formats.text import decode_text
from streamseg._listings import annotated, table
from streamseg._listings.clouds import KittiFiles, KittiReading, decode_cloud, decode_kitti
from streamseg._listings.decoding import decode_pair
from streamseg._listings.listing import LARGEST_FETCHED
from streamseg._listings.shards.schema import FAULTS, Objects, Reading, Row, parsed
from streamseg._rendering.masks import Masks, Outline
from streamseg._storage import DIRECT, Reads
from streamseg._storage.tars import TarMember, read_members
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

    def contents(self, reads: Reads = DIRECT) -> dict[str, bytes]:
        """By path. A large file is left to be opened by its path, since it may be read a window at a time."""
        files, wanted = {}, {}
        for suffix, part in self.parts.items():
            if isinstance(part, bytes):
                files[self.path(suffix)] = part
            elif (data := reads.held(path := self.path(suffix))) is not None:
                files[path] = data
            elif part.size <= LARGEST_FETCHED or not self.archive.lower().endswith(".tar"):
                wanted[path] = part
        if wanted:
            files.update(zip(wanted, read_members(self.archive, list(wanted.values())), strict=True))
        return files

    def bad_notes(self, error: Exception) -> DataError:
        if isinstance(error, DataError):
            return error
        problem = f"its notes on {self.stem} are damaged, or from a later release ({error!r:.200})"
        return DataError(self.archive, problem, fix="pack it again, or upgrade")


class Record(NamedTuple):
    key: str
    row: str
    readings: tuple[str, ...]
    num_classes: int | None
    stored: Stored


class ExtraFiles(NamedTuple):
    """By name: each extra's suffix, and the interpolation and fill of those that follow the geometry."""

    suffixes: dict[str, str]
    dense: dict[str, Any]

    def read(self, stored: Stored, reads: Reads) -> dict[str, Any]:
        values = {name: _extra(stored.path(suffix), reads) for name, suffix in self.suffixes.items()}
        try:
            return values | {name: Dense(values[name], *options) for name, options in self.dense.items()}
        except FAULTS as error:
            raise stored.bad_notes(error) from None


class _Noted(NamedTuple):
    """`paths` holds the files by role."""

    record: Record
    row: Row
    paths: dict[str, str]
    reading: Reading
    coding: LabelCoding | None


def listed(record: Record) -> Sample:
    try:
        row = parsed(record.row, Row)
        reading, coding = _reading(record.readings[row.reading])
        paths = {role: record.stored.path(suffix) for role, suffix in row.files.items()}
        for suffix in (*row.files.values(), *row.extra_files.values()):
            if suffix not in record.stored.parts:
                raise DataError(record.stored.path(suffix), "it was taken out of the shard", fix="pack it again")
        state = _KINDS[reading.kind](_Noted(record, row, paths, reading, coding))
    except FAULTS as error:
        raise record.stored.bad_notes(error) from None
    extras = ExtraFiles(row.extra_files, row.dense)
    state["_decoder"] = partial(decode_stored, record.stored, extras, state["_decoder"])
    return Sample._of(
        **state,
        _key=record.key,
        _label=row.label,
        _extras=row.extras,
        _image_id=row.image_id,
        _ignore_index=reading.ignore_index,
        _category_ids=reading.category_ids,
    )


def decode_stored(
    stored: Stored, extras: ExtraFiles, decode: Decoder, sample: Sample, options: DecodeOptions
) -> Sample:
    reads = options.reads.holding(stored.contents(options.reads))
    if extras.suffixes:
        sample = sample._with(_extras={**extras.read(stored, reads), **sample._extras})
    sample = decode(sample, options._replace(reads=reads))
    if sample._instances is not None:
        _fillable(stored, sample._instances)
    return sample


def _fillable(stored: Stored, instances: Instances) -> Instances:
    """Only now is the size known that the outlines must fit."""
    if (masks := instances._masks) is not None:
        forms = (outline._form for outline in masks.outlines)
        try:
            require_fillable((form for form in forms if not isinstance(form, np.ndarray)), masks.source)
        except FAULTS as error:
            raise stored.bad_notes(error) from None
    return instances


def _extra(path: str, reads: Reads) -> Any:
    """Anything else stays bytes: a .pyd or .pth member is a pickle, which could run code."""
    data, extension = reads.read(path), path.rpartition(".")[2].lower()
    if extension == "npy":
        return parse_npy(data, path)
    if extension in ("txt", "text"):
        return decode_text(data, path)
    if extension != "json":
        return data
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataError(path, f"expected JSON ({error})", fix="repair it, or leave it out with extras=") from error


@lru_cache(256)
def _reading(text: str) -> tuple[Reading, LabelCoding | None]:
    reading = parsed(text, Reading)
    return reading, None if reading.coding is None else reading.coding.built()


def _labels_path(noted: _Noted, role: str) -> str | None:
    if role in noted.paths and noted.coding is None:
        raise ValueError("a label file has no coding")
    return noted.paths.get(role)


def _image(noted: _Noted) -> dict[str, Any]:
    label = _labels_path(noted, "semantic")
    decode: Decoder = partial(decode_pair, label, noted.coding)
    if noted.reading.dense:
        columns = tuple(table.DenseColumn(*column) for column in noted.reading.dense)
        paths = *filter(None, [label]), *(noted.paths[f"dense{number}"] for number in range(len(columns)))
        decode = partial(table.decode_row, table.Fields(noted.coding if label else None, columns), paths)
    return {"_path": noted.paths["image"], "_decoder": decode}


def _cloud(noted: _Noted) -> dict[str, Any]:
    options, labels = PointOptions(**asdict(noted.reading.points)), _labels_path(noted, "point_labels")
    return {"_path": noted.paths["points"], "_decoder": partial(decode_cloud, options, labels, noted.coding)}


def _kitti(noted: _Noted) -> dict[str, Any]:
    paths, rules = noted.paths, KittiReading(**asdict(noted.reading.kitti))
    if len(rules.class_names) > (noted.record.num_classes or 2**63):
        raise ValueError("it names more classes than the set has")
    files = KittiFiles(
        paths["calibration"], paths["image"] if rules.reads_image else paths.get("image"), paths.get("objects")
    )
    return {"_path": paths["points"], "_decoder": partial(decode_kitti, rules, files)}


def _objects(noted: _Noted) -> dict[str, Any]:
    row, reading, paths = noted.row, noted.reading, noted.paths
    if row.objects is None:
        raise ValueError("its objects are missing")
    classes = Classes(ignore_index=reading.ignore_index, category_ids=reading.category_ids)
    rules = annotated.Reading("its annotation", classes, **asdict(reading.objects))
    objects = annotations.Objects(row.objects.arrays(), row.objects.outlines(), row.objects.bad_rings)
    _require_sound(objects, rules, noted.record.num_classes, "segments" in paths)
    record = annotated.Record("", paths["image"], 0, row.stated_shape, objects, paths.get("segments"))
    sized = record if row.stated_shape[0] or not row.shape else record._replace(shape=row.shape)
    unread = partial(_unread_instances, noted.record.stored, rules, sized)
    return {
        "_path": record.path,
        "_decoder": partial(annotated.decode_annotated, rules, record),
        "_listed_instances": unread,
    }


def _unread_instances(stored: Stored, rules: annotated.Reading, record: annotated.Record) -> Instances:
    reads = Reads(stored.contents() if record.panoptic_path or not record.shape[0] else {})
    return _fillable(stored, annotated.instances_without_image(rules, record, reads))


def _require_sound(
    objects: annotations.Objects, rules: annotated.Reading, classes: int | None, has_segments: bool
) -> None:
    """What the annotation readers promise, and the decoder relies on."""
    fields, count = objects.fields, len(objects.fields["labels"])
    layouts: dict[str, tuple[str, tuple[int, ...]]] = {
        "labels": ("i", ()),
        **dict.fromkeys(rules.dropped_by, ("b", ())),
    }
    layouts |= {"ids": ("i", ())} if has_segments else {"boxes": ("f", (4,))}
    layouts |= {"areas": ("f", ())} if "areas" in fields else {}
    layouts |= {"keypoints": ("f", (fields["keypoints"].shape[1], 3))} if "keypoints" in fields else {}
    for name, (kind, shape) in layouts.items():
        if (fields[name].dtype.kind, fields[name].shape) != (kind, (count, *shape)):
            raise ValueError(f"its {name} are {fields[name].shape} {fields[name].dtype}")
    if count and not 0 <= fields["labels"].min() <= fields["labels"].max() < (classes or 2**63):
        raise ValueError("an object's class is out of range")
    if not has_segments and np.isnan(fields["boxes"]).any():
        raise ValueError("a box is not a number")
    if (
        "keypoints" in fields
        and rules.mirror_order
        and sorted(rules.mirror_order) != [*range(layouts["keypoints"][1][0])]
    ):
        raise ValueError("mirror_order does not fit the keypoints")
    if rules.is_relative and any(
        isinstance(f, bytes) or any(len(ring) % 2 for ring in f) for f in objects.shapes or ()
    ):
        raise ValueError("an outline is no polygon")


def _arrays(noted: _Noted) -> dict[str, Any]:
    decode = partial(_decode_arrays, noted.record.stored, noted.row, noted.paths)
    return {"_path": next(iter(noted.paths.values()), None), "_decoder": decode}


def _decode_arrays(stored: Stored, row: Row, paths: dict[str, str], sample: Sample, options: DecodeOptions) -> Sample:
    fields: Any = {role: parse_npy(options.reads.read(path), path) for role, path in paths.items()}
    sample = sample._with(_decoder=None, _dropped=row.dropped)
    try:
        if "points" in fields:
            sample = sample._with_cloud(_cloud_of(fields, row))
        if row.instances3d is not None:
            fields["instances3d"] = Instances3d(**row.instances3d.arrays())
        if row.instances is not None:
            fields["instances"] = _instances_of(row.instances, row)
        return sample.replace(**fields)
    except FAULTS as error:
        raise stored.bad_notes(error) from None


def _cloud_of(fields: dict[str, Array], row: Row) -> Cloud:
    """It takes the cloud's arrays out of `fields`."""
    points = fields.pop("points")
    per_point = {name: fields.pop(f"point_{name}") for name in ("labels", "instance_ids") if f"point_{name}" in fields}
    is_aligned = all(values.shape == points.shape[:1] and values.dtype.kind in "iu" for values in per_point.values())
    if points.dtype != np.float32 or points.shape[1:] != (max(len(row.columns), 3),) or not is_aligned:
        raise ValueError("its points, columns and labels do not fit together")
    return Cloud.of(np.ascontiguousarray(points), per_point, row.columns, row.origin).finite()


def _instances_of(objects: Objects, row: Row) -> Instances:
    arrays: Any = objects.arrays()
    checked, outlines = Instances(**arrays, mirror_order=objects.mirror_order), objects.outlines()
    masks = None if outlines is None else Masks(tuple(map(Outline, outlines)), row.shape or (0, 0))
    return Instances._of(checked._fields, masks, checked._mirror_order)


_KINDS: dict[str, Callable[[_Noted], dict[str, Any]]] = {
    "image": _image,
    "cloud": _cloud,
    "kitti": _kitti,
    "objects": _objects,
    "arrays": _arrays,
}
"""Each gives the sample's private fields that say where its files are and how they are decoded."""

"""An image file with the objects that its annotations give."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from streamseg._decoders.image import exif_advice, with_image, with_label_map
from streamseg._decoders.schema import Natural, StoredObjects, Strict, stored_objects
from streamseg._errors import DataError, some_of
from streamseg._fields.dense import Dense
from streamseg._fields.objects import Objects
from streamseg._formats import annotations
from streamseg._formats.images import read_picture, read_shape
from streamseg._formats.limits import require_objects_within
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.picture import Picture
from streamseg._formats.rle import value_runs
from streamseg._formats.witness import current_witness
from streamseg._kernels.boxes import clip_and_measure
from streamseg._rendering import rotated
from streamseg._rendering.masks import Masks, Outline
from streamseg._storage import Reads
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape


class ObjectRules(Strict, frozen=True):
    """How a data set's stored objects become instances.

    Attributes:
        dropped_by: For each flag whose objects are left out, the name that they are counted under.
        is_relative: Whether coordinates are fractions of the image's size.
    """

    dropped_by: dict[str, str] = msgspec.field(default_factory=dict)
    is_relative: bool = False
    mirror_order: tuple[Natural, ...] | None = None


class _Settings(Strict, frozen=True):
    objects: ObjectRules = ObjectRules()


class _Row(Strict, frozen=True):
    objects: StoredObjects
    stated_shape: tuple[Natural, Natural] = (0, 0)
    shape: tuple[Natural, Natural] | None = None


@dataclass
class ObjectsDecoder(Decoder):
    """Attributes:
    origin: What states the size, for messages.
    stated_shape: By the annotation, or (0, 0).
    segments: For panoptic data, the PNG that gives the objects' pixels.
    known_shape: The image's own, if a shard has noted it.
    """

    rules: ObjectRules
    origin: str
    objects: annotations.Objects
    stated_shape: Shape
    segments: str | None = None
    known_shape: Shape | None = None

    stored_as = "objects"

    @phased
    def decode(self, sample: Sample, decoding: Decoding) -> Phases[Sample]:
        path, stated = sample.path or sample.key, self.stated_shape
        require_objects_within(path, len(self.objects.fields["labels"]), decoding.max_instances)
        sample, stored = yield from phases_of(with_image)(sample, path, decoding)
        shape = sample.canvas().shape
        require_stated_shape(path, stated, shape, self.origin, stored, decoding)
        return self._annotated(sample, shape, decoding)

    def listed_objects(self, sample: Sample, reads: Reads) -> Objects:
        shape = self.stated_shape if self.stated_shape[0] else self.known_shape or read_shape(sample.path or "", reads)
        objects: Objects = self._annotated(sample, shape, Decoding(reads=reads)).fields["instances"]
        return objects

    def files(self) -> Mapping[str, str]:
        return {} if self.segments is None else {"segments": self.segments}

    def settings(self) -> dict[str, Any]:
        return {"objects": msgspec.structs.asdict(self.rules)}

    def row(self) -> dict[str, Any]:
        objects = stored_objects(self.objects.fields, self.objects.shapes) | {"bad_rings": self.objects.bad_rings}
        return {"objects": objects, "stated_shape": self.stated_shape}

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        rules, noted = msgspec.convert(settings, _Settings).objects, msgspec.convert(row, _Row)
        objects = annotations.Objects(noted.objects.arrays(), noted.objects.outlines(), noted.objects.bad_rings)
        _require_sound(objects, rules, "segments" in files)
        return cls(rules, "its annotation", objects, noted.stated_shape, files.get("segments"), noted.shape)

    def require_classes(self, count: int) -> None:
        if self.objects.fields["labels"].max(initial=0) >= count:
            raise ValueError("an object's class is out of range")

    def _annotated(self, sample: Sample, shape: Shape, decoding: Decoding) -> Sample:
        (fields, shapes, bad_rings), rules = self.objects, self.rules
        fields = dict(fields)
        forms: list[Any] | None = shapes
        if self.segments is not None:
            forms, sample = _read_segments(self.segments, fields, shape, sample, decoding)
        if rules.is_relative:
            size = np.array([shape[1], shape[0]], np.float64)
            fields["boxes"] = fields["boxes"] * np.tile(size, 2)
            forms = forms and [[(ring.reshape(-1, 2) * size).ravel() for ring in rings] for rings in forms]
            if "corners" in fields:
                fields["corners"] = fields["corners"] * size
            if "keypoints" in fields:
                fields["keypoints"] = (fields["keypoints"] * (*size, 1)).astype(np.float32)
        return with_objects(sample.with_dropped(bad_rings=bad_rings), fields, forms, shape, rules)


def require_stated_shape(
    path: str, stated: Shape, shape: Shape, origin: str, stored: Picture, options: Decoding
) -> None:
    if stated[0] and stated != shape:
        turned = exif_advice(stated, shape, stored, options)
        raise DataError(
            path,
            f"the image is {shape[0]}×{shape[1]} (height × width), but {origin} gives {stated[0]}×{stated[1]}",
            kind="exif" if turned else "size_mismatch",
            fix=turned or "label it again at this size, or restore the image that was labelled",
        )


def with_objects(
    sample: Sample, fields: dict[str, Array], forms: list[Any] | None, shape: Shape, rules: ObjectRules
) -> Sample:
    """Boxes are clipped to `shape`, and the objects that are left out are counted. `forms` are as in `Outline`."""
    if (witness := current_witness()) is not None:
        drawn = forms or list(fields.get("corners", ()))
        outlines = {"outlines": np.array([*map(_checksum, drawn)], np.int64)} if drawn else {}
        witness.objects, witness.shape = fields | outlines, shape
    if "corners" in fields:
        turned, fields["boxes"] = rotated.on_canvas(fields.pop("corners"), fields["boxes"], shape)
        fields["rotated_boxes"], areas = turned, turned[:, 2] * turned[:, 3]
        has_empty = not areas.all()
    else:
        stored = np.array(fields["boxes"], np.float64, order="C")
        fields["boxes"], areas = np.empty((len(stored), 4), np.float32), np.empty(len(stored), np.float32)
        has_empty = clip_and_measure(stored, float(shape[0]), float(shape[1]), fields["boxes"], areas) > 0
    fields.setdefault("areas", areas)

    causes = [(name, fields[flag]) for flag, name in rules.dropped_by.items() if np.count_nonzero(fields[flag])]
    causes += [("empty_boxes", areas == 0)] if has_empty else []
    objects = Objects(fields, None if forms is None else Masks(tuple(map(Outline, forms)), shape), rules.mirror_order)
    if not causes:
        return sample.with_field("instances", objects)
    dropped, is_kept = {}, np.ones(len(areas), np.bool_)
    for name, is_dropped in causes:
        dropped[name] = int((is_kept & is_dropped).sum())
        is_kept &= ~is_dropped
    return sample.with_field("instances", objects.chosen_objects(np.flatnonzero(is_kept))).with_dropped(**dropped)


def _checksum(form: list[Array] | bytes | Array) -> int:
    return hash(form if isinstance(form, bytes) else b"".join(part.tobytes() for part in form))


def _require_sound(objects: annotations.Objects, rules: ObjectRules, has_segments: bool) -> None:
    """What the annotation readers promise, and the decoder relies on."""
    fields, count = objects.fields, len(objects.fields["labels"])
    layouts: dict[str, tuple[str, tuple[int, ...]]] = {
        "labels": ("i", ()),
        **dict.fromkeys(rules.dropped_by, ("b", ())),
    }
    layouts |= {"ids": ("i", ())} if has_segments else {"boxes": ("f", (4,))}
    layouts |= {"areas": ("f", ())} if "areas" in fields else {}
    layouts |= {"corners": ("f", (4, 2))} if "corners" in fields else {}
    layouts |= {"keypoints": ("f", (fields["keypoints"].shape[1], 3))} if "keypoints" in fields else {}
    for name, (kind, shape) in layouts.items():
        if (fields[name].dtype.kind, fields[name].shape) != (kind, (count, *shape)):
            raise ValueError(f"its {name} are {fields[name].shape} {fields[name].dtype}")
    if count and fields["labels"].min() < 0:
        raise ValueError("an object's class is out of range")
    if "rotated_boxes" in fields:
        raise ValueError("its rotated boxes are not given by their corners")
    if not has_segments and any(np.isnan(fields[name]).any() for name in fields.keys() & {"boxes", "corners"}):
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


def _read_segments(
    path: str, fields: dict[str, Array], shape: Shape, sample: Sample, options: Decoding
) -> tuple[list[Array], Sample]:
    """Each segment's runs, and the sample with its dense fields. It adds the segments' boxes and areas to `fields`."""
    picture = read_picture(path, options.max_pixels, options.reads)
    rgb = (picture.upright() if options.apply_exif else picture).colors()
    if rgb.shape != (*shape, 3) or rgb.dtype != np.uint8:
        raise DataError(
            path,
            f"expected 8-bit RGB of its image's (height, width) {shape}, found {rgb.shape} {rgb.dtype}",
            kind="size_mismatch",
            fix="export the segments again",
        )
    ids = rgb[..., 0] | rgb[..., 1].astype(np.int32) << 8 | rgb[..., 2].astype(np.int32) << 16
    runs, values = value_runs(ids)
    present, listed = set(np.unique(values).tolist()) - {0}, set(fields["ids"].tolist())
    if present != listed:
        where = "the PNG but not in segments_info" if present - listed else "segments_info but not in the PNG"
        raise DataError(
            path,
            f"segment id {some_of(sorted(present - listed or listed - present))} is in {where}",
            kind="annotation",
            fix="export both again",
        )
    classes = np.full(len(runs), sample.ignore_index, np.min_scalar_type(sample.ignore_index))
    segments = []
    for segment_id, label in zip(fields["ids"], fields["labels"], strict=True):
        segments.append(runs[is_own := values == segment_id])
        classes[is_own] = label
    semantic = np.ascontiguousarray(np.repeat(classes, runs[:, 1] - runs[:, 0]).reshape(shape, order="F"))
    fields["boxes"] = Masks(tuple(map(Outline, segments)), shape).extents()
    fields["areas"] = np.array([np.diff(own).sum() for own in segments], np.float32)
    sample = with_label_map(sample, semantic, sample.ignore_index)
    return segments, sample.with_only_extras({**sample.extras, "segment_ids": Dense(ids)})

"""Samples that are an image file with objects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamseg._errors import DataError, some_of, warn
from streamseg._formats.annotations import Annotations, Objects
from streamseg._formats.images import read_picture, read_shape
from streamseg._formats.limits import require_objects_within
from streamseg._formats.options import DecodeOptions
from streamseg._formats.rle import value_runs
from streamseg._formats.witness import current_witness
from streamseg._listings.decoding import exif_advice, with_image
from streamseg._listings.files import FileListing
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._rendering.coordinates import box_areas, clip_boxes
from streamseg._rendering.masks import Masks, Outline
from streamseg._rendering.nearest import NearestRaster
from streamseg._storage import DIRECT, Reads, is_url
from streamseg._structures.classes import Classes
from streamseg._structures.dense import Dense
from streamseg._structures.instances import Instances
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape


@dataclass(frozen=True)
class Reading:
    """How a data set's stored objects become instances.

    Attributes:
        origin: What states the sizes, for messages.
        dropped_by: For each flag whose objects are left out, the name that they are counted under.
        is_relative: Whether coordinates are fractions of the image's size.
    """

    origin: str
    classes: Classes
    dropped_by: dict[str, str]
    is_relative: bool = False
    mirror_order: tuple[int, ...] | None = None


class Record(NamedTuple):
    key: str
    path: str
    image_id: int | str
    shape: Shape
    objects: Objects
    panoptic_path: str | None


class AnnotatedListing(Listing):
    """Args:
    shapes: (N, 2) stated heights and widths; 0 where none is stated.
    image_ids: By default, each image's index.
    panoptic_paths: For segments, the PNG that gives their pixels.
    """

    def __init__(
        self,
        images: FileListing,
        annotations: Annotations,
        reading: Reading,
        shapes: Array,
        image_ids: list[int | str] | None = None,
        panoptic_paths: Strings | None = None,
    ) -> None:
        self._images, self._annotations, self._stated = images, annotations, shapes
        self._panoptic_paths = panoptic_paths
        # With a mark for its type, so that an id goes back into results as it came.
        self._image_ids = image_ids and Strings(f"{'s' if isinstance(name, str) else 'i'}{name}" for name in image_ids)
        self.is_remote = images.is_remote or bool(panoptic_paths and is_url(panoptic_paths[0]))
        self.orphans = images.orphans
        self.reader: Callable[[Record], Sample] = partial(_listed, reading)

    def __len__(self) -> int:
        return len(self._images)

    def record(self, index: int) -> Record:
        key, path, _ = self._images.record(index)
        marked = self._image_ids[index] if self._image_ids else f"i{index}"
        height, width = self._stated[index].tolist()
        panoptic_path = self._panoptic_paths[index] if self._panoptic_paths else None
        image_id = marked[1:] if marked[0] == "s" else int(marked[1:])
        return Record(key, path, image_id, (height, width), self._annotations.of_image(index), panoptic_path)

    def files(self, record: Record) -> list[str]:
        return list(filter(None, (record.path, record.panoptic_path)))

    def shape(self, index: int) -> Shape:
        height, width = self._stated[index].tolist()
        return (height, width) if height else self._images.shape(index)

    def _digest(self) -> str:
        return self._images.digest


def check_outlines(annotations: Annotations, origin: str) -> None:
    """Say so if masks were asked for and objects lack them."""
    if annotations.outlines is None or not (is_missing := annotations.outlines.is_missing()).any():
        return
    if is_missing.all() and not annotations.outlines.bad_rings.any():
        raise DataError(origin, "masks=True expects polygons or RLE, found boxes alone", fix="leave masks= out")
    problem = f"{is_missing.sum()} of {len(is_missing)} objects have no usable outline, so their masks are empty"
    warn(f"{origin}: {problem}", kind="degenerate_polygon", fix="add their polygons, or leave masks= out")


def _listed(reading: Reading, record: Record) -> Sample:
    return Sample._of(
        _key=record.key,
        _path=record.path,
        _image_id=record.image_id,
        _category_ids=reading.classes.category_ids,
        _ignore_index=reading.classes.ignore_index,
        _decoder=partial(decode_annotated, reading, record),
        _listed_instances=partial(instances_without_image, reading, record),
    )


def instances_without_image(reading: Reading, record: Record, reads: Reads = DIRECT) -> Instances:
    shape = record.shape if record.shape[0] else read_shape(record.path, reads)
    instances: Instances = _annotate(reading, record, shape, DecodeOptions(reads=reads))["_instances"]
    return instances


def decode_annotated(reading: Reading, record: Record, sample: Sample, options: DecodeOptions) -> Sample:
    require_objects_within(record.path, len(record.objects.fields["labels"]), options.max_instances)
    decoded, stored = with_image(sample, options)
    shape = decoded._canvas().shape
    if record.shape[0] and record.shape != shape:
        turned = exif_advice(record.shape, shape, stored, options)
        stated = f"{reading.origin} gives {record.shape[0]}×{record.shape[1]}"
        raise DataError(
            sample.path or sample.key,
            f"the image is {shape[0]}×{shape[1]} (height × width), but {stated}",
            kind="exif" if turned else "size_mismatch",
            fix=turned or "label it again at this size, or restore the image that was labelled",
        )
    state = _annotate(reading, record, shape, options)
    state["_extras"] = {**sample._extras, **state.get("_extras", {})}
    return decoded._with(_listed_instances=None, **state)._with_common_shape()


def _annotate(reading: Reading, record: Record, shape: Shape, options: DecodeOptions) -> dict[str, Any]:
    """The sample's private fields that come from its annotations."""
    fields, shapes, bad_rings = record.objects
    fields = dict(fields)
    state: dict[str, Any] = {}
    forms: list[Any] | None = shapes
    if record.panoptic_path is not None:
        forms, state = _read_segments(record.panoptic_path, fields, shape, reading.classes.ignore_index, options)
    if reading.is_relative:
        size = np.array([shape[1], shape[0]], np.float64)
        fields["boxes"] = fields["boxes"] * np.tile(size, 2)
        forms = forms and [[(ring.reshape(-1, 2) * size).ravel() for ring in rings] for rings in forms]
        if "keypoints" in fields:
            fields["keypoints"] = (fields["keypoints"] * (*size, 1)).astype(np.float32)
    if (witness := current_witness()) is not None:
        witness.objects, witness.shape = dict(fields), shape
    fields["boxes"] = clip_boxes(fields["boxes"], shape).astype(np.float32)
    areas = box_areas(fields["boxes"])
    fields.setdefault("areas", areas)

    dropped, is_kept = {"bad_rings": bad_rings}, np.ones(len(areas), np.bool_)
    for name, is_dropped in (
        *((name, fields[flag]) for flag, name in reading.dropped_by.items()),
        ("empty_boxes", areas == 0),
    ):
        dropped[name] = int((is_kept & is_dropped).sum())
        is_kept &= ~is_dropped
    masks = None if forms is None else Masks(tuple(map(Outline, forms)), shape)
    instances = Instances._of(fields, masks, reading.mirror_order)
    counts = {name: count for name, count in dropped.items() if count}
    return state | {"_instances": instances if is_kept.all() else instances[is_kept], "_dropped": counts}


def _read_segments(
    path: str, fields: dict[str, Array], shape: Shape, ignore_index: int, options: DecodeOptions
) -> tuple[list[Array], dict[str, Any]]:
    """Each segment's runs, and the sample's dense fields. It adds the segments' boxes and areas to `fields`."""
    picture = read_picture(path, options.max_pixels, options.reads)
    rgb = (picture.upright() if options.apply_exif else picture).colors()
    if rgb.shape != (*shape, 3) or rgb.dtype != np.uint8:
        raise DataError(
            path,
            f"expected 8-bit RGB of its image's (height, width) {shape}, found {rgb.shape} {rgb.dtype}",
            kind="size_mismatch",
        )
    ids = rgb[..., 0] | rgb[..., 1].astype(np.int32) << 8 | rgb[..., 2].astype(np.int32) << 16
    runs, values = value_runs(ids)
    present, listed = set(np.unique(values).tolist()) - {0}, set(fields["ids"].tolist())
    if present != listed:
        where = "the PNG but not in segments_info" if present - listed else "segments_info but not in the PNG"
        raise DataError(
            path, f"segment id {some_of(sorted(present - listed or listed - present))} is in {where}", kind="annotation"
        )
    classes = np.full(len(runs), ignore_index, np.min_scalar_type(ignore_index))
    segments = []
    for segment_id, label in zip(fields["ids"], fields["labels"], strict=True):
        segments.append(runs[is_own := values == segment_id])
        classes[is_own] = label
    semantic = np.ascontiguousarray(np.repeat(classes, runs[:, 1] - runs[:, 0]).reshape(shape, order="F"))
    fields["boxes"] = Masks(tuple(map(Outline, segments)), shape).extents()
    fields["areas"] = np.array([np.diff(own).sum() for own in segments], np.float32)
    raster = NearestRaster(semantic, ignore_index)
    return segments, {"_semantic": raster, "_original_semantic": semantic, "_extras": {"segment_ids": Dense(ids)}}

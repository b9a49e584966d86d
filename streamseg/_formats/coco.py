"""A COCO JSON file, checked and read into flat arrays."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamseg._collector import collector_paused
from streamseg._errors import DataError, warn
from streamseg._formats import coco_records as records
from streamseg._formats.annotations import Annotations, Outlines, OutlinesBuilder, all_corners, turned_corners
from streamseg._formats.coco_records import Id, plain_id
from streamseg._formats.limits import LONGEST_RING_PIXELS, MAX_SET_ANNOTATION_BYTES
from streamseg._formats.rle import compress_counts, parse_rle, rle_box
from streamseg._formats.witness import current_witness, refuse
from streamseg._typing import Array

_CHUNK = 4096
_NO_BOX = [np.nan] * 4
_MANY_WRONG = 0.2
_LARGEST_SIDE = 2**16


class CocoFile:
    """Attributes:
    images: Sorted by id, as pycocotools' users see them.
    shapes: (N, 2) heights and widths; 0 where the file gives none.
    categories: Sorted by id.
    written_ids: For each category's id, its form in the file. pycocotools does not match "7" with 7.
    """

    def __init__(self, path: str, max_bytes: int = MAX_SET_ANNOTATION_BYTES) -> None:
        self.path = path
        self._document = records.read_document(path, max_bytes)
        images = records.parse(path, "images", self._document.images, records.Image)
        categories = records.parse(path, "categories", self._document.categories, records.Category)
        if not images:
            problem = "expected at least one record in images, found none"
            raise DataError(path, problem, kind="invalid", fix="export it again")
        if self._document.annotations is None:
            problem = f"{path} has no `annotations`, so no image has objects"
            warn(problem, kind="notice", fix="give it an empty list if that is right")
        self._annotations = self._document.annotations or []
        self._require_unique("images", [plain_id(image.id) for image in images])
        self._require_unique("categories", [category.id for category in categories])
        self.images = sorted(images, key=lambda image: (isinstance(name := plain_id(image.id), str), name))
        self.shapes = np.array([(i.height, i.width) if i.height and i.width else (0, 0) for i in self.images], np.int64)
        self.categories = sorted(categories, key=lambda category: category.id)
        written = records.parse(path, "categories", self._document.categories, records.WrittenId)
        self.written_ids = {category.id: form.id for category, form in zip(categories, written, strict=True)}
        self._image_index = {plain_id(image.id): index for index, image in enumerate(self.images)}
        self._category_index = {category.id: index for index, category in enumerate(self.categories)}

    def keypoint_names(self) -> list[str]:
        """The one skeleton of the file."""
        skeletons = {tuple(category.keypoints) for category in self.categories if category.keypoints}
        if len(skeletons) != 1:
            problem = f"keypoints=True expects one list of keypoints in categories, found {len(skeletons)}"
            fix = "give the categories one list, or leave keypoints= out"
            raise DataError(self.path, problem, kind="invalid", fix=fix)
        return list(skeletons.pop())

    def objects(self, masks: bool, keypoints: bool, checks_boxes: bool, rotated: bool | None) -> Annotations:
        """`labels` are indices into `categories`."""
        raws, points = self._annotations, len(self.keypoint_names()) if keypoints else 0
        chunks, outlines, turned, count = [], OutlinesBuilder(), dict[int, Array](), 0
        with collector_paused():  # the millions of short-lived lists are in no cycle
            for first in range(0, max(len(raws), 1), _CHUNK):
                for fields, shapes in self._good_chunks(first, min(first + _CHUNK, len(raws)), points):
                    rows = np.flatnonzero(fields.pop("is_turned")).tolist()
                    turned |= {count + row: shapes.rings.item(shapes.first_ring.item(row)) for row in rows}
                    count += len(fields["labels"])
                    chunks.append(fields)
                    if masks:
                        outlines.add(shapes)
        fields = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        is_wrong, extents = fields.pop("is_wrong"), fields.pop("extents")
        if checks_boxes and is_wrong.any():
            has_polygon = np.isfinite(extents[:, 0])
            # Where many fail, the tool that wrote them is at fault, and those that pass do so by luck.
            is_replaced = has_polygon if is_wrong.sum() > _MANY_WRONG * has_polygon.sum() else is_wrong
            fields["boxes"][is_replaced] = extents[is_replaced]
            warn(
                f"{self.path}: {is_wrong.sum()} of {len(raws)} boxes do not enclose their polygons, first in "
                f"annotations[{is_wrong.argmax()}], so {is_replaced.sum()} were taken from the polygons",
                kind="wrong_box",
                fix="export the boxes again, or pass boxes='stored' to keep them",
            )
        if rotated or (rotated is None and turned):
            fields["corners"] = all_corners(fields["boxes"], turned)
        return Annotations(len(self.images), fields.pop("owners"), fields, outlines.build())

    def segments(self) -> tuple[list[str], Annotations]:
        """A panoptic file's PNG name for each image, and its segments, which have no boxes yet."""
        names: dict[int, str] = {}
        rows: list[tuple[int, int, int, bool]] = []
        for index, raw in enumerate(self._annotations):
            (record,) = records.parse(self.path, "annotations", [raw], records.PanopticAnnotation, index)
            owner = self._owner(record.image_id, index)
            if owner in names or len({segment.id for segment in record.segments_info}) < len(record.segments_info):
                raise self._error(index, "repeats an image or a segment id")
            names[owner] = record.file_name
            rows += [(owner, self._label(s.category_id, index), s.id, bool(s.iscrowd)) for s in record.segments_info]
        if lacking := next((image for index, image in enumerate(self.images) if index not in names), None):
            problem = f"image {lacking.id!r} has no record in annotations"
            raise DataError(self.path, problem, kind="invalid", fix="add one, or remove the image")
        owners, labels, ids, is_crowd = np.array(rows, np.int64).reshape(-1, 4).T.copy()
        is_thing = np.array([bool(category.isthing) for category in self.categories], np.bool_)[labels]
        fields = {"labels": labels, "ids": ids, "is_crowd": is_crowd > 0, "is_thing": is_thing}
        return [names[index] for index in range(len(names))], Annotations(len(names), owners, fields, None)

    def _good_chunks(self, first: int, stop: int, points: int) -> Iterator[tuple[dict[str, Array], Outlines]]:
        """Under a check, a chunk with bad records is halved until they stand alone."""
        try:
            yield self._chunk(first, stop, points)
        except DataError as error:
            if stop - first == 1 or current_witness() is None:
                refuse(error)
                yield self._chunk(first, first, points)
            else:
                yield from self._good_chunks(first, middle := (first + stop) // 2, points)
                yield from self._good_chunks(middle, stop, points)

    def _chunk(self, first: int, stop: int, points: int) -> tuple[dict[str, Array], Outlines]:
        parsed = records.parse(self.path, "annotations", self._annotations[first:stop], records.Annotation, first)
        numbered = list(enumerate(parsed, first))
        turned = [index - first for index, a in numbered if (a.attributes or a.rotation) and self._turn(a, index)]
        owners = np.array([self._owner(a.image_id, index) for index, a in numbered], np.int64)
        outlines = Outlines.of([self._shape(a.segmentation, index, owners[index - first]) for index, a in numbered])
        limits = self.shapes[owners][:, [1, 0, 1, 0]]
        limits = np.where(limits > 0, limits, _LARGEST_SIDE)
        extents = outlines.extents()
        for row in np.flatnonzero(np.diff(outlines.rles.offsets)).tolist():
            box = rle_box(outlines.rles.item(row).tobytes(), tuple(self.shapes[owners[row]].tolist()))
            extents[row] = box if box[2] > box[0] else np.nan
        # Filling a polygon takes memory by its length, also outside the image.
        is_far = ~((np.abs(extents) <= 10 * limits + 1000).all(1) | (np.diff(outlines.first_ring) == 0))
        self._refuse(is_far, first, "has a polygon far outside its image")
        too_long = f"has a polygon whose perimeter is past the limit of {LONGEST_RING_PIXELS:,} pixels"
        self._refuse(outlines.perimeters() > LONGEST_RING_PIXELS, first, too_long, "limit")

        self._refuse(
            [len(a.bbox or ()) == 5 for a in parsed], first, "has a bbox of five numbers, as a rotated box has"
        )
        self._refuse(
            [len(a.bbox or _NO_BOX) != 4 for a in parsed], first, "has a bbox that is not [x, y, width, height]"
        )
        boxes = np.array([a.bbox or _NO_BOX for a in parsed], np.float64).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        is_missing = np.array([not a.bbox for a in parsed], np.bool_)
        is_missing[turned] = True
        boxes[is_missing] = extents[is_missing]
        self._refuse(~np.isfinite(boxes).all(1), first, "has neither a finite bbox nor a segmentation")

        areas = np.array([np.nan if a.area is None else a.area for a in parsed], np.float64)
        fields = {
            "owners": owners,
            "is_turned": np.isin(np.arange(len(parsed)), turned) & (np.diff(outlines.first_ring) > 0),
            "is_wrong": _sticks_out(extents.clip(0, limits), boxes),
            "extents": extents.astype(np.float32),
            "boxes": boxes.astype(np.float32),
            "labels": np.array([self._label(a.category_id, index) for index, a in numbered], np.int64),
            "is_crowd": np.array([a.is_crowd() for a in parsed], np.bool_),
            "areas": np.where(np.isfinite(areas), areas, (boxes[:, 2:] - boxes[:, :2]).prod(1)).astype(np.float32),
            "ids": np.array([_number_or_minus_one(a.id) for a in parsed], np.int64),
        }
        if points:
            rows = [a.keypoints or [0.0] * 3 * points for a in parsed]
            self._refuse(
                [len(row) != 3 * points for row in rows], first, f"does not have {points} keypoints of x, y, v"
            )
            fields["keypoints"] = np.array(rows, np.float32).reshape(-1, points, 3)
            self._refuse(~np.isfinite(fields["keypoints"]).all((1, 2)), first, "has a keypoint that is not finite")
        return fields, outlines

    def _turn(self, record: records.Annotation, index: int) -> bool:
        """Whether it is rotated. CVAT then stores the box before its turn, which here becomes the turned outline."""
        if record.rotation:
            raise self._error(index, "has a `rotation`, whose unit and centre are not known")
        try:
            degrees = float(record.attribute("rotation") or 0) % 360
        except (TypeError, ValueError, OverflowError):
            degrees = np.nan
        if not degrees:
            return False
        if np.isnan(degrees) or len(record.bbox or ()) != 4 or not np.isfinite(record.bbox or ()).all():
            raise self._error(index, "has a rotation that is no number of degrees, or no bbox to turn by it")
        if isinstance(record.segmentation, records.Rle):  # an ellipse, whose pixels are already turned
            return True
        left, top, width, height = record.bbox or _NO_BOX
        box = (left, top, left + width, top + height)
        if rings := self._shape(record.segmentation, index, 0):
            corners = [sorted(zip(ring[::2], ring[1::2], strict=False)) for ring in rings if not isinstance(ring, int)]
            upright = sorted(turned_corners(box, 0).tolist())
            if len(corners) > 1 or len(corners[0]) != 4 or not np.allclose(corners[0], upright, 0, 0.02):
                raise self._error(index, "has a polygon and a rotation, which may or may not be in the polygon")
        record.segmentation = [turned_corners(box, degrees).ravel().tolist()]
        return True

    def _shape(self, segmentation: Any, index: int, owner: int) -> Sequence[Sequence[float]] | bytes:
        if not isinstance(segmentation, records.Rle):
            rings = segmentation or []
            if all(isinstance(ring, list) for ring in rings):
                return rings
            if any(isinstance(ring, list) for ring in rings):
                raise self._error(index, "mixes numbers and lists in its segmentation")
            return [rings]  # one ring, saved without the outer list
        size, counts = segmentation.size, segmentation.counts
        if not self.shapes[owner].any():
            self.shapes[owner] = size
        if size != (stated := tuple(self.shapes[owner].tolist())):
            raise self._error(
                index, f"has an RLE of (height, width) {size}, but its image is {stated}", "size_mismatch"
            )
        text = counts.encode() if isinstance(counts, str) else compress_counts(counts, size)
        if parse_rle(text)[1] != size[0] * size[1] or not min(size):
            raise self._error(index, f"has RLE counts that do not add up to {size[0]} × {size[1]} pixels")
        return text

    def _owner(self, image_id: Id, index: int) -> int:
        if (owner := self._image_index.get(plain_id(image_id))) is None:
            raise self._error(index, "names an image that is not in images")
        return owner

    def _label(self, category_id: int, index: int) -> int:
        if (label := self._category_index.get(category_id)) is None:
            raise self._error(index, f"has category_id {category_id}, which is not in categories", "label_range")
        return label

    def _refuse(self, is_bad: Any, first: int, problem: str, kind: str = "annotation") -> None:
        if np.any(is_bad):
            raise self._error(first + int(np.argmax(is_bad)), problem, kind)

    def _error(self, index: int, problem: str, kind: str = "annotation") -> DataError:
        return records.record_error(self.path, "annotations", index, self._annotations[index], problem, kind)

    def _require_unique(self, section: str, ids: Sequence[Id]) -> None:
        firsts: dict[Id, int] = {}
        for index, name in enumerate(ids):
            if firsts.setdefault(name, index) != index:
                raw = getattr(self._document, section)[index]
                raise records.record_error(
                    self.path, section, index, raw, f"repeats the id of {section}[{firsts[name]}]"
                )


def _sticks_out(extents: Array, boxes: Array) -> Array:
    """By more than rounding explains. A box may be larger than its polygon, as around hidden parts."""
    beyond = np.concatenate([boxes[:, :2] - extents[:, :2], extents[:, 2:] - boxes[:, 2:]], axis=1)
    sticks_out: Array = (beyond > 2 + 0.1 * np.tile(extents[:, 2:] - extents[:, :2], 2)).any(1)
    return sticks_out


def _number_or_minus_one(value: Id | None) -> int:
    plain = None if value is None else plain_id(value)
    return plain if isinstance(plain, int) and abs(plain) < 2**63 else -1


def mirror_order(names: Sequence[str]) -> tuple[int, ...]:
    """For each keypoint, the one that takes its place in a mirror.

    Partners differ only in "left" and "right", or in one "l" and "r" at a word's start or end.
    """
    lowered = [name.lower() for name in names]
    order = list(range(len(names)))
    for own, name in enumerate(names):
        for found in re.finditer(r"(?i:left)|(?<![a-zA-Z])[lL]|[lL](?![a-zA-Z])", name):
            partner = (name[: found.start()] + ("right" if len(found[0]) > 1 else "r") + name[found.end() :]).lower()
            if partner in lowered and order[own] == own and order[other := lowered.index(partner)] == other:
                order[own], order[other] = other, own
    return tuple(order)

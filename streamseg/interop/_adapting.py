"""Putting a sample through another library's transform, and keeping all its fields in line.

The library gets the image, the label map, boxes and keypoints, and a *tracer*: two planes that hold each pixel's row
and column, which it moves as masks. They tell afterwards whether anything moved, which pixels are padding, and
whether an object was mirrored. Instance masks and extras follow them, so those may be of any type and number.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image as Picture

from streamseg._fields.dense import Dense
from streamseg._fields.field import Field, Gather, Refusal
from streamseg._fields.frames import images_in
from streamseg._fields.instances import Instances, objects_of
from streamseg._pipe.pipe import Pipe
from streamseg._rendering.coordinates import box_areas, clip_boxes
from streamseg._rendering.geometry import Geometry
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.step import Step
from streamseg._structures.sample import Sample
from streamseg._structures.unmarked import refuse_pixels
from streamseg._typing import Array, Shape

_TRACER_START = 1 << 20
"""Above any value that users fill masks with, and small enough for float32 to be exact."""


class Payload(NamedTuple):
    """What goes into a library, and what comes back. None stands for what the sample lacks.

    Attributes:
        image: (H, W, C).
        tracer: Two (H, W) float32 planes. It comes back as None if the library cannot take it.
        semantic: (H, W).
        boxes: (N, 4) xyxy.
        rows: (N,) each box's row in the sample's instances.
        keypoints: (M, 3): x, y, and the keypoint's place among all the sample's.
        others: Further images (H, W, C) that get all that the image gets.
        sample: Where it all came from. It does not come back.
    """

    image: Any
    tracer: tuple[Any, Any] | None = None
    semantic: Any = None
    boxes: Any = None
    rows: Any = None
    keypoints: Any = None
    others: Sequence[Any] = ()
    sample: Any = None


class Library(ABC):
    name: str
    changes_only_the_image = False
    image_extras: frozenset[str] = frozenset()
    """The extras that the user has told the library to treat as images."""

    @abstractmethod
    def __call__(self, fields: Payload, draws: Draws) -> Payload:
        """It may run on several threads at once, and may write to the arrays."""


@dataclass(frozen=True)
class Adapted(Step):
    """Each library has a subclass, whose name keys the draws and stands in messages."""

    library: Library

    is_random = True
    calls_user_code = True

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        payload = Payload(sample.pixels().array.copy(), others=[*map(np.array, self._others(sample))], sample=sample)
        payload = payload if self.library.changes_only_the_image else _with_targets(payload)
        result = self.library(payload, Draws(occasion.sample))
        changes: dict[str, Any] = {
            "image": _as_image(result.image),
            "extras": self._with_others(sample, map(_as_image, result.others)),
        }
        if sample.pixels().normalization and _is_clipped(sample.image, changes["image"], result.tracer):
            raise ValueError(
                f"{self} takes floats to lie from 0 to 1, and has clipped a normalised image; put it before normalize"
            )
        return (
            sample.replace(**changes) if self.library.changes_only_the_image else _taken_back(sample, result, changes)
        )

    def _others(self, sample: Sample) -> Iterator[Array]:
        for name, value in sample.extras.items():
            if isinstance(value, Field) and (images := images_in(value)):
                yield from (image.array for image in images)
            elif name in self.library.image_extras:
                if not isinstance(value, Dense) or value.vectors:
                    raise TypeError(f"additional_targets names extras[{name!r}], which must be ss.Frames or ss.Dense")
                yield np.atleast_3d(value.array)

    def _with_others(self, sample: Sample, results: Iterator[Array]) -> dict[str, Any]:
        """The extras, with what became of `_others`."""
        extras = dict(sample.extras)
        for name, value in extras.items():
            if isinstance(value, Field) and images_in(value):
                extras[name] = value.recolored(lambda image: image.with_array(next(results)))
            elif name in self.library.image_extras:
                array = np.atleast_3d(next(results))
                extras[name] = Dense(array if len(value.shape) == 3 else array[..., 0], value.interpolation, value.fill)
        return extras

    def __str__(self) -> str:
        return self.library.name


def sub_pipe(name: str, steps: Sequence[Step]) -> Callable[[Pipe[Sample]], Pipe[Sample]]:
    def adapted(pipe: Pipe[Sample]) -> Pipe[Sample]:
        if not isinstance(pipe, Pipe):
            raise TypeError(f"{name} goes from a pipe to a pipe; give it to pipe.apply(...)")
        for step in steps:
            pipe = pipe._then(step)
        return pipe

    vars(adapted)["is_sub_pipe"] = True
    return adapted


def adapter_name(function: str, names: Iterable[Iterable[str]], reasons: Sequence[str] = ()) -> str:
    """`names` are those within each of its parts, and `reasons` tell why each part was not translated."""
    parts = (", ".join(own) + (f" [{why}]" if why else "") for own, why in zip_longest(names, reasons))
    return f"{function}({', '.join(parts)})"


def _tracer(shape: Shape) -> tuple[Array, Array]:
    """Read-only views, which take no memory."""
    rows, columns = (np.arange(_TRACER_START, _TRACER_START + side, dtype=np.float32) for side in shape)
    return np.broadcast_to(rows[:, None], shape), np.broadcast_to(columns, shape)


def _with_targets(fields: Payload) -> Payload:
    sample = fields.sample
    shape, instances = sample.canvas().shape, sample.instances
    by_row, by_column = _tracer(shape)
    fields = fields._replace(tracer=(by_row.copy(), by_column.copy()))
    if (ids := sample.semantic) is not None:
        fields = fields._replace(semantic=ids.astype(np.uint8 if ids.dtype == np.uint8 else np.int32))
    if instances is None:
        return fields
    boxes = clip_boxes(instances.boxes, shape).astype(np.float32)
    rows = np.flatnonzero(box_areas(boxes) > 0)
    fields = fields._replace(boxes=boxes[rows], rows=rows)
    if "keypoints" in instances.fields:
        points = instances.keypoints.reshape(-1, 3)
        places = np.flatnonzero(points[:, 2] > 0)
        fields = fields._replace(keypoints=np.column_stack([points[places, :2], places]).astype(np.float32))
    return fields


def _as_image(image: Any) -> Array:
    if isinstance(image, torch.Tensor) and image.ndim == 3:
        return image.permute(1, 2, 0).numpy(force=True)
    if not isinstance(image, np.ndarray | Picture):
        raise TypeError(f"the transform must return one image, got {image!r:.60}; for several, use views")
    return np.asarray(image)


class _Trace:
    """For each pixel now, the pixel that it came from."""

    def __init__(self, tracer: tuple[Any, Any], before: Shape) -> None:
        rows, columns = ((np.asarray(plane, np.float32) - (_TRACER_START - 0.5)).astype(np.int32) for plane in tracer)
        self.shape: Shape = rows.shape
        self.rows, self.columns = rows, columns
        self.is_real = (rows >= 0) & (rows < before[0]) & (columns >= 0) & (columns < before[1])
        self._width = before[1]

    @cached_property
    def _places(self) -> Array:
        return np.where(self.is_real, self.rows.astype(np.intp) * self._width + self.columns, 0)

    def padding(self, geometry: Geometry) -> Array:
        """(H, W) bool: the transform's, and what `geometry` had before it."""
        return self.moved(geometry.padding(), True) if geometry.is_padded else ~self.is_real

    def moved(self, array: Array, fill: float) -> Array:
        """(H, W, ...)."""
        moved = array.reshape(-1, *array.shape[2:]).take(self._places, 0)
        moved[~self.is_real] = fill
        return moved

    def is_mirrored(self, box: Array) -> bool:
        left, top, right, bottom = np.rint(box + np.array([-2, -2, 2, 2])).clip(0).astype(int).tolist()
        window = np.s_[top:bottom, left:right]
        is_real = self.is_real[window]
        if is_real.sum() < 3:
            return False
        now_and_before: Any = [*np.nonzero(is_real), self.rows[window][is_real], self.columns[window][is_real]]
        return bool(np.linalg.det(np.cov(now_and_before)[:2, 2:]) < 0)


def _is_clipped(before: Array, after: Array, tracer: tuple[Any, Any] | None) -> bool:
    """Whether values that lay well outside 0 to 1 have all come inside it, or have become NaN."""
    if after.dtype.kind != "f" or (after.min() < 0 or after.max() > 1):
        return False
    seen = before if tracer is None else _Trace(tracer, (len(before), before.shape[1])).moved(before, 0)
    return bool(((seen < -0.05) | (seen > 1.05)).mean() > 0.01 and np.isfinite(seen).all())


def _taken_back(sample: Sample, result: Payload, changes: dict[str, Any]) -> Sample:
    geometry, image = sample.canvas(), changes["image"]
    before, after = geometry.shape, (image.shape[0], image.shape[1])
    tracer = result.tracer
    if tracer is not None and any(tuple(plane.shape) != after for plane in tracer):
        raise ValueError(f"the transform made an image of {after}, but masks of {tuple(tracer[0].shape)}")
    is_still = tracer is not None and all(map(np.array_equal, tracer, _tracer(before)))
    trace = None if is_still or tracer is None else _Trace(tracer, before)
    if result.semantic is not None:
        ids = np.asarray(result.semantic)
        if trace and not trace.is_real.any() and ids.min() != ids.max():
            raise ValueError("the transform changes the values of masks; change labels in a map instead")
        changes["semantic"] = ids.astype(
            np.result_type(sample.semantic, np.uint8 if ids.dtype == np.uint8 else np.int32)
        )
        if is_still and np.array_equal(ids, sample.semantic):
            del changes["semantic"]  # which keeps the label at its original size
    extras = changes.pop("extras")
    untouched = sample.with_only_extras({name: v for name, v in extras.items() if v is sample.extras[name]})
    untouched = untouched.with_field("image", None).with_field("semantic", None).with_field("instances", None)
    if (instances := sample.instances) is not None:
        try:
            changes["instances"], rows = _instances(instances, result, trace, after)
        except Refusal as refusal:
            raise ValueError(f"sample {sample.key!r} {refusal}") from None
        untouched = untouched.chosen_objects(rows).with_dropped(cut_off=len(instances) - len(np.unique(rows)))
    if not is_still:
        untouched = untouched.changed(lambda field: field.gathered(_gather(trace)), refuse_pixels(before))
        padding = None if trace is None else trace.padding(geometry)
        untouched = untouched.with_geometry(geometry.restarted(after, padding))
    for name in sample.fields.keys() - untouched.fields.keys():
        untouched = untouched.with_field(name, sample.fields[name])
    sample = untouched.replace(**changes, extras={**extras, **untouched.extras})
    return sample if is_still else sample.with_original(None)


def _gather(trace: _Trace | None) -> Gather:
    def refuse(array: Array, fill: float) -> Array:
        raise Refusal("cannot follow the transform, which takes images only")

    return refuse if trace is None else trace.moved


def _instances(old: Instances, result: Payload, trace: _Trace | None, shape: Shape) -> tuple[Instances, Array]:
    """The objects that are left, and their rows in `old`."""
    boxes, rows = np.asarray(result.boxes, np.float32).reshape(-1, 4), np.asarray(result.rows).astype(np.int64)
    if len(boxes) != len(rows):
        raise ValueError(f"the transform left {len(boxes)} boxes but {len(rows)} labels; let it filter the labels too")
    boxes = clip_boxes(boxes, shape)
    is_kept = box_areas(boxes) > 0
    boxes, rows = boxes[is_kept], rows[is_kept]
    picked, is_left = old[rows], np.ones(len(rows), np.bool_)
    if trace is None:
        is_only_rounded = np.allclose(boxes, picked.boxes, rtol=1e-5, atol=1e-3)
        return picked if is_only_rounded else picked.replace(boxes=boxes), rows
    if "rotated_boxes" in old.fields:
        raise ValueError(
            "rotated_boxes cannot follow another library's transform that moves pixels; use our own step, or "
            "native=True without what print(pipe) then shows in the adapter"
        )
    new: dict[str, Any] = {"boxes": boxes}
    growth = box_areas(boxes) / box_areas(picked.boxes)
    if "masks" in old.fields:
        new["masks"] = masks = _masks(picked.masks, boxes, rows, trace)
        was, now = (np.array([np.count_nonzero(mask) for mask in each]) for each in (picked.masks, masks))
        is_left, growth = (now > 0) | (was == 0), np.where(was > 0, now / np.maximum(was, 1), growth)
    if "areas" in old.fields:
        new["areas"] = (picked.areas * growth).astype(np.float32)
    if "keypoints" in old.fields:
        new["keypoints"] = _keypoints(old, np.asarray(result.keypoints).reshape(-1, 3), boxes, rows, trace)
    return picked.replace(**new)[is_left], rows[is_left]


def _masks(masks: Array, boxes: Array, rows: Array, trace: _Trace) -> Array:
    moved = np.zeros((len(masks), *trace.shape), np.bool_)
    for mask, box, row, target in zip(masks, boxes, rows, moved, strict=True):
        window: Any = np.s_[:, :]
        if np.count_nonzero(rows == row) > 1:  # a reflecting border has made copies of it, each with its own box
            (left, top), (right, bottom) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
            window = np.s_[top:bottom, left:right]
        target[window] = trace.moved(mask, False)[window]
    return moved


def _keypoints(old: Instances, points: Array, boxes: Array, rows: Array, trace: _Trace) -> Array:
    """(N, K, 3). Neither library swaps left and right in a mirror image, so that is done here."""
    count, (height, width) = old.keypoints.shape[1], trace.shape
    points = points[((points[:, :2] >= 0) & (points[:, :2] <= (width, height))).all(1)]
    owners, numbers = np.divmod(np.rint(points[:, 2]).astype(np.int64), count)
    moved = np.zeros((len(rows), count, 3), np.float32)
    for box, row, target in zip(boxes, rows, moved, strict=True):
        own = np.flatnonzero(owners == row)
        distances = np.abs(points[own, :2].clip(box[:2], box[2:]) - points[own, :2]).sum(1)
        for place in own[np.argsort(-distances)]:  # of reflected copies, the one in this box comes last
            target[numbers[place]] = *points[place, :2], old.keypoints[row, numbers[place], 2]
        if trace.is_mirrored(box):
            target[:] = target[list(objects_of(old).swapped_keypoints())]
    return moved

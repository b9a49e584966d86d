"""Steps on single objects in a cloud. A camera image does not show what they do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamseg._arguments import integer, interval
from streamseg._fields.cloud import Cloud, transformed_rows
from streamseg._fields.instances import Instances3d, objects_of, viewed
from streamseg._fields.objects import Objects
from streamseg._formats.object_store import ObjectStore
from streamseg._kernels.points import box_of_points, collides, find_room
from streamseg._rendering.boxes3d import footprints, shift_by, transform_boxes, turn_about_z
from streamseg._steps.draws import Draws, Occasion
from streamseg._steps.point_moves import per_axis
from streamseg._steps.step import Need, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Array


def _cloud_with_boxes(sample: Sample) -> tuple[Cloud, Instances3d]:
    cloud = sample.movable_cloud()
    if cloud.instances is None:
        raise ValueError(f"sample {sample.key!r} has no instances3d for this step to work on")
    return cloud, cloud.instances


@dataclass(frozen=True, eq=False)
class PasteObjects(Step):
    """`wanted` holds, for each class: its label, how many a scene should have, and its rows in the store."""

    path: str
    store: ObjectStore
    wanted: tuple[tuple[int, int, Array], ...]

    needs = Need.MOVABLE_CLOUD
    is_random = True

    def __str__(self) -> str:
        return f"paste_objects({self.path!r})"

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        (cloud, instances), store = _cloud_with_boxes(sample), self.store
        stored = tuple(store.columns.tolist()), store.boxes.shape[1]
        own = cloud.provenance.columns, instances.boxes.shape[1]
        if stored != own:
            raise ValueError(f"{self.path} has columns and box widths {stored}, but {sample.key!r} has {own}")
        if "cells" in cloud.per_point:
            raise ValueError("stored objects lie in no cell; put paste_objects before grid sampling")
        for name, field in sample.each_field():
            if field is not cloud and field.point_count is not None:
                raise ValueError(f"stored objects have no values for {name}; add it after paste_objects")
        rng, taken = Draws(occasion.sample).generator(), np.vstack([footprints(instances.boxes), cloud.other_boxes])
        present = instances.labels.tolist()
        drawn = [
            rng.choice(pool, min(max(count - present.count(label), 0), len(pool)), replace=False)
            for label, count, pool in self.wanted
        ]
        rows, labels = np.concatenate(drawn), np.repeat([one[0] for one in self.wanted], list(map(len, drawn)))
        boxes = transform_boxes(store.boxes[rows], cloud.provenance.matrix)
        if not (fits := find_room(np.vstack([taken, footprints(boxes)]), len(taken))).any():
            return sample
        rows, labels, boxes = rows[fits], labels[fits], boxes[fits]
        sample = sample.chosen_points(
            np.flatnonzero(box_of_points(cloud.points, footprints(boxes)) < 0), "under_pasted"
        )
        new = {
            "boxes": boxes,
            "labels": labels,
            "difficulty": store.difficulty[rows],
            "ids": np.full(len(rows), -1),
        }
        fields = {
            name: np.concatenate(
                [old, new.get(name, np.zeros((len(rows), *old.shape[1:]), old.dtype))], dtype=old.dtype
            )
            for name, old in objects_of(instances).columns.items()
        }
        pasted = self._with_points(sample.movable_cloud(), rows, sample.ignore_index)
        return sample.with_field("cloud", pasted.having(instances=viewed(Instances3d, Objects(fields))))

    def _with_points(self, cloud: Cloud, rows: Array, ignore_index: int) -> Cloud:
        store, frame = self.store, cloud.provenance
        starts, sizes = store.offsets[rows], store.offsets[rows + 1] - store.offsets[rows]
        picks = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(count := int(sizes.sum()))
        points = np.empty((count + cloud.point_count, len(frame.columns)), np.float32)
        points[:count] = transformed_rows(store.points.take(picks, 0), frame.columns, frame.matrix)
        cloud.work.rendered(points[count:])
        labels = store.point_labels.take(picks)
        added = {"labels": np.where(labels < 0, ignore_index, labels), "instance_ids": np.zeros(count, np.int32)}
        per_point = {name: np.concatenate([added[name], values]) for name, values in cloud.per_point.items()}
        indices = None if frame.indices is None else np.concatenate([np.full(count, -1, np.int32), frame.indices])
        return Cloud(points, per_point, frame._replace(indices=indices), cloud.instances, cloud.obstacles)


@dataclass(frozen=True, kw_only=True)
class PerturbObjects(Step):
    """Shift and turn each box with its points, as SECOND does. A box stays if every try would hit another.

    The scene's points at a box's new place are removed.

    Args:
        std: The deviation of the normal shift: one number or (x, y, z).
        radians: (lowest, highest) turn about the box's own centre.
    """

    std: float | Sequence[float] = (1.0, 1.0, 0.5)
    radians: tuple[float, float] = (-math.pi / 4, math.pi / 4)
    tries: int = 100

    needs = Need.MOVABLE_CLOUD
    is_random = True

    def __post_init__(self) -> None:
        self._set(std=per_axis("std", self.std, 0), radians=interval("radians", self.radians, -math.pi, math.pi))
        integer("tries", self.tries, 1)

    def run(self, sample: Sample, occasion: Occasion) -> Sample:
        (cloud, instances), rng = _cloud_with_boxes(sample), Draws(occasion.sample).generator()
        boxes = instances.boxes.copy()
        owners = box_of_points(cloud.points, footprints(boxes))
        for row in range(len(boxes)):
            others, centre = np.vstack([footprints(np.delete(boxes, row, 0)), cloud.other_boxes]), boxes[row, :3].copy()
            for _ in range(self.tries):
                shift, turn = rng.normal(0, self.std, 3), rng.uniform(*self.radians)
                matrix = shift_by(centre + shift) @ turn_about_z(turn) @ shift_by(-centre)
                moved = transform_boxes(boxes[row : row + 1], matrix)
                if not collides(footprints(moved)[0], others):
                    boxes[row], sample = moved[0], sample.moved_points(matrix, np.flatnonzero(owners == row))
                    break
        is_buried = (owners < 0) & (box_of_points(cloud.points, footprints(boxes)) >= 0)
        sample = sample.with_field("cloud", sample.movable_cloud().having(instances=instances.replace(boxes=boxes)))
        return sample.chosen_points(np.flatnonzero(~is_buried), "under_pasted")

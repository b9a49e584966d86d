"""A sample's points, with the labels, 3D boxes and camera that depend on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np

from streamseg._drawing.birds_eye import BirdsEye, draw_boxes3d
from streamseg._drawing.canvas import Canvas
from streamseg._fields.arrays import read_only, to_numpy
from streamseg._fields.cloud_batches import Clouds, collate_clouds
from streamseg._fields.cloud_columns import normal_columns
from streamseg._fields.collation import Collation
from streamseg._fields.field import Field, Gather, Refusal
from streamseg._fields.instances import Instances3d, objects_of, viewed
from streamseg._fields.objects import Objects
from streamseg._fields.provenance import UNMOVED, Camera, Provenance
from streamseg._formats.points import Origin
from streamseg._rendering.boxes3d import is_upright, transform_boxes
from streamseg._rendering.grid import Grid
from streamseg._rendering.moves import Move
from streamseg._rendering.points import PendingPoints, all_rows, chosen_rows, is_all_rows
from streamseg._typing import Array

_NO_BOXES = read_only(np.empty((0, 7), np.float32))
_PER_POINT = {"labels": (), "instance_ids": (), "cells": (3,)}


@dataclass(eq=False)
class Cloud(Field):
    """Moves and choices stay pending until `points` is read, which `dataclasses.replace` does and `having` does not.

    Attributes:
        points: (N, F) float32, finite.
        per_point: Where it has them, `labels` and `instance_ids`, (N,) each, and the `cells` of grid sampling, (N, 3).
        obstacles: (K, 7) boxes of classes that were left out. Nothing is pasted into them.
        grid: What `voxelize` asked for. The work is done when it is batched.
    """

    points: Array
    per_point: dict[str, Array]
    provenance: Provenance
    instances: Instances3d | None = None
    obstacles: Array | None = None
    grid: Grid | None = None

    stored_as = "cloud"

    def __post_init__(self) -> None:
        for array in (self.points, *self.per_point.values()):
            array.flags.writeable = False
        # The work, and the values for each row of its source.
        self._pending: tuple[PendingPoints, dict[str, Array]] | None = None

    @staticmethod
    def of(points: Array, per_point: dict[str, Array], columns: tuple[str, ...], origin: Origin) -> "Cloud":
        indices = all_rows(len(points))
        return Cloud(
            points, per_point, Provenance(columns, origin, UNMOVED, indices, len(points), per_point.get("labels"))
        )

    if not TYPE_CHECKING:  # to mypy, this would make every misspelt name pass

        def __getattr__(self, name: str) -> Any:
            """A cloud with pending work lacks these two attributes until they are read."""
            if name not in ("points", "per_point"):
                raise AttributeError(name)
            work, values = self._pending
            if name == "points":
                return vars(self).setdefault(name, read_only(work.rendered()))
            return vars(self).setdefault(name, {key: read_only(own.take(work.rows, 0)) for key, own in values.items()})

    def _state(self) -> tuple[PendingPoints, dict[str, Array]]:
        if self._pending is not None and "points" not in self.__dict__:
            return self._pending
        return PendingPoints.of(self.points), self.per_point

    @property
    def work(self) -> PendingPoints:
        """The points as they are now, for questions that need no copy of them."""
        return self._state()[0]

    def having(self, **parts: Any) -> "Cloud":
        """With another `provenance`, `instances`, `obstacles` or `grid`."""
        cloud = object.__new__(Cloud)
        cloud.__dict__ = self.__dict__ | parts
        return cloud

    def _awaiting(self, work: PendingPoints, values: dict[str, Array], **parts: Any) -> "Cloud":
        cloud = object.__new__(Cloud)
        cloud.__dict__ = self.__dict__ | parts
        cloud._pending = work, values
        cloud.__dict__.pop("points", None)
        return cloud

    def rendered(self) -> "Cloud":
        return self if self._pending is None else replace(self)

    @property
    def point_count(self) -> int:
        return len(self.points if self._pending is None else self._pending[0].rows)

    @property
    def other_boxes(self) -> Array:
        return _NO_BOXES if self.obstacles is None else self.obstacles

    def __repr__(self) -> str:
        return str((self.point_count, len(self.provenance.columns)))

    def with_provenance(self, **changes: Any) -> "Cloud":
        return self.having(provenance=self.provenance._replace(**changes))

    def with_values(self, **values: Array) -> "Cloud":
        """With these in `per_point`."""
        return replace(self, per_point=self.per_point | values)

    def as_original(self, matrix: Array | None) -> "Cloud":
        """As if a file held it as it is now, with `matrix` as its `lidar_to_image`."""
        fresh = Cloud.of(self.points, self.per_point, *self.provenance[:2]).provenance
        camera = None if matrix is None else Camera(np.eye(4), matrix, None)
        return replace(self, provenance=fresh._replace(camera=camera, class_names=self.provenance.class_names))

    def moved(self, move: Move) -> Self:
        """The camera stays in the original frames, and meets the sample's geometry when it is read."""
        return self

    def gathered(self, gather: Gather) -> Self:
        return self

    def chosen_points(self, rows: Array) -> "Cloud":
        (work, values), indices = self._state(), self.provenance.indices
        chosen = work.chosen(rows)
        if indices is work.rows or (indices is not None and is_all_rows(indices) and is_all_rows(work.rows)):
            indices = chosen.rows  # one choice serves both
        elif indices is not None:
            indices = chosen_rows(indices, rows)
        cloud = self._awaiting(chosen, values, provenance=self.provenance._replace(indices=indices))
        vars(cloud).pop("per_point", None)
        return cloud

    def moved_points(self, matrix: Array, rows: Array | None = None) -> "Cloud":
        provenance, instances, obstacles = self.provenance, self.instances, self.obstacles
        if rows is not None:
            points = self.points.copy()
            points[rows] = transformed_rows(points[rows], provenance.columns, matrix)
            return replace(self, points=points)
        if not is_upright(matrix):
            if instances is not None:
                raise Refusal("has 3D boxes, which are upright and cannot tilt; turn about z, or remove instances3d")
            obstacles = None
        if instances is not None:
            columns = objects_of(instances).columns
            instances = viewed(Instances3d, Objects({**columns, "boxes": transform_boxes(columns["boxes"], matrix)}))
        work, values = self._state()
        return self._awaiting(
            work.moved(matrix, normal_columns(provenance.columns)),
            values,
            provenance=provenance._replace(matrix=matrix.dot(provenance.matrix)),
            instances=instances,
            obstacles=obstacles if obstacles is None or not len(obstacles) else transform_boxes(obstacles, matrix),
        )

    def chosen_columns(self, places: Sequence[int], names: tuple[str, ...]) -> "Cloud":
        """`places` begin with 0, 1, 2."""
        work, values = self._state()
        if work.normals:  # they turn under their old names and places
            work, values = self.rendered()._state()
        work = work._replace(columns=tuple(work.columns[place] for place in places))
        return self._awaiting(work, values, provenance=self.provenance._replace(columns=names))

    @property
    def traits(self) -> tuple[Any, ...]:
        """What clouds must share to be joined or batched."""
        has = ["boxes"] * (self.instances is not None) + ["a camera"] * (self.provenance.camera is not None)
        return self.provenance.columns, sorted(self.per_point) + has, self.grid

    def joined(self, other: Self, where: Array | None) -> "Cloud":
        """The partner's points follow its own. They have no row in its file, and get instance ids of their own."""
        if other.traits != self.traits:
            raise Refusal(f"has {self.traits}, but the partner's has {other.traits}")
        added, indices, instances = dict(other.per_point), self.provenance.indices, self.instances
        if (ids := added.get("instance_ids")) is not None:
            added["instance_ids"] = ids + (ids > 0) * self.per_point["instance_ids"].max(initial=0)
        if instances is not None and other.instances is not None:
            instances = viewed(Instances3d, objects_of(instances).followed_by(objects_of(other.instances)))
        points = np.empty((self.point_count + other.point_count, len(self.provenance.columns)), np.float32)
        self.work.rendered(points[: self.point_count])
        other.work.rendered(points[self.point_count :])
        return Cloud(
            points,
            {name: np.concatenate([values, added[name]]) for name, values in self.per_point.items()},
            self.provenance._replace(
                indices=None if indices is None else np.append(indices, np.full(other.point_count, -1, np.int32))
            ),
            instances,
            np.vstack([self.other_boxes, other.other_boxes]),
            self.grid,
        )

    @classmethod
    def collate(cls, fields: Sequence[Self], batch: Collation) -> Clouds:
        return collate_clouds(fields, batch)

    @classmethod
    def uncollate(cls, collated: Clouds, row: int) -> "Cloud":
        points, matrices = collated.points, collated.lidar_to_image
        labels = {} if points.labels is None else {"labels": to_numpy(points.split(points.labels)[row]).view()}
        cloud = Cloud.of(to_numpy(points.split()[row]).view(), labels, points.columns, (0, 0, 0))
        cloud.instances = collated.instances3d[row] if collated.instances3d else None
        cloud.grid = None if collated.voxels is None else collated.voxels.grid
        camera = None if matrices is None else Camera(np.eye(4), to_numpy(matrices[row]), None)
        return cloud.with_provenance(camera=camera)

    def to_arrays(self) -> dict[str, Any]:
        arrays = {"points": self.points} | {f"point_{name}": values for name, values in self.per_point.items()}
        arrays |= self.provenance.to_arrays(self.per_point.get("labels"))
        if self.instances is not None:
            arrays |= {f"3d.{name}": values for name, values in objects_of(self.instances).to_arrays().items()}
        further: dict[str, Any] = {
            "obstacles": self.obstacles,
            "grid": self.grid and msgspec.json.decode(msgspec.json.encode(self.grid)),
        }
        return arrays | {name: value for name, value in further.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        points, obstacles = np.ascontiguousarray(arrays["points"]), arrays.get("obstacles")
        per_point = {name: arrays[f"point_{name}"] for name in _PER_POINT if f"point_{name}" in arrays}
        provenance = Provenance.from_arrays(arrays, len(points), per_point.get("labels"))
        is_aligned = all(
            values.shape == (len(points), *_PER_POINT[name]) and values.dtype.kind in "iu"
            for name, values in per_point.items()
        )
        if points.dtype != np.float32 or points.shape[1:] != (max(len(provenance.columns), 3),) or not is_aligned:
            raise ValueError("its points, columns and labels do not fit together")
        boxes = {name.removeprefix("3d."): value for name, value in arrays.items() if name.startswith("3d.")}
        return cls(
            points,
            per_point,
            provenance,
            viewed(Instances3d, Objects.from_arrays(boxes, (7, 9))) if boxes else None,
            None if obstacles is None else np.asarray(obstacles, np.float32).reshape(-1, 7),
            Grid.from_plain(arrays["grid"]) if "grid" in arrays else None,
        )

    def draw(self, canvas: Canvas) -> None:
        if canvas.matrix is None:
            return
        instances, matrix = self.instances, self.provenance.lidar_to_image(canvas.matrix)
        boxes, labels = (_NO_BOXES, []) if instances is None else (to_numpy(instances.boxes), instances.labels.tolist())
        view = canvas.birds_eye = BirdsEye(self.points[:, :3], boxes, labels, canvas.size, canvas.legend)
        canvas.add(*view.points(self.per_point.get("labels"), canvas.ignore_index))
        if self.grid is not None:
            canvas.add(*view.voxels(*self.grid.occupied(self.points), self.grid.size))
        if instances is not None:
            canvas.facts.append(f"3D boxes: {len(labels)}")
        if matrix is not None and canvas.has_pixels:
            draw_boxes3d(canvas.line, boxes, labels, matrix)

    def sources(self) -> Sequence[Array]:
        return (self.points if self._pending is None else self._pending[0].source,)


def transformed_rows(points: Array, columns: tuple[str, ...], matrix: Array) -> Array:
    """(N, F) float32 under a (4, 4) matrix that scales all axes alike. Normals turn, and keep their length."""
    return PendingPoints.of(points).moved(matrix, normal_columns(columns)).rendered()

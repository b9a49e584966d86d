"""A point file, alone or with labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from streamseg._decoders.schema import Coordinate, ShapeAlone, Strict, coding_of
from streamseg._errors import DataError
from streamseg._fields.cloud import Cloud
from streamseg._formats.labels import LabelCoding
from streamseg._formats.phases import Phases, phased, phases_of
from streamseg._formats.picture import Picture
from streamseg._formats.points import PointOptions, read_point_labels, read_points
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Array


class _Points(Strict, frozen=True):
    columns: tuple[str, ...] | None = None
    label_column: str | None = None
    origin: tuple[Coordinate, Coordinate, Coordinate] | None = None


class _Settings(Strict, frozen=True):
    coding: Any = None
    points: _Points = _Points()


def class_ids_of(stored: Array, coding: LabelCoding, path: str) -> Array:
    """(N,) int64."""
    ids: Array = coding.class_ids(Picture(np.ascontiguousarray(stored).reshape(1, -1, 1)), path, "point")[0]
    return ids.astype(np.int64)


@dataclass
class CloudDecoder(Decoder):
    options: PointOptions
    label_path: str | None = None
    coding: LabelCoding | None = None

    stored_as = "cloud"
    main_role = "points"

    @phased
    def decode(self, sample: Sample, decoding: Decoding) -> Phases[Sample]:
        path, label_path, coding = sample.path or sample.key, self.label_path, self.coding
        points, columns, origin, labels, is_withheld, largest = yield from phases_of(read_points)(
            path, self.options, decoding.max_points, decoding.reads
        )
        per_point: dict[str, Array] = {}
        if label_path is not None:
            labels, instance_ids = read_point_labels(label_path, len(points), decoding.reads)
            if len(labels) != len(points):
                problem = f"it has {len(labels)} labels, but {path} has {len(points)} points"
                raise DataError(label_path, problem, kind="size_mismatch", fix="replace one")
            per_point |= {} if instance_ids is None else {"instance_ids": instance_ids}
        if labels is not None and coding is not None:
            if labels.dtype.kind == "f":  # a point that is dropped needs no valid label
                labels = np.where(np.isfinite(points).all(1), labels, coding.ignore_index)
            if is_withheld is not None and is_withheld.any():
                labels = np.where(is_withheld, np.int64(coding.ignore_index), labels)
            per_point["labels"] = class_ids_of(labels, coding, label_path or path)
        cloud = Cloud.of(points, per_point, columns, origin)
        if is_withheld is not None and is_withheld.any():
            sample = sample.with_field("cloud", cloud).chosen_points(np.flatnonzero(~is_withheld), "withheld")
            cloud = sample.fields["cloud"]
        return sample.with_field("cloud", cloud) if largest < np.inf else sample.with_cloud(cloud)

    def files(self) -> Mapping[str, str]:
        return {} if self.label_path is None else {"point_labels": self.label_path}

    def settings(self) -> dict[str, Any]:
        return {"coding": self.coding and self.coding.to_json(), "points": self.options._asdict()}

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        noted, label_path = msgspec.convert(settings, _Settings), files.get("point_labels")
        msgspec.convert(row, ShapeAlone)
        return cls(
            PointOptions(**msgspec.structs.asdict(noted.points)), label_path, coding_of(noted.coding, label_path)
        )

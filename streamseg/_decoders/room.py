"""An indoor room: its points, and files beside them with a row for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from streamseg._decoders.cloud import class_ids_of
from streamseg._decoders.schema import ShapeAlone, Strict, coding_of
from streamseg._errors import DataError
from streamseg._fields.cloud import Cloud
from streamseg._formats.labels import LabelCoding
from streamseg._formats.npy import parse_npy
from streamseg._formats.points import XYZ, PointOptions, read_point_labels, read_points
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Array

RGB = ("red", "green", "blue")
_COLUMNS = {"colors": RGB, "normals": ("nx", "ny", "nz")}


class _Settings(Strict, frozen=True):
    coding: Any = None
    is_raw: bool = False


@dataclass
class RoomDecoder(Decoder):
    """Attributes:
    paths: By role: "colors", "normals", "point_labels" and "instance_ids", as far as the set has them.
    is_raw: It is mmdetection3d's layout, whose main file has the colours too. Pointcept's instances begin at 0, not 1.
    """

    paths: Mapping[str, str]
    coding: LabelCoding | None
    is_raw: bool

    stored_as = "room"
    main_role = "points"

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        path, options = sample.path or sample.key, PointOptions((*XYZ, *RGB) if self.is_raw else XYZ)
        points, columns, origin, *_ = read_points(path, options, decoding.max_points, decoding.reads)
        found = {role: self._rows(role, path, len(points), decoding) for role in self.paths}
        if further := [role for role in _COLUMNS if role in found]:
            columns += tuple(name for role in further for name in _COLUMNS[role])
            with np.errstate(over="ignore"):
                points = np.concatenate([points, *(found[role] for role in further)], 1, dtype=np.float32)
        per_point = {}
        if (labels := found.get("point_labels")) is not None and self.coding is not None:
            per_point["labels"] = class_ids_of(labels, self.coding, self.paths["point_labels"])
        if (ids := found.get("instance_ids")) is not None:
            none = 0 if self.is_raw else -1
            if ids.dtype.kind not in "iu" or not -1 <= ids.min(initial=0) <= ids.max(initial=0) < 1 << 24:
                problem = f"expected instance numbers, or {none} for none, found {ids.dtype} beyond them"
                raise DataError(self.paths["instance_ids"], problem, kind="label_range", fix="replace the file")
            per_point["instance_ids"] = np.maximum(ids.astype(np.int32) - none, 0)
        return sample.with_cloud(Cloud.of(points, per_point, columns, origin))

    def _rows(self, role: str, main: str, count: int, decoding: Decoding) -> Array:
        path = self.paths[role]
        if role not in _COLUMNS:
            values = read_point_labels(path, count, decoding.reads)[0]
        elif (values := parse_npy(decoding.read(path), path)).shape[1:] != (3,) or values.dtype.kind not in "uif":
            problem = f"expected numbers of shape (N, 3), found {values.shape} {values.dtype}"
            raise DataError(path, problem, kind="invalid", fix="save them in that form")
        if len(values) != count:
            problem = f"it has {len(values)} rows, but {main} has {count} points"
            raise DataError(path, problem, kind="size_mismatch", fix="replace one")
        return values

    def files(self) -> Mapping[str, str]:
        return self.paths

    def settings(self) -> dict[str, Any]:
        return {"coding": self.coding and self.coding.to_json(), "is_raw": self.is_raw}

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        noted = msgspec.convert(settings, _Settings)
        msgspec.convert(row, ShapeAlone)
        paths = {role: files[role] for role in (*_COLUMNS, "point_labels", "instance_ids") if role in files}
        return cls(paths, coding_of(noted.coding, paths.get("point_labels")), noted.is_raw)

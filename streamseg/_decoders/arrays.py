"""A sample that no file stands for, such as one from memory or a tile, as a shard keeps it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from streamseg._decoders.schema import FAULTS, Coordinate, DamagedNotes, Natural, StoredField, StoredObjects, Strict
from streamseg._fields.cloud import Cloud
from streamseg._fields.instances import Instances, Instances3d, viewed
from streamseg._fields.objects import Objects
from streamseg._formats.npy import parse_npy
from streamseg._rendering.masks import Masks, Outline
from streamseg._structures import editing
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample


class _Row(Strict, frozen=True):
    """Format 2 has `fields`. Format 1 has the members after it, and its other fields are files with their names."""

    dropped: dict[str, Natural] = msgspec.field(default_factory=dict)
    shape: tuple[Natural, Natural] | None = None
    fields: dict[str, StoredField] | None = None
    instances: StoredObjects | None = None
    instances3d: StoredObjects | None = None
    columns: tuple[str, ...] = ()
    origin: tuple[Coordinate, Coordinate, Coordinate] = (0.0, 0.0, 0.0)


_KINDS = {
    "image": "image",
    "semantic": "label_map",
    "instances": "objects",
    "cloud": "cloud",
    "patch_mask": "patch_mask",
}


@dataclass
class ArraysDecoder(Decoder):
    paths: Mapping[str, str]
    noted: _Row

    stored_as = "arrays"
    main_role = ""

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        msgspec.convert(settings, Strict)
        return cls(files, msgspec.convert(row, _Row))

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        arrays = {role: parse_npy(decoding.read(path), path) for role, path in self.paths.items()}
        sample = sample.with_dropped(**self.noted.dropped)
        try:
            if self.noted.fields is None:
                return _of_format_1(sample, arrays, self.noted)
            for name, field in self.noted.fields.items():
                if _KINDS[name] != field.kind:
                    raise ValueError(f"its {name} is of the kind {field.kind}")
                if name == "semantic" and field.values["ignore_index"] != sample.ignore_index:
                    raise ValueError("its label map has another ignore value than the sample")
                sample = sample.with_field(name, field.built(arrays))
            sample = sample.with_original(sample.semantic)
            return editing.consistent(sample.with_cloud(sample.fields["cloud"]) if "cloud" in sample.fields else sample)
        except FAULTS as error:
            raise DamagedNotes(error) from None


def _of_format_1(sample: Sample, arrays: dict[str, Any], row: _Row) -> Sample:
    if "points" in arrays:
        own = {name: arrays.pop(name) for name in ("points", "point_labels", "point_instance_ids") if name in arrays}
        sample = sample.with_cloud(Cloud.from_arrays(own | {"columns": row.columns, "origin": row.origin}))
    if row.instances3d is not None:
        arrays["instances3d"] = Instances3d(**row.instances3d.arrays())
    if (stored := row.instances) is not None:
        outlines, columns = stored.outlines(), {"boxes": None, **stored.arrays(), "mirror_order": stored.mirror_order}
        masks = None if outlines is None else Masks(tuple(map(Outline, outlines)), row.shape or (0, 0))
        arrays["instances"] = viewed(Instances, Objects({}, masks).replaced(columns))
    return sample.replace(**arrays)

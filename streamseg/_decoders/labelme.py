"""An image with the shapes of its labelme file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from streamseg._decoders.image import with_image, with_label_map
from streamseg._decoders.objects import ObjectRules, require_stated_shape, with_objects
from streamseg._decoders.schema import Natural, Strict
from streamseg._fields.objects import Objects
from streamseg._formats.images import read_shape
from streamseg._formats.labelme import (
    BACKGROUND,
    IGNORED,
    Drawing,
    Region,
    embedded_file,
    parse_drawing,
    region_of,
    require_sound,
    united,
)
from streamseg._formats.labels import id_dtype
from streamseg._formats.limits import require_objects_within
from streamseg._formats.rle import run_pixels
from streamseg._storage import Reads
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class DrawingRules(Strict, frozen=True):
    """How a data set's shapes are read. `labels` gives the class id for each name."""

    labels: dict[str, Natural]
    masks: bool
    semantic: bool


class _Row(Strict, frozen=True):
    drawing: Drawing
    shape: tuple[Natural, Natural] | None = None


@dataclass
class LabelmeDecoder(Decoder):
    """`drawing` holds no image data. If the sample's path is the JSON file, the image is read from that."""

    rules: DrawingRules
    drawing: Drawing
    known_shape: Shape | None = None

    stored_as = "labelme"

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        path = sample.path or sample.key
        require_objects_within(path, len(self.drawing.shapes or ()), decoding.max_instances)
        path, reads = _image_file(path, decoding.reads)
        sample, stored = with_image(sample, path, decoding._replace(reads=reads))
        shape = sample.canvas().shape
        require_stated_shape(path, self.drawing.stated_shape, shape, "its labelme file", stored, decoding)
        regions = self._regions(path, shape, decoding)
        if self.rules.semantic:
            ids = np.zeros(shape[0] * shape[1], id_dtype(sample.ignore_index, *self.rules.labels.values()))
            for name, _, region in regions:
                ids[run_pixels(region.runs(shape))] = self.rules.labels.get(name, sample.ignore_index)
            ids = np.ascontiguousarray(ids.reshape(shape, order="F"))
            sample = with_label_map(sample, ids, sample.ignore_index)
        return self._annotated(sample, regions, shape)

    def listed_objects(self, sample: Sample, reads: Reads) -> Objects:
        path, stated = sample.path or sample.key, self.drawing.stated_shape
        shape = stated if stated[0] else self.known_shape or read_shape(*_image_file(path, reads))
        objects: Objects = self._annotated(sample, self._regions(path, shape, Decoding()), shape).fields["instances"]
        return objects

    def settings(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self.rules)

    def row(self) -> dict[str, Any]:
        return {"drawing": msgspec.to_builtins(self.drawing)}

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        rules, noted = msgspec.convert(settings, DrawingRules), msgspec.convert(row, _Row)
        require_sound(noted.drawing, files["image"])
        names = {figure.name for figure in noted.drawing.shapes or () if figure.has_area}
        if not rules.labels or names - {*rules.labels, IGNORED}:
            raise ValueError("a shape's label is no class")
        return cls(rules, noted.drawing, noted.shape)

    def require_classes(self, count: int) -> None:
        if max(self.rules.labels.values()) >= count:
            raise ValueError("an object's class is out of range")

    def _regions(self, path: str, shape: Shape, decoding: Decoding) -> list[tuple[str, object, Region]]:
        """Each shape's label, its group, and where it lies, in the order of drawing."""
        return [
            (f.name, (number,) if f.group_id is None else f.group_id, region_of(f, shape, path, decoding.max_pixels))
            for number, f in enumerate(self.drawing.shapes or ())
            if f.has_area
        ]

    def _annotated(self, sample: Sample, regions: list[tuple[str, object, Region]], shape: Shape) -> Sample:
        groups: dict[tuple[str, object], list[Region]] = {}
        for name, group, region in regions:
            if name not in (IGNORED, BACKGROUND):
                groups.setdefault((name, group), []).append(region)
        wholes = [united(parts, shape) for parts in groups.values()]
        fields = {
            "boxes": np.array([whole.box for whole in wholes]).reshape(-1, 4),
            "labels": np.array([self.rules.labels[name] for name, _ in groups], np.int64),
        }
        sample = sample.with_dropped(
            other_shapes=len(self.drawing.shapes or ()) - len(regions),
            ignored_shapes=len(regions) - sum(map(len, groups.values())),
            bad_rings=sum(isinstance(region.form, list) and not region.form for _, _, region in regions),
        )
        forms = [whole.form for whole in wholes] if self.rules.masks else None
        return with_objects(sample, fields, forms, shape, ObjectRules())


def _image_file(path: str, reads: Reads) -> tuple[str, Reads]:
    if not path.lower().endswith(".json"):
        return path, reads
    return path, Reads({path: embedded_file(parse_drawing(reads.read(path), path).image_data, path)})

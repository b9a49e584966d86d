"""An image with the polygons that a GeoJSON file has on it."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from streamseg._decoders.image import is_paged, with_image, with_label_map
from streamseg._decoders.objects import ObjectRules, with_objects
from streamseg._decoders.schema import Int32, Natural, Strict
from streamseg._errors import DataError, some_of
from streamseg._fields.objects import Objects
from streamseg._formats import gdal
from streamseg._formats.footprints import Footprints, PagedFootprints, touching
from streamseg._formats.geojson import Features, parse_features, stated_code
from streamseg._formats.geotiff import NO_KEYS, Ground, Place
from streamseg._formats.images import read_shape
from streamseg._formats.labels import id_dtype
from streamseg._formats.limits import read_annotation, require_objects_within
from streamseg._formats.recent import Recent
from streamseg._formats.tiff import read_ground
from streamseg._storage import DIRECT, Reads, stamp
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape

IMAGE, PIXELS = "image", "pixels"
_PIXEL_GRID = Ground(Place(1, 0, 0, 0, 1, 0), NO_KEYS)


class OutlineRules(Strict, frozen=True):
    """How a data set's GeoJSON is read.

    Attributes:
        labels: The class id of each value of `class_property`. Without one, all features have the value "".
        crs: IMAGE, PIXELS or a code that overrules the files' own.
        void: The ignore value.
    """

    class_property: str | None
    labels: tuple[tuple[str, Int32], ...]
    crs: str | None
    semantic: bool
    instances: bool
    masks: bool
    drops_others: bool
    void: Int32
    max_bytes: int


class _Row(Strict, frozen=True):
    outlines: str | None = None
    shape: tuple[Natural, Natural] | None = None


class _OnMap(NamedTuple):
    """A file's features in an image's coordinate system."""

    features: Features
    bounds: Array
    read_as: str

    def on(self, ground: Ground, shape: Shape) -> Features:
        """Those near an image."""
        corners = ground.place.to_map(np.array([(0, 0), (shape[1], 0), (0, shape[0]), shape[::-1]], np.float64))
        return self.features.chosen(touching(self.bounds, corners.min(0), corners.max(0)))


_maps: Recent[_OnMap] = Recent(256 << 20, lambda own: own.features.memory())
_footprints: Recent[Footprints] = Recent(256 << 20, lambda own: 3 * own.features.memory())


@dataclass
class GeoJsonDecoder(Decoder):
    """Attributes:
    path: The GeoJSON file.
    shared_with: The image's path, if other images have their outlines in that file too.
    text: In a shard, the image's part of such a file, in its own coordinate system.
    """

    rules: OutlineRules
    path: str
    shared_with: str | None = None
    text: str | None = None

    stored_as = "geojson"

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        path, rules = sample.path or sample.key, self.rules
        sample, stored = with_image(sample, path, decoding)
        footprints, origin = self._footprints(path, stored.ground, sample.canvas().shape, decoding.reads)
        if rules.semantic:
            dtype = id_dtype(rules.void, *(label for _, label in rules.labels))
            paged = PagedFootprints(footprints, dtype, origin)
            ids = paged if is_paged(sample) else footprints.filled(dtype, 0, 0, *footprints.shape)
            sample = with_label_map(sample, ids, rules.void)
        if rules.instances:
            require_objects_within(self.path, len(footprints.ids), decoding.max_instances)
            sample = self._annotated(sample, footprints)
        if self._is_own:
            features = footprints.features
            sample = sample.with_dropped(other_shapes=len(features.other_shapes), bad_rings=features.bad_rings)
        return sample

    def listed_objects(self, sample: Sample, reads: Reads) -> Objects | None:
        if not self.rules.instances:
            return None
        path = sample.path or sample.key
        footprints, _ = self._footprints(path, read_ground(path, reads), read_shape(path, reads), reads)
        objects: Objects = self._annotated(sample, footprints).fields["instances"]
        return objects

    def lacks_outlines_on(self, image: str) -> DataError | None:
        """The error, if the file has features and none lies on this image. Only the image's header is read."""
        ground = self._ground(image, read_ground(image))
        on_map = self._on_map(image, ground, DIRECT)[0]
        is_elsewhere = on_map.features.shapes and not on_map.on(ground, read_shape(image)).shapes
        return self._elsewhere(on_map, image) if is_elsewhere else None

    def files(self) -> Mapping[str, str]:
        return {"outlines": self.path} if self._is_own else {}

    def settings(self) -> dict[str, Any]:
        return {"outlines": msgspec.to_builtins(self.rules)}

    def row(self) -> dict[str, Any]:
        """A shared file is not copied for each image."""
        if (image := self.shared_with) is None:
            return {} if self.text is None else {"outlines": self.text}
        ground = self._ground(image, read_ground(image))
        near = self._on_map(image, ground, DIRECT)[0].on(ground, read_shape(image))
        return {"outlines": near.text(self.rules.class_property)}

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        rules = msgspec.convert(settings, dict[str, OutlineRules])["outlines"]
        if rules.crs not in (None, IMAGE, PIXELS) and gdal.code_in(rules.crs or "") != rules.crs:
            raise ValueError("its coordinate system is no code")
        text = msgspec.convert(row, _Row).outlines
        return cls(rules, files["outlines" if text is None else "image"], None, text)

    def require_classes(self, count: int) -> None:
        if any(not 0 <= label < count and label != self.rules.void for _, label in self.rules.labels):
            raise ValueError("an outline's class is out of range")

    @property
    def _is_own(self) -> bool:
        return self.shared_with is None and self.text is None

    def _ground(self, image: str, ground: Ground | None) -> Ground:
        if self.rules.crs == PIXELS:
            return _PIXEL_GRID
        if ground is None:
            problem = f"it has no GeoTIFF tags that place it on a map, so the outlines in {self.path} cannot be drawn"
            fix = "convert it to a GeoTIFF, or give crs='pixels' if the outlines are in its pixels"
            raise DataError(image, problem, kind="georeference", fix=fix)
        return ground

    def _opened(self, reads: Reads) -> tuple[Hashable, Callable[[], bytes]]:
        """What stands for the file's contents, and the way to them."""
        if (data := reads.held(self.path) if self.text is None else self.text.encode(errors="replace")) is not None:
            return hashlib.blake2b(data).digest(), lambda: data
        return (self.path, stamp(self.path)), partial(read_annotation, self.path, self.rules.max_bytes, reads=reads)

    def _on_map(self, image: str, ground: Ground, reads: Reads) -> tuple[_OnMap, Hashable]:
        version, read = self._opened(reads)

        def placed() -> _OnMap:
            features = checked_features(read(), self.path, self.rules)
            code = self._code(features)
            if code not in (IMAGE, PIXELS) and features.shapes and code != f"EPSG:{ground.code}":
                fix = "save it with its true one, or give crs='image' if the outlines are in the same"
                target = gdal.known_system(ground.keys, image, fix)
                if (source := gdal.named_system(code)) is None:
                    problem = f"its coordinate system {code} is unknown"  # as when a newer PROJ packed it
                    raise DataError(self.path, problem, kind="georeference", fix="upgrade rasterio")
                features = features.with_points(gdal.reprojected(features.points(), source, target, self.path))
            return _OnMap(features, features.bounds(), code)

        key = version, self.rules, ground.keys
        return _maps.get(key, placed), key

    def _code(self, features: Features) -> str:
        if self.text is not None:
            return IMAGE
        if self.rules.crs is not None or features.system is not None:
            return self.rules.crs or stated_code(features.system, self.path)
        return gdal.LONGITUDE_LATITUDE if (np.abs(features.points()) <= 360).all() else IMAGE

    def _footprints(self, image: str, own: Ground | None, shape: Shape, reads: Reads) -> tuple[Footprints, Hashable]:
        """With what stands for them. They are kept, since a large scene is decoded for each crop."""
        on_map, key = self._on_map(image, ground := self._ground(image, own), reads)

        def placed() -> Footprints:
            if not (near := on_map.on(ground, shape)).shapes and on_map.features.shapes and self._is_own:
                raise self._elsewhere(on_map, image)
            labels = dict(self.rules.labels)
            ids = np.array([labels[name] for name in near.names], np.int64)
            return Footprints(near.with_points(ground.place.to_pixels(near.points())), ids, shape)

        origin = key, ground.place, shape
        return _footprints.get(origin, placed), origin

    def _elsewhere(self, on_map: _OnMap, image: str) -> DataError:
        named = {IMAGE: "the image's coordinates", PIXELS: PIXELS, gdal.LONGITUDE_LATITUDE: "longitude and latitude"}
        problem = f"read as {named.get(on_map.read_as, on_map.read_as)}, none of its outlines lies on {image}"
        fix = "check that the files belong together, or say what the coordinates are with crs="
        return DataError(self.path, problem, kind="georeference", fix=fix)

    def _annotated(self, sample: Sample, footprints: Footprints) -> Sample:
        rows = np.flatnonzero((footprints.ids != 0) & (footprints.ids != self.rules.void))
        fields = {"boxes": footprints.bounds[rows], "labels": footprints.ids[rows]}
        forms = [footprints.runs[row] for row in rows.tolist()] if self.rules.masks else None
        if forms is not None:
            fields["areas"] = np.array([(runs[:, 1] - runs[:, 0]).sum() for runs in forms], np.float32)
            fields["boxes"][fields["areas"] == 0] = 0  # it lies between the pixels' centres, or only near the image
        sample = sample.with_dropped(ignored_shapes=len(footprints.ids) - len(rows))
        return with_objects(sample, fields, forms, footprints.shape, ObjectRules())


def checked_features(data: bytes, path: str, rules: OutlineRules) -> Features:
    features = parse_features(data, path, rules.class_property)
    if features.other_shapes and not rules.drops_others:
        problem = f"{features.other_shapes[0]}, which has no area"
        fix = "buffer such shapes into polygons, or pass other_shapes='drop' to leave them out"
        raise DataError(path, problem, kind="annotation", fix=fix)
    if unknown := set(features.names) - (labels := dict(rules.labels)).keys():
        problem = f"the class {min(unknown)!r:.80} is not one of {some_of(list(labels), 8)}"
        raise DataError(path, problem, kind="label_range", fix="correct it, or add it to class_names= or label_map=")
    return features

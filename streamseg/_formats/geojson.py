"""The polygons of a GeoJSON file, and their classes."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamseg._errors import DataError, some_of
from streamseg._formats import gdal
from streamseg._formats.text import decode_text
from streamseg._typing import Array

SUFFIXES = (".geojson", ".json")
Polygon: TypeAlias = list[Array]
"""Closed rings, each (N, 2) float64: the outline, and then its holes."""
_WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
_FARTHEST = 1e12
_BYTES_PER_RING = 400


class Features(NamedTuple):
    """Those that have an area, in the file's order.

    Attributes:
        names: Each one's value of the class property, as text; or "".
        system: The file's own `crs` member, or None.
        other_shapes: Which of the file's geometries are points or lines, in words.
        bad_rings: How many rings had fewer than three corners.
    """

    shapes: list[list[Polygon]]
    names: list[str]
    system: Any = None
    other_shapes: tuple[str, ...] = ()
    bad_rings: int = 0

    def rings(self) -> Iterator[Array]:
        return (ring for shape in self.shapes for polygon in shape for ring in polygon)

    def points(self) -> Array:
        """(N, 2), of all rings."""
        return np.concatenate([np.empty((0, 2)), *self.rings()])

    def with_points(self, points: Array) -> "Features":
        rings = iter(np.split(points, np.cumsum([len(ring) for ring in self.rings()], dtype=np.int64)))
        return self._replace(shapes=[[[next(rings) for _ in polygon] for polygon in shape] for shape in self.shapes])

    def chosen(self, rows: Array) -> "Features":
        picked = rows.tolist()
        return self._replace(shapes=[self.shapes[row] for row in picked], names=[self.names[row] for row in picked])

    def bounds(self) -> Array:
        """(N, 4): each one's least x and y, and its greatest."""
        sizes = np.array([sum(len(ring) for polygon in shape for ring in polygon) for shape in self.shapes], np.int64)
        points, starts = self.points(), sizes.cumsum() - sizes
        return np.hstack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)])

    def memory(self) -> int:
        """About so many bytes."""
        return sum(ring.nbytes + _BYTES_PER_RING for ring in self.rings())

    def text(self, class_property: str | None) -> str:
        """As GeoJSON, with no coordinate system."""
        geometries = ([[ring.tolist() for ring in polygon] for polygon in shape] for shape in self.shapes)
        features = [
            {"properties": {class_property or "": name}, "geometry": {"type": "MultiPolygon", "coordinates": own}}
            for own, name in zip(geometries, self.names, strict=True)
        ]
        return json.dumps({"type": "FeatureCollection", "features": features})


def records_in(data: bytes, path: str) -> tuple[list[Any], Any]:
    """The features as JSON gives them, and the `crs` member. A lone feature or geometry is a list of one."""
    text = decode_text(data, path)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _fault(path, f"expected GeoJSON, found invalid JSON ({error})") from None
    system = document.get("crs") if isinstance(document, dict) else None
    if isinstance(document, dict) and "features" in document:
        records = document["features"]
    elif isinstance(document, dict) and document.keys() & {"geometry", "coordinates", "geometries"}:
        records = [document if "geometry" in document else {"geometry": document}]
    else:
        records = document
    if not isinstance(records, list) or not all(isinstance(one, dict) and "geometry" in one for one in records):
        raise _fault(path, "expected GeoJSON: a FeatureCollection whose features each have a geometry")
    return records, system


def parse_features(data: bytes, path: str, class_property: str | None) -> Features:
    records, system = records_in(data, path)
    shapes, names, others, bad_rings = [], [], list[str](), 0
    for number, record in enumerate(records):
        shape = []
        try:
            for kind, coordinates in _simple_geometries(record["geometry"]):
                if kind != "Polygon":
                    others.append(f"features[{number}] is a {kind}")
                    continue
                rings = [_ring(ring) for ring in coordinates]
                bad_rings += sum(len(ring) < 4 for ring in rings)
                shape += [[ring for ring in rings if len(ring) >= 4]] if rings and len(rings[0]) >= 4 else []
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise _fault(path, f"features[{number}] has no sound geometry ({error!r:.120})") from None
        if shape:
            shapes.append(shape)
            names.append("" if class_property is None else _class_of(record, class_property, number, path))
    return Features(shapes, names, system, tuple(others), bad_rings)


def _simple_geometries(geometry: Any) -> Iterator[tuple[str, Any]]:
    if geometry is None:  # a feature that lies nowhere
        return
    if (kind := geometry["type"]) == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _simple_geometries(part)
    elif kind == "MultiPolygon":
        yield from (("Polygon", polygon) for polygon in geometry["coordinates"])
    elif kind == "Polygon" or kind in _WITHOUT_AREA:
        yield kind, geometry["coordinates"]
    else:
        raise ValueError(f"GeoJSON has no type {kind!r}")


def _ring(positions: Any) -> Array:
    if not all(isinstance(position, list) for position in positions):
        raise ValueError("expected a list of rings, each a list of [x, y]")
    ring = np.array([position[:2] for position in positions], np.float64) if positions else np.empty((0, 2))
    if ring.shape[1:] != (2,) or not (np.abs(ring) < _FARTHEST).all():
        raise ValueError("expected positions of two finite numbers")
    return ring if not positions or positions[0] == positions[-1] else np.vstack([ring, ring[:1]])


def class_text(value: object) -> str:
    """1, 1.0 and "1" name one class."""
    text = " ".join(str(int(value) if isinstance(value, float) and value.is_integer() else value).split())
    return text.removesuffix(".0") if text.removesuffix(".0").isdecimal() else text


def _class_of(record: dict[str, Any], name: str, number: int, path: str) -> str:
    properties = record.get("properties") if isinstance(record.get("properties"), dict) else None
    value = (properties or {}).get(name)
    if not isinstance(value, str | int | float) or value != value or not (text := class_text(value)):
        known = some_of([repr(own) for own in properties or ()], 8) or "none"
        problem = f"features[{number}] has no text or number as its property {name!r}; its properties are {known:.300}"
        raise DataError(path, problem, kind="annotation", fix="give it a class, or correct class_property=")
    return text


def stated_code(system: Any, path: str) -> str:
    """The code in a `crs` member, as GeoJSON had them before RFC 7946 and as GDAL still writes them."""
    properties = system.get("properties") if isinstance(system, dict) else {"name": system}
    name = (properties.get("name") or f"EPSG:{properties.get('code')}") if isinstance(properties, dict) else None
    code = gdal.code_in(name) if isinstance(name, str) else None
    if code is None or gdal.named_system(code) is None:
        problem = f"its coordinate system {json.dumps(system):.200} is unknown"
        raise DataError(path, problem, kind="georeference", fix="name the true one, as in crs='EPSG:32616'")
    return code


def _fault(path: str, problem: str) -> DataError:
    return DataError(path, problem, kind="annotation", fix="export it again")

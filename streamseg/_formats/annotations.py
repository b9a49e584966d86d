"""Objects in flat arrays: the form that every annotation format is read into."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamseg._typing import Array

_FEWEST_RING_NUMBERS = 6


class Ragged(NamedTuple):
    """Item i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @staticmethod
    def of(values: Array, lengths: Any) -> "Ragged":
        return Ragged(values, offsets_of(lengths))

    def item(self, index: int) -> Array:
        return self.values[self.offsets.item(index) : self.offsets.item(index + 1)]


def offsets_of(lengths: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


class Outlines(NamedTuple):
    """Each object's polygon rings, or its compressed RLE.

    Attributes:
        rings: x0, y0, x1, y1, … for each ring. They stay float64: rounding would move COCO's masks.
        first_ring: (N + 1,): object i has rings first_ring[i] to first_ring[i + 1] − 1.
        rles: The bytes of each object's RLE; none for polygons.
        bad_rings: (N,): how many rings were left out for having under three points or half a point.
    """

    rings: Ragged
    first_ring: Array
    rles: Ragged
    bad_rings: Array

    @staticmethod
    def of(shapes: Sequence[Sequence[Sequence[float]] | bytes]) -> "Outlines":
        polygons = [() if isinstance(shape, bytes) else shape for shape in shapes]
        kept = [[r for r in rings if len(r) >= _FEWEST_RING_NUMBERS and not len(r) % 2] for rings in polygons]
        lengths = [len(ring) for rings in kept for ring in rings]
        numbers = np.fromiter(chain.from_iterable(chain.from_iterable(kept)), np.float64, sum(lengths))
        texts = [shape if isinstance(shape, bytes) else b"" for shape in shapes]
        counts = np.array([len(rings) for rings in kept], np.int64)
        return Outlines(
            Ragged.of(numbers, lengths),
            offsets_of(counts),
            Ragged.of(np.frombuffer(b"".join(texts), np.uint8), [len(text) for text in texts]),
            (np.array([len(rings) for rings in polygons], np.int64) - counts).astype(np.int32),
        )

    def shape(self, index: int) -> list[Array] | bytes:
        rings = range(self.first_ring.item(index), self.first_ring.item(index + 1))
        return [self.rings.item(ring) for ring in rings] or self.rles.item(index).tobytes() or []

    def is_missing(self) -> Array:
        """(N,) bool: the object has neither a ring nor an RLE."""
        missing: Array = (np.diff(self.first_ring) == 0) & (np.diff(self.rles.offsets) == 0)
        return missing

    def extents(self) -> Array:
        """(N, 4) xyxy around each object's rings; NaN without any."""
        has_rings = np.diff(self.first_ring) > 0
        extents = np.full((len(has_rings), 4), np.nan)
        if has_rings.any():
            starts = self.rings.offsets[self.first_ring[:-1][has_rings]] // 2
            for axis in (0, 1):
                extents[has_rings, axis] = np.minimum.reduceat(self.rings.values[axis::2], starts)
                extents[has_rings, axis + 2] = np.maximum.reduceat(self.rings.values[axis::2], starts)
        return extents

    def perimeters(self) -> Array:
        """(N,): the steps along x and along y from each point to the next, over all of an object's rings."""
        values, starts = self.rings.values, self.rings.offsets[self.first_ring]
        with np.errstate(all="ignore"):
            steps = np.abs(np.diff(values.reshape(-1, 2), axis=0, append=np.zeros((1, 2)))).reshape(-1)
            steps[self.rings.offsets[1:] - 1] = steps[self.rings.offsets[1:] - 2] = 0  # to the next ring
            totals: Array = np.add.reduceat(np.append(steps, 0), starts)[:-1] * (np.diff(starts) > 0)
        return totals


class OutlinesBuilder:
    """Joins Outlines. Its buffers grow in place: parts that were kept until the end would stay in the heap."""

    def __init__(self) -> None:
        self._numbers, self._rles = bytearray(), bytearray()
        self._lengths: list[tuple[Array, ...]] = []

    def add(self, part: Outlines) -> None:
        self._numbers += part.rings.values.data
        self._rles += part.rles.values.data
        self._lengths.append((*map(np.diff, (part.rings.offsets, part.first_ring, part.rles.offsets)), part.bad_rings))

    def build(self) -> Outlines | None:
        """None if nothing was added."""
        if not self._lengths:
            return None
        ring_lengths, ring_counts, rle_lengths, bad_rings = map(np.concatenate, zip(*self._lengths, strict=True))
        rings = Ragged.of(np.frombuffer(self._numbers, np.float64), ring_lengths)
        return Outlines(
            rings, offsets_of(ring_counts), Ragged.of(np.frombuffer(self._rles, np.uint8), rle_lengths), bad_rings
        )


def turned_corners(box: Sequence[float], degrees: float) -> Array:
    """(4, 2) x and y of an xyxy box that is turned clockwise on the screen, about its centre."""
    left, top, right, bottom = box
    centre = complex(left + right, top + bottom) / 2
    corners = np.array([left, right, right, left]) + 1j * np.array([top, top, bottom, bottom])
    turned = (corners - centre) * np.exp(1j * np.radians(degrees)) + centre
    return np.stack([turned.real, turned.imag], axis=1).round(9)


def all_corners(boxes: Array, turned: Mapping[int, Array]) -> Array:
    """(N, 4, 2) float64: those of (N, 4) xyxy boxes, apart from the rows that are in `turned`."""
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]].astype(np.float64)
    corners[list(turned)] = np.reshape(list(turned.values()), (-1, 4, 2))
    return corners


class Objects(NamedTuple):
    """One image's part of `Annotations`."""

    fields: dict[str, Array]
    shapes: list[list[Array] | bytes] | None
    bad_rings: int


class Annotations:
    """All objects of a data set.

    Args:
        image_count: How many images there are.
        owners: (N,): the image that each object is in.
        fields: `boxes` (N, 4) xyxy, `labels` (N,), and any other arrays with a row for each object. `corners`,
            (N, 4, 2), become rotated boxes once the image's size is known.
    """

    def __init__(self, image_count: int, owners: Array, fields: dict[str, Array], outlines: Outlines | None) -> None:
        self._rows = Ragged.of(np.argsort(owners, kind="stable"), np.bincount(owners, minlength=image_count))
        self.fields = fields
        self.outlines = outlines

    def keep_images(self, is_kept: Array) -> None:
        counts = np.diff(self._rows.offsets)
        self._rows = Ragged.of(self._rows.values[np.repeat(is_kept, counts)], counts[is_kept])

    def of_image(self, index: int) -> Objects:
        rows, outlines = self._rows.item(index), self.outlines
        fields = {name: values.take(rows, 0) for name, values in self.fields.items()}
        if outlines is None:
            return Objects(fields, None, 0)
        return Objects(fields, [outlines.shape(row) for row in rows.tolist()], int(outlines.bad_rings[rows].sum()))

"""What happened to a sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from streamseg._fields.provenance import Provenance
from streamseg._rendering.geometry import Geometry
from streamseg._rendering.moves import Affine
from streamseg._rendering.tones import Normalization
from streamseg._structures.georeference import Georeference
from streamseg._structures.identity import Identity
from streamseg._typing import Shape

FlipDirection = Literal["horizontal", "vertical", "diagonal"]
_DIRECTIONS: dict[tuple[int, int], FlipDirection] = {(1, 0): "horizontal", (0, 1): "vertical", (1, 1): "diagonal"}


@dataclass(frozen=True)
class Meta:
    """Facts about one sample. Shapes are (height, width), and (0, 0) for a sample without pixels.

    Attributes:
        key: The sample's name.
        path: Its file, if it has one.
        ori_shape: Its size when it was decoded.
        img_shape: The size of its real pixels now, without padding.
        pad_shape: Its size now, with padding. In a batch, this is the batch's size.
        scale_x, scale_y: New size over old size along each axis, over all resizes.
        flip_direction: What all flips add up to, or None.
        matrix: Two rows that take (x, y, 1) in the original to (x, y) now. Pixel i spans i to i + 1.
            It is None, as are the scales and `flip`, after a perspective or a distortion, and once pixels were moved
            in a way that we could not follow.
        mean, std: What `normalize` used, or None.
        image_id: For a source with objects, its id in the annotation file, or else its index.
        dropped: How much of it was left out by design, by cause, such as {"crowds": 1}.
        origin: For a point cloud, the (x, y, z) that was subtracted from the file's coordinates.
        georeference: For a GeoTIFF, where its pixels lie on the ground now. It is None whenever `matrix` is.
    """

    key: str
    path: str | None
    ori_shape: Shape
    img_shape: Shape
    pad_shape: Shape
    scale_x: float | None
    scale_y: float | None
    flip_direction: FlipDirection | None
    matrix: Affine | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    image_id: int | str | None
    dropped: Mapping[str, int] = field(hash=False)
    origin: tuple[float, float, float] | None
    georeference: Georeference | None = None

    @property
    def flip(self) -> bool | None:
        """Whether the sample is flipped, in any direction."""
        return None if self.matrix is None else self.flip_direction is not None


class History(NamedTuple):
    """What a Meta is computed from, when someone asks for it."""

    identity: Identity
    geometry: Geometry | None
    normalization: Normalization | None
    dropped: dict[str, int]
    provenance: Provenance | None
    own_shape: Shape | None = None
    """Its canvas before a batch padded it, if one did."""

    def meta(self) -> Meta:
        geometry = self.geometry or Geometry.of((0, 0))
        matrix = geometry.matrix()
        (a, b, c), (d, e, f) = [(0, 0, 0)] * 2 if matrix is None else matrix[:2].tolist()
        is_known, flips = geometry.is_restorable and matrix is not None, [move.flips for move in geometry.moves]
        direction = _DIRECTIONS.get((sum(flip[0] for flip in flips) % 2, sum(flip[1] for flip in flips) % 2))
        top, left, bottom, right = geometry.real_box()
        mean, std = self.normalization or (None, None)
        ground = self.identity.ground if is_known else None
        return Meta(
            key=self.identity.key,
            path=self.identity.path,
            ori_shape=geometry.original,
            img_shape=(bottom - top, right - left),
            pad_shape=geometry.shape,
            scale_x=math.hypot(a, d) if is_known else None,
            scale_y=math.hypot(b, e) if is_known else None,
            flip_direction=direction if is_known else None,
            matrix=((a, b, c), (d, e, f)) if is_known else None,
            mean=mean,
            std=std,
            image_id=self.identity.image_id,
            dropped=dict(self.dropped),
            origin=self.provenance and self.provenance.origin,
            georeference=None if ground is None or matrix is None else Georeference.after(ground, matrix),
        )

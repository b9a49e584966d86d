"""Samples that are an image file with objects."""

from functools import partial
from typing import Any

from streamseg._decoders.objects import ObjectRules, ObjectsDecoder
from streamseg._errors import DataError, warn
from streamseg._formats.annotations import Annotations
from streamseg._listings.files import FileListing
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._storage import is_url
from streamseg._structures.classes import Classes
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape


class AnnotatedListing(Listing):
    """Args:
    origin: What states the sizes, for messages.
    shapes: (N, 2) stated heights and widths; 0 where none is stated.
    image_ids: By default, each image's index.
    panoptic_paths: For segments, the PNG that gives their pixels.
    """

    def __init__(
        self,
        images: FileListing,
        annotations: Annotations,
        origin: str,
        classes: Classes,
        rules: ObjectRules,
        shapes: Array,
        image_ids: list[int | str] | None = None,
        panoptic_paths: Strings | None = None,
    ) -> None:
        self._images, self._annotations, self._stated = images, annotations, shapes
        self._origin, self._rules, self._panoptic_paths = origin, rules, panoptic_paths
        # With a mark for its type, so that an id goes back into results as it came.
        self._image_ids = image_ids and Strings(f"{'s' if isinstance(name, str) else 'i'}{name}" for name in image_ids)
        self.is_remote = images.is_remote or bool(panoptic_paths and is_url(panoptic_paths[0]))
        self.orphans = images.orphans
        self.reader = partial(_listed, classes.ignore_index, classes.category_ids)

    def __len__(self) -> int:
        return len(self._images)

    def record(self, index: int) -> tuple[str, str, int | str, ObjectsDecoder]:
        key, path, _ = self._images.record(index)
        marked = self._image_ids[index] if self._image_ids else f"i{index}"
        height, width = self._stated[index].tolist()
        panoptic_path = self._panoptic_paths[index] if self._panoptic_paths else None
        image_id = marked[1:] if marked[0] == "s" else int(marked[1:])
        objects = self._annotations.of_image(index)
        return key, path, image_id, ObjectsDecoder(self._rules, self._origin, objects, (height, width), panoptic_path)

    def shape(self, index: int) -> Shape:
        height, width = self._stated[index].tolist()
        return (height, width) if height else self._images.shape(index)

    def _digest(self) -> str:
        return self._images.digest


def check_outlines(annotations: Annotations, origin: str) -> None:
    """Say so if masks were asked for and objects lack them."""
    if annotations.outlines is None or not (is_missing := annotations.outlines.is_missing()).any():
        return
    if is_missing.all() and not annotations.outlines.bad_rings.any():
        raise DataError(
            origin, "masks=True expects polygons or RLE, found boxes alone", kind="invalid", fix="leave masks= out"
        )
    problem = f"{is_missing.sum()} of {len(is_missing)} objects have no usable outline, so their masks are empty"
    warn(f"{origin}: {problem}", kind="degenerate_polygon", fix="add their polygons, or leave masks= out")


def _listed(ignore_index: int, category_ids: Any, record: tuple[str, str, int | str, ObjectsDecoder]) -> Sample:
    key, path, image_id, decoder = record
    return Sample.listed(Identity(key, path, ignore_index, image_id=image_id, category_ids=category_ids), decoder)

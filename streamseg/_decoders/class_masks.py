"""Decoding an image whose label is one mask file for each class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec
import numpy as np

from streamseg._decoders.image import read_upright, require_aligned, with_image, with_label_map
from streamseg._decoders.schema import Int32, ShapeAlone, Strict
from streamseg._errors import DataError
from streamseg._formats.labels import id_dtype, require_nothing_in_alpha
from streamseg._formats.picture import Picture
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample
from streamseg._typing import Array

Overlap = Literal["error", "last", "ignore"]


class MaskRules(Strict, frozen=True):
    """`classes` holds each mask's class id, in the order of painting. `void` is the ignore value."""

    classes: tuple[Int32, ...]
    overlap: Overlap
    void: Int32


@dataclass
class ClassMasksDecoder(Decoder):
    """`paths` has a file for each of the rules' classes, or None where the image lacks that class."""

    rules: MaskRules
    paths: tuple[str | None, ...]

    stored_as = "class_masks"

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        sample, image = with_image(sample, sample.path or sample.key, decoding)
        rules = self.rules
        ids = np.zeros(sample.canvas().shape, id_dtype(rules.void, *rules.classes))
        is_taken, is_void = np.zeros((2, *ids.shape), np.bool_)
        for class_id, path in zip(rules.classes, self.paths, strict=True):
            if path is None:
                continue
            picture = read_upright(path, decoding)
            require_aligned(path, picture.pixels.shape[:2], picture, sample, image, decoding)
            is_marked, voids = _marked(picture, path)
            is_void |= voids
            if class_id == rules.void:
                is_void |= is_marked
                continue
            if rules.overlap != "last" and (is_shared := is_marked & is_taken & (ids != class_id)).any():
                if rules.overlap == "error":
                    problem = f"{is_shared.sum()} of its pixels are also in the mask of class {ids[is_shared][0]}"
                    fix = "give overlap='last' to let the later of class_masks win, or overlap='ignore'"
                    raise DataError(path, problem, kind="overlap", fix=fix)
                is_void |= is_shared
            ids[is_marked] = class_id
            is_taken |= is_marked
        ids[is_void] = rules.void
        return with_label_map(sample, ids, rules.void)

    def files(self) -> Mapping[str, str]:
        return {f"mask{number}": path for number, path in enumerate(self.paths) if path is not None}

    def settings(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self.rules)

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        rules = msgspec.convert(settings, MaskRules)
        msgspec.convert(row, ShapeAlone)
        return cls(rules, tuple(files.get(f"mask{number}") for number in range(len(rules.classes))))

    def require_classes(self, count: int) -> None:
        if any(not 0 <= class_id < count for class_id in set(self.rules.classes) - {self.rules.void}):
            raise ValueError("a mask's class is out of range")


def _marked(picture: Picture, path: str) -> tuple[Array, Array]:
    """(H, W) bool each: the pixels that are not black, and those without data."""
    if picture.is_lossy:
        problem = "expected a lossless mask, found JPEG or the like, which changes values"
        raise DataError(path, problem, kind="lossy_label", fix="export the masks as PNG")
    require_nothing_in_alpha(picture, path)
    values = picture.pixels if picture.palette is None or picture.is_inverted else picture.colors()
    voids = picture._replace(nodata=picture.nodata or None).voids()  # a mask's 0 is its background in any case
    voids = np.zeros(values.shape[:2], np.bool_) if voids is None else voids
    is_marked: Array = values.any(2) & ~voids
    if ((marks := values[is_marked]) != marks[:1]).any():
        problem = "expected a mask of 0 and one other value, found several"
        raise DataError(path, problem, kind="label_range", fix="save it with two values, without smooth edges")
    return is_marked, voids

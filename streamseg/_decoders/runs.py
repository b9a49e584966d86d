"""An image whose label map is written as run lengths."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec
import numpy as np

from streamseg._decoders.image import ImageDecoder, with_label_map
from streamseg._decoders.schema import Natural, Strict
from streamseg._errors import DataError
from streamseg._formats.labels import id_dtype
from streamseg._formats.rle import parse_starts_and_lengths, run_pixels
from streamseg._structures.decoder import Decoder, Decoding
from streamseg._structures.sample import Sample

PixelOrder = Literal["columns", "rows"]


class _Settings(Strict, frozen=True):
    order: PixelOrder
    image: dict[str, Any]


class _Row(Strict, frozen=True):
    masks: list[tuple[Natural, str]]
    shape: Any = None


@dataclass
class RunsDecoder(Decoder):
    """`masks` holds each one's class and its "start length …", with pixels counted from 1 along `order`."""

    image: ImageDecoder
    order: PixelOrder
    masks: list[tuple[int, str]]

    stored_as = "runs"

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        sample = self.image.decode(sample, decoding)
        path, shape = sample.path or sample.key, sample.canvas().shape
        ids = np.zeros(shape[0] * shape[1], id_dtype(sample.ignore_index, *(label for label, _ in self.masks)))
        for label, text in self.masks:
            runs = parse_starts_and_lengths(text)
            if runs.max(initial=0) > ids.size:
                problem = (
                    f"its run lengths reach pixel {runs.max():,}, but it is {shape[0]}×{shape[1]} (height × width)"
                )
                raise DataError(path, problem, kind="size_mismatch", fix="restore the image that was labelled")
            earlier = ids[pixels := run_pixels(runs)]
            if (others := earlier[(earlier != 0) & (earlier != label)]).size:
                problem = f"its masks of the classes {others[0]} and {label} overlap, which a label map cannot hold"
                raise DataError(
                    path, problem, kind="annotation", fix="correct them, or load one class's rows at a time"
                )
            ids[pixels] = label
        ids = np.ascontiguousarray(ids.reshape(shape, order="F" if self.order == "columns" else "C"))
        return with_label_map(sample, ids, sample.ignore_index)

    def files(self) -> Mapping[str, str]:
        return self.image.files()

    def settings(self) -> dict[str, Any]:
        return {"order": self.order, "image": self.image.settings()}

    def row(self) -> dict[str, Any]:
        return {"masks": self.masks}

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        noted, masks = msgspec.convert(settings, _Settings), msgspec.convert(row, _Row).masks
        for _, text in masks:
            parse_starts_and_lengths(text)
        return cls(ImageDecoder.from_shard(files, noted.image, {}), noted.order, masks)

    def require_classes(self, count: int) -> None:
        if any(label >= count for label, _ in self.masks):
            raise ValueError("a mask's class is out of range")

"""An image whose bands lie in several files, with labels of any kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec

from streamseg._decoders.schema import Strict
from streamseg._fields.objects import Objects
from streamseg._storage import Reads
from streamseg._structures.decoder import DECODERS, Decoder, Decoding
from streamseg._structures.sample import Sample


class _Settings(Strict, frozen=True):
    further_files: Annotated[int, msgspec.Meta(ge=0, le=4096)]
    inner_kind: str
    inner: dict[str, Any]


@dataclass
class BandsDecoder(Decoder):
    """The sample's path holds its first bands, and `paths` the others."""

    inner: Decoder
    paths: tuple[str, ...]

    stored_as = "bands"

    def decode(self, sample: Sample, decoding: Decoding) -> Sample:
        return self.inner.decode(sample, decoding._replace(band_paths=self.paths))

    def files(self) -> Mapping[str, str]:
        return {**self.inner.files(), **{f"band{number}": path for number, path in enumerate(self.paths, 1)}}

    def settings(self) -> dict[str, Any]:
        return {"further_files": len(self.paths), "inner_kind": self.inner.stored_as, "inner": self.inner.settings()}

    def row(self) -> dict[str, Any]:
        return self.inner.row()

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        noted = msgspec.convert(settings, _Settings)
        paths = tuple(files[f"band{number + 1}"] for number in range(noted.further_files))
        return cls(DECODERS.named(noted.inner_kind).from_shard(files, noted.inner, row), paths)

    def listed_objects(self, sample: Sample, reads: Reads) -> Objects | None:
        return self.inner.listed_objects(sample, reads)

    def require_classes(self, count: int) -> None:
        self.inner.require_classes(count)

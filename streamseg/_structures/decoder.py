"""What every decoder can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from streamseg._fields.objects import Objects
from streamseg._fields.registry import Registry
from streamseg._formats.images import as_image, read_picture
from streamseg._formats.limits import MAX_INSTANCES, MAX_PIXELS, MAX_POINTS
from streamseg._formats.voids import void_marks
from streamseg._storage import DIRECT, Reads
from streamseg._typing import Array

if TYPE_CHECKING:
    from streamseg._structures.sample import Sample


class Decoding(NamedTuple):
    """What `decode` tells a `Decoder`. Read files through it, so that archives, URLs, shards and caches work.

    Attributes:
        apply_exif, max_pixels, max_points, max_instances: From the arguments of `decode`.
    """

    apply_exif: bool = True
    max_pixels: int = MAX_PIXELS
    max_points: int = MAX_POINTS
    max_instances: int = MAX_INSTANCES
    bands: tuple[int, ...] | None = None
    first_frame: bool = False
    compare_places: bool = True
    reduced: bool = False
    aligns: bool = False
    masks_nodata: bool = False
    nodata: float | None = None
    band_paths: tuple[str, ...] = ()
    reads: Reads = DIRECT

    def read(self, path: str) -> bytes:
        """The whole of a file."""
        return self.reads.read(path)

    def image(self, path: str) -> Array:
        """(H, W, C), as `decode` gives any image file."""
        picture = read_picture(path, self.max_pixels, self.reads, self.first_frame)
        if self.masks_nodata and void_marks(self.bands, self.nodata, picture).any():
            raise ValueError(f"decode(nodata=) cannot mask {path}, since a decoder of your own reads it as an array")
        return as_image(path, self.bands, picture.upright() if self.apply_exif else picture)


DEFAULT_DECODING = Decoding()


class Decoder(ABC):
    """Reads one sample's files. Subclass it, and list your samples as `ss.Sample(key, path=..., decoder=...)`.

    Only `decode` is required. With `stored_as`, `files` and `from_shard`, `ss.pack` copies the files as they are;
    without them it stores the decoded arrays.

    Attributes:
        stored_as: The name that stands for the class in shards. Never change it.
        main_role: The role of the file `sample.path` in a shard.
    """

    stored_as: ClassVar[str | None] = None
    main_role: ClassVar[str] = "image"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        DECODERS.add(cls)

    @abstractmethod
    def decode(self, sample: "Sample", decoding: Decoding) -> "Sample":
        """`sample` with its fields, as `replace` and `with_extras` add them. Raise `DataError` for a bad file."""

    def files(self) -> Mapping[str, str]:
        """The paths that it reads beside `sample.path`, each under a role of your choice, such as "lanes"."""
        return {}

    def settings(self) -> dict[str, Any]:
        """What many samples share, in JSON's types. A shard stores each different one once."""
        return {}

    def row(self) -> dict[str, Any]:
        """What else a shard must keep for this sample, in JSON's types."""
        return {}

    @classmethod
    def from_shard(cls, files: Mapping[str, str], settings: Mapping[str, Any], row: Mapping[str, Any]) -> Self:
        """The way back. `files` now lie in the shard. All three come from a file, so check them."""
        raise ValueError(f"{cls.__name__} has no from_shard method")

    def listed_objects(self, sample: "Sample", reads: Reads) -> Objects | None:
        """The objects, if they are known without decoding."""
        return None

    def listed_classes(self) -> frozenset[int] | None:
        """The classes of its 3D boxes, if they are known without decoding."""
        return None

    def require_classes(self, count: int) -> None:  # noqa: B027
        """Raise ValueError if it would give a class id of `count` or more."""


DECODERS: Registry[Decoder] = Registry("decoder", "streamseg._decoders")

"""What `decode` tells the readers."""

from typing import NamedTuple

from streamseg._formats.limits import MAX_INSTANCES, MAX_PIXELS, MAX_POINTS
from streamseg._storage import DIRECT, Reads


class DecodeOptions(NamedTuple):
    apply_exif: bool = True
    max_pixels: int = MAX_PIXELS
    max_points: int = MAX_POINTS
    max_instances: int = MAX_INSTANCES
    reads: Reads = DIRECT


DEFAULT_DECODING = DecodeOptions()

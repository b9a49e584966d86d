"""What `decode` tells the readers."""

from typing import NamedTuple

from streamseg._formats.images import DEFAULT_MAX_PIXELS


class DecodeOptions(NamedTuple):
    apply_exif: bool = True
    max_pixels: int = DEFAULT_MAX_PIXELS


DEFAULT_DECODING = DecodeOptions()

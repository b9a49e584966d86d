"""Where a pipe starts. A source lists its samples once and reads none of them."""

from streamseg.sources._folders import files, images
from streamseg.sources._memory import samples, stream
from streamseg.sources._named import ade20k, cityscapes, voc
from streamseg.sources._segmentation import segmentation

__all__ = ["ade20k", "cityscapes", "files", "images", "samples", "segmentation", "stream", "voc"]

"""Label maps as PNG files."""

import io
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from streamseg._errors import DataError
from streamseg._formats.images import read_picture
from streamseg._formats.limits import MAX_PIXELS
from streamseg._pipe.pipe import Pipe
from streamseg._structures.stitching import Stitched
from streamseg._typing import Array, PathLike
from streamseg.writers._files import FileWriter
from streamseg.writers._stored_ids import StoredIds, class_ids


class LabelMaps(FileWriter):
    """Writes each image's predicted classes as a PNG of its original size, with the set's palette if it has one.

    A prediction is (K, h, w) scores, of which the highest wins, or (h, w) class ids or booleans. Values past 255 need
    a file of 16 bits, which has no palette.

    Args:
        pipe: The one that makes the batches.
        folder: A sample's file there is its key, with `.png` in place of an image's suffix.
        stored_ids: Write what the set's own label files hold, such as Cityscapes' label ids, so that the same source
            reads them. False writes the class ids. It is true by default, but must be given if the two differ and the
            pipe has a function of yours, such as a `map`, which may have renumbered the classes.
        overwrite: Replace files that exist. Otherwise such a file is an error.
    """

    _suffix = ".png"

    def __init__(
        self, pipe: Pipe[Any], folder: PathLike, *, stored_ids: bool | None = None, overwrite: bool = False
    ) -> None:
        super().__init__(pipe, folder, overwrite)
        self._stored = StoredIds(self._program, stored_ids)

    def _encoded(self, whole: Stitched) -> bytes:
        values = self._stored.values(class_ids(whole), whole.key)
        if (low := values.min()) < 0 or values.max() > 65535:
            strange = low if low < 0 else values.max()
            raise ValueError(f"a PNG holds values from 0 to 65535, but the prediction for {whole.key!r} has {strange}")
        is_wide = max(values.max(), self._stored.largest) > 255
        if is_wide and self._stored.needs_colors:
            picture = Image.fromarray(self._stored.colored(values))
        else:
            picture = Image.fromarray(values.astype(np.uint16 if is_wide else np.uint8))
        if not is_wide and self._palette is not None:
            picture.putpalette(self._palette.tobytes())
        picture.save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    @cached_property
    def _palette(self) -> Array | None:
        """(256, 3) uint8 by stored value: from the source, or else from its first label file."""
        if self._stored.colors:
            return self._stored.colored(np.arange(256))
        listing = getattr(self._program.source, "listing", None)
        listing = getattr(listing, "inner", listing)  # of tiles
        decoder = listing.sample(0).decoder if listing and self._stored.is_as_stored else None
        path = decoder.files().get("semantic") if decoder else None
        with suppress(DataError):  # the pipe itself names a bad file, or passes over it
            return read_picture(path, MAX_PIXELS).palette if path and path.lower().endswith(".png") else None
        return None

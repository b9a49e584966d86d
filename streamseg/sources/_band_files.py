"""The argument `band_files`, which several sources share."""

import os
from collections.abc import Sequence
from typing import cast

from streamseg._arguments import ordered_names
from streamseg._decoders.bands import BandsDecoder
from streamseg._errors import DataError
from streamseg._formats.witness import refuse
from streamseg._listings.listing import Listing
from streamseg._listings.pairing import fold
from streamseg._listings.redecoded import RedecodedListing
from streamseg._listings.strings import Strings
from streamseg._storage import can_list, existing_folder, walk
from streamseg._storage.folders import Matched
from streamseg._structures.decoder import Decoder
from streamseg._structures.sample import Sample


class BandFiles:
    """Paths below `root`, in which * stands for a key.

    Attributes:
        folder, suffix: Where the first band's files lie, and what their names end in. They are the samples.
    """

    def __init__(self, root: str, patterns: Sequence[str], image_suffix: object = None) -> None:
        self._root, self._patterns = root, ordered_names("band_files", patterns)
        if any(own.count("*") != 1 or own.endswith("*") for own in patterns) or len(set(patterns)) < len(patterns):
            raise ValueError(
                f"band_files takes different paths with one * each, as in ['*_B04.tif', '*_B03.tif'], got {patterns}"
            )
        if image_suffix is not None:
            raise ValueError("band_files says what the images' names end in, so leave image_suffix out")
        start, self.suffix = self._patterns[0].split("*")
        if start and (not start.endswith("/") or isinstance(root, Matched)):
            raise ValueError(
                f"in the first of band_files, only folders may precede *, and none under a glob: {start!r}"
            )
        self.folder = existing_folder(os.path.join(root, start)) if start else root

    def added_to(self, listing: Listing) -> Listing:
        names = {fold(name): name for name in walk(self._root)} if can_list(self._root) else None
        keys = [listing.key(index) for index in range(len(listing))]
        columns = [Strings(self._path(own.replace("*", key), names) for key in keys) for own in self._patterns[1:]]
        return RedecodedListing(listing, _with_bands, columns)

    def _path(self, name: str, names: dict[str, str] | None) -> str:
        path = os.path.join(self._root, name if names is None else names.get(fold(name), name))
        if names is not None and fold(name) not in names:
            fix = "add the file, or correct band_files"
            refuse(DataError(path, "this band's file does not exist", kind="missing", fix=fix))
        return path


def _with_bands(sample: Sample, paths: tuple[str, ...]) -> Sample:
    return sample.with_decoder(BandsDecoder(cast(Decoder, sample.decoder), paths))

"""KITTI's frames."""

import os

from streamseg._decoders.kitti import KittiDecoder, KittiRules
from streamseg._listings.files import FileListing
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._storage import isdir, walk
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


class KittiListing(Listing):
    def __init__(self, scans: FileListing, folder: str, reading: KittiRules, has_labels: bool) -> None:
        """`folder` holds `calib`, and perhaps `image_2` and `label_2`."""
        self._scans, self._rules, self._has_labels = scans, reading, has_labels
        self._folders = [os.path.join(folder, kind, "") for kind in ("calib", "image_2", "label_2")]
        self.is_remote, self.reader = scans.is_remote, _listed
        images = os.path.join(folder, "image_2")
        present, lacking = set(walk(images) if isdir(images) else ()), ".png" if reading.reads_image else ""
        keys = (scans.record(index)[0] for index in range(len(scans)))
        self._image_endings = Strings(
            next((e for e in (".png", ".jpg") if key + e in present), lacking) for key in keys
        )

    def __len__(self) -> int:
        return len(self._scans)

    def record(self, index: int) -> tuple[str, str, KittiDecoder]:
        (key, path, _), ending = self._scans.record(index), self._image_endings[index]
        calibration, image, objects = (folder + key for folder in self._folders)
        labels = f"{objects}.txt" if self._has_labels else None
        return key, path, KittiDecoder(self._rules, f"{calibration}.txt", image + ending if ending else None, labels)

    def shape(self, index: int) -> Shape:
        return self._scans.shape(index)

    def _digest(self) -> str:
        return self._scans.digest


def _listed(record: tuple[str, str, KittiDecoder]) -> Sample:
    return Sample.listed(Identity(*record[:2]), record[2])

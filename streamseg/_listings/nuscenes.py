"""nuScenes' key frames, in flat arrays."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamseg._decoders.nuscenes import NuscenesDecoder, NuscenesRules
from streamseg._errors import DataError
from streamseg._formats.images import read_shape
from streamseg._formats.labels import LabelCoding
from streamseg._formats.linked_tables import Table
from streamseg._formats.nuscenes import LIDAR, Boxes, Captures
from streamseg._listings.listing import Listing
from streamseg._listings.strings import Strings
from streamseg._storage import is_url
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Array, Shape


def file_names(table: Table, rows: Array) -> Strings:
    names = table["filename"][rows]
    table.require(np.array([bool(name) and "\0" not in name for name in names], bool), "has no sound filename", rows)
    return Strings(name.replace("\\", "/") for name in names)


class KeyFrames:
    """Each one's files and poses: the scan's, the sweeps' and then the cameras', from `offsets[i]` to the next."""

    def __init__(self, captures: Captures, samples: Table, chosen: Array, sweeps: int) -> None:
        self.scan_rows = captures.key_frames(LIDAR, samples, chosen)
        photos = np.array([captures.key_frames(name, samples, chosen) for name in captures.cameras], np.int64)
        photos = photos.reshape(-1, len(chosen)).T
        each = np.hstack([captures.scans(self.scan_rows, sweeps), photos])
        rows, times = each[each >= 0], captures.table["timestamp"]
        self.offsets = np.append(0, (each >= 0).sum(1).cumsum())
        self.files, self.poses = file_names(captures.table, rows), captures.to_world(rows)
        self.lags = (times[self.scan_rows, None] - times[each])[each >= 0] / 1e6
        self.intrinsics = captures.intrinsics(photos.ravel()).reshape(*photos.shape, 3, 3)
        self.keys, self.times = Strings(samples.tokens(chosen)), samples["timestamp"][chosen]
        self.scan_tokens = Strings(captures.table.tokens(self.scan_rows))

    def to_lidar(self) -> Array:
        """(N, 4, 4), from the world."""
        return np.linalg.inv(self.poses[self.offsets[:-1]])


class Labels(NamedTuple):
    """`point_files` has a name for each key frame, or none."""

    boxes: Boxes | None
    point_files: Strings | None
    coding: LabelCoding | None


_Record = tuple[str, str, NuscenesDecoder, dict[str, str | int]]


class NuscenesListing(Listing):
    def __init__(
        self, root: str, frames: KeyFrames, scenes: Iterable[str], labels: Labels, rules: NuscenesRules
    ) -> None:
        self._root, self._frames, self._scenes, self._labels, self._rules = root, frames, Strings(scenes), labels, rules
        self.is_remote, self.reader = is_url(root), _listed

    def __len__(self) -> int:
        return len(self._scenes)

    def record(self, index: int) -> _Record:
        frames, (boxes, point_files, coding) = self._frames, self._labels
        (first, last), intrinsics = frames.offsets[index : index + 2].tolist(), frames.intrinsics[index]
        paths, scans = self._paths(frames.files, range(first, last)), last - first - len(intrinsics)
        own = None if boxes is None else slice(*boxes.offsets[index : index + 2].tolist())
        decoder = NuscenesDecoder(
            self._rules,
            paths[1:scans],
            paths[scans:],
            frames.poses[first:last],
            frames.lags[first : first + scans],
            intrinsics,
            None if boxes is None else {name: values[own] for name, values in boxes.columns.items()},
            None if point_files is None else self._paths(point_files, [index])[0],
            coding,
        )
        extras: dict[str, str | int] = {"scene": self._scenes[index], "timestamp": round(frames.times[index])}
        return frames.keys[index], paths[0], decoder, extras | {"scan_token": frames.scan_tokens[index]}

    def _paths(self, names: Strings, places: Sequence[int]) -> tuple[str, ...]:
        return tuple(os.path.join(self._root, names[place]) for place in places)

    def key(self, index: int) -> str:
        return self._frames.keys[index]

    def group(self, index: int) -> str:
        return self._scenes[index]

    def shape(self, index: int) -> Shape:
        _, path, decoder, _ = self.record(index)
        if not decoder.cameras:
            raise DataError(path, "it has no image", kind="missing", fix="give the source cameras=")
        return read_shape(decoder.cameras[0])

    def _digest(self) -> str:
        return self._frames.keys.digest()


def _listed(record: _Record) -> Sample:
    key, path, decoder, extras = record
    ignore_index = 255 if decoder.coding is None else decoder.coding.ignore_index
    return Sample.listed(Identity(key, path, ignore_index, image_id=key), decoder).with_only_extras(extras)

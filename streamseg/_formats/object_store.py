"""Objects cut out of point clouds, for pasting: one .npz file of plain arrays."""

import os
import tempfile
import zipfile
from typing import NamedTuple

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.npy import parse_npy
from streamseg._storage.faults import raise_if_outside
from streamseg._typing import Array

VERSION = 1


class ObjectStore(NamedTuple):
    """Attributes:
    points, point_labels: (P, F) float32 where they were in their cloud, and (P,) int64, −1 for none.
    offsets: (K + 1,): object k has points offsets[k] to offsets[k + 1] − 1.
    boxes, names, difficulty: (K, 7 or 9) float32, (K,) class names, (K,) int64.
    columns: (F,) names.
    """

    points: Array
    point_labels: Array
    offsets: Array
    boxes: Array
    names: Array
    difficulty: Array
    columns: Array

    def write(self, path: str) -> None:
        """An interrupted write leaves an older file as it was."""
        with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(path)), prefix=".streamseg-") as scratch:
            np.savez(draft := os.path.join(scratch, "store.npz"), version=VERSION, **self._asdict())
            os.replace(draft, path)

    @staticmethod
    def read(path: str) -> "ObjectStore":
        try:
            with zipfile.ZipFile(path) as archive:
                if any(member.file_size > os.path.getsize(path) for member in archive.infolist()):
                    raise ValueError("it is compressed")
                if (version := parse_npy(archive.read("version.npy"), path).item()) != VERSION:
                    problem = f"it has format version {version}, but this release reads {VERSION}"
                    raise DataError(path, problem, kind="invalid", fix="upgrade")
                store = ObjectStore(*(parse_npy(archive.read(f"{name}.npy"), path) for name in ObjectStore._fields))
            count, sizes = len(store.names), np.diff(store.offsets, prepend=0, append=len(store.points))
            if not (
                store.points.shape == (len(store.point_labels), len(store.columns))
                and store.boxes.shape in ((count, 7), (count, 9))
                and len(store.difficulty) == len(sizes) - 2 == count
                and sizes.min() >= 0
            ):
                raise ValueError("its arrays do not fit together")
        except DataError:
            raise
        except Exception as error:  # zipfile raises many types
            raise_if_outside(error)
            problem = f"expected a file from ss.build_object_store ({error})"
            raise DataError(path, problem, kind="invalid", fix="build it again") from error
        return store

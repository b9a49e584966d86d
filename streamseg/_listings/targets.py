"""Every sample's `Targets`, in flat arrays."""

import numpy as np

from streamseg._fields.targets import Targets
from streamseg._typing import Array


class Numbers:
    """`array` is (samples, …) float32."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, index: int) -> Targets:
        return Targets(self._array[index])


class ClassSets:
    """Sample i has the classes ids[ends[i] : ends[i + 1]], of `count`."""

    def __init__(self, ids: Array, ends: Array, count: int) -> None:
        self._ids, self._ends, self._count = ids, ends, count

    def __getitem__(self, index: int) -> Targets:
        array = np.zeros(self._count, np.float32)
        array[self._ids[self._ends[index] : self._ends[index + 1]]] = 1
        return Targets(array, are_classes=True)

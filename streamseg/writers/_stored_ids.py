"""From a prediction to the values that a set's label files hold."""

import numpy as np
from torch import Tensor

from streamseg._arguments import flag
from streamseg._formats.labels import LabelCoding
from streamseg._loading.program import Program
from streamseg._structures.classes import Classes, Recoding
from streamseg._structures.stitching import Stitched
from streamseg._typing import Array

_MOST_CLASSES_COLORED = 65536


def written_classes(program: Program, stored_ids: bool | None, is_recoded: object) -> tuple[Classes, bool]:
    """The classes that predictions are in, and whether they become the ids of the set's files.

    `is_recoded` tells whether those differ from the class ids.
    """
    if stored_ids is None and is_recoded and program.has_user_code:
        raise ValueError(
            "the set's files hold other ids than its classes, and a function of yours in the pipe may have renumbered "
            "those; give stored_ids=True if it keeps the classes, or stored_ids=False to write the ids as they are"
        )
    if stored_ids is None or flag("stored_ids", stored_ids):
        return program.classes, True
    known = Classes(ignore_index=program.classes.ignore_index) if program.has_user_code else program.classes
    return known._replace(category_ids=None, recoding=None), False


def class_ids(whole: Stitched) -> Array:
    """(H, W) integers."""
    if not isinstance(prediction := whole.prediction, Tensor):
        raise TypeError("a label map is written from a tensor of scores or class ids, and not from objects")
    planes = prediction if prediction.ndim == 3 else prediction[None]
    if planes.is_floating_point() != (len(planes) > 1):
        raise ValueError(
            f"the prediction for {whole.key!r} is {tuple(prediction.shape)} {prediction.dtype}; give scores for two or "
            "more classes, or one plane of class ids or booleans, such as logits > 0"
        )
    if planes.is_floating_point() and planes.isnan().any():
        raise ValueError(f"the prediction for {whole.key!r} holds NaN")
    # On a CPU, max finds the same places several times as fast as argmax.
    return (planes.max(0).indices if planes.is_floating_point() else planes[0].long()).numpy(force=True)


class StoredIds:
    """Attributes:
    colors: By stored value.
    largest: Of the classes' stored values.
    needs_colors: Whether the set's files are read by their colours.
    is_as_stored: Whether the values are those of the set's files.
    """

    def __init__(self, program: Program, stored_ids: bool | None) -> None:
        own = program.classes.recoding
        classes, is_stored = written_classes(program, stored_ids, own and not own.is_mixed)
        self._classes, recoding = classes, classes.recoding or Recoding()
        if recoding.is_mixed:
            raise ValueError("the pipe joins sets that store their classes differently; give stored_ids=False")
        self.is_as_stored = is_stored or not (own or program.has_user_code)
        self.needs_colors = bool(recoding.colors)
        self._recoding, self.colors = recoding, {value: color for color, value in reversed(recoding.colors)}
        self._coding = LabelCoding(None, classes.ignore_index, recoding.reduce_zero_label, dict(recoding.label_map))
        self._known: dict[int, int | None] = {}
        self._mapped: dict[int, list[int]] = {}
        for old, new in sorted(recoding.label_map):
            self._mapped.setdefault(new, []).append(old + recoding.reduce_zero_label)
        stored = [self._value_of(label) for label in range(min(classes.number or 0, _MOST_CLASSES_COLORED))]
        self.largest = max(filter(None, stored), default=0)
        if not self.colors and classes.palette:
            self.colors = {
                value: color for value, color in zip(stored, classes.palette, strict=False) if value is not None
            }

    def _value_of(self, label: int) -> int | None:
        """One that the source reads as `label`. Those that `label_map` names come first, and the lowest of them."""
        if label not in self._known:
            shift, mapped = self._recoding.reduce_zero_label, self._mapped.get(label, [])
            is_ignored = label == self._classes.ignore_index
            options = [*[0] * shift, *mapped, label] if is_ignored else [*mapped, label + shift]
            possible = (value for value in options if not self.needs_colors or value in self.colors)
            self._known[label] = next((value for value in possible if self._coding.id_of(value) == label), None)
        return self._known[label]

    def spare_value(self, most: int) -> int | None:
        """One up to `most` for ignored pixels: the set's own, or else the highest that stands for no class."""
        if (own := self._value_of(self._classes.ignore_index)) is not None and 0 <= own <= most:
            return own
        taken: set[int | None] = {value for values in self._mapped.values() for value in values}
        taken.update(self.colors, map(self._value_of, range(min(self._classes.number or 0, most + 1))))
        return next((value for value in range(most, 0, -1) if value not in taken), None)

    def values(self, ids: Array, key: str) -> Array:
        """(H, W) int64 for (H, W) class ids."""
        flat = ids.ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=flat[0] + 1))  # each run of one class is looked up once
        labels, places = np.unique(flat[starts], return_inverse=True)
        table = []
        for label in labels.tolist():
            if label != self._classes.ignore_index and not 0 <= label < (self._classes.number or 2**31):
                raise ValueError(f"the prediction for {key!r} has the class {label}, which the source lacks")
            if (value := self._value_of(label)) is None:
                raise ValueError(
                    f"the prediction for {key!r} has the class {label}, which no value in the set's label files stands "
                    "for; give stored_ids=False"
                )
            table.append(value)
        return np.repeat(np.array(table, np.int64)[places], np.diff(starts, append=flat.size)).reshape(ids.shape)

    def colored(self, values: Array) -> Array:
        """(…, 3) uint8. A value without a colour is black."""
        found, places = np.unique(values, return_inverse=True)
        table = np.array([self.colors.get(value, (0, 0, 0)) for value in found.tolist()], np.uint8)
        colored: Array = table[places.reshape(values.shape)]
        return colored
